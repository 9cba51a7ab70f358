//! Shows what a plugin writes, and checks it against the plugin's schema.

use std::collections::HashSet;
use std::io::{self, Write};

use anyhow::{Result, bail};
use bytes::Bytes;
use hiprofiler_manifest::{Package, PackageError};
use hiprofiler_protos::upstream::ProfilerPluginData;
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_protos::v1::{PluginReceipt, Receipt};
use hiprofiler_reader::json::{self, Decoded};
use hiprofiler_text::{for_terminal, size};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage, Value};
use serde::Serialize;

use crate::cassette::write_sized;

/// More than a receipt's log holds with the default limit.
const REMEMBERED_LINES: usize = 4096;

/// One record, as it crossed the seam.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Record {
    pub write: hiprofiler_seam::Write,
    pub data: Bytes,
}

/// Where one run's records and log go.
pub struct Transcript<'a> {
    /// Takes a line of JSON for each record.
    pub records: &'a mut dyn Write,
    /// Takes each record's name and bytes, framed as in a trace but with no time.
    pub raw: &'a mut dyn Write,
    /// Takes the log and the summary.
    pub messages: &'a mut dyn Write,
}

/// A [`Transcript`] that is being written.
pub(crate) struct Scribe<'a> {
    to: Transcript<'a>,
    /// By stream: the name of its records, and their type.
    streams: Vec<(String, MessageDescriptor)>,
    /// Its records are what its functions return.
    is_unwinder: bool,
    records: u64,
    bytes: u64,
    misfits: u64,
    first_misfit: Option<String>,
    shown_lines: HashSet<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    preamble: bool,
    data: Decoded<'a>,
}

impl<'a> Scribe<'a> {
    pub fn new(package: &Package, to: Transcript<'a>) -> Result<Self, PackageError> {
        let (pool, manifest) = (package.pool()?, &package.manifest);
        let stream = |(stream, message)| Some((manifest.record_name(stream), pool.get_message_by_name(message)?));
        let streams = manifest.all_streams().filter_map(stream).collect();
        Ok(Self {
            to,
            streams,
            is_unwinder: manifest.unwinder.is_some(),
            records: 0,
            bytes: 0,
            misfits: 0,
            first_misfit: None,
            shown_lines: HashSet::new(),
        })
    }

    pub fn name_of(&self, record: &Record) -> &str {
        self.streams.get(record.write.stream as usize).map_or("a stream that it does not have", |(name, _)| name)
    }

    pub fn decode(&self, record: &Record) -> Result<DynamicMessage, String> {
        let (_, message) = self.streams.get(record.write.stream as usize).ok_or("it has no type")?;
        DynamicMessage::decode(message.clone(), record.data.clone())
            .map_err(|error| format!("it is not a {}: {error}", message.full_name()))
    }

    pub fn record(&mut self, record: &Record) -> io::Result<()> {
        self.records += 1;
        self.bytes += record.data.len() as u64;
        let name = self.name_of(record).to_owned();
        let envelope = ProfilerPluginData { name: name.clone(), data: record.data.clone(), ..Default::default() };
        write_sized(&envelope.encode_to_vec(), self.to.raw)?;

        if self.is_unwinder {
            return crate::unwound::write(&record.data, self.to.records);
        }
        let mut text = Vec::new();
        let fault = self.decode(record).and_then(|data| {
            let line = Line { name: &name, preamble: record.write.preamble, data: Decoded(&data) };
            json::write(&line, &mut text).inspect_err(|_| text.clear()).map_err(|error| error.to_string())?;
            text.push(b'\n');
            unknown_field(&data).map_or(Ok(()), Err)
        });
        if let Err(fault) = fault {
            self.misfits += 1;
            self.first_misfit.get_or_insert(format!("record {} ({name}): {fault}", self.records));
        }
        self.to.records.write_all(&text)
    }

    pub fn log(&mut self, level: i32, text: &str) -> io::Result<()> {
        if self.shown_lines.len() < REMEMBERED_LINES {
            self.shown_lines.insert(text.to_owned());
        }
        let level = Level::try_from(level).unwrap_or(Level::Info).as_str_name();
        writeln!(self.to.messages, "log {}: {}", level.trim_start_matches("LEVEL_").to_lowercase(), for_terminal(text))
    }

    /// Writes the summary. Fails if the plugin did, or if a record did not fit.
    pub fn finish(mut self, mut receipt: PluginReceipt) -> Result<()> {
        self.to.records.flush()?;
        // The probes add lines of their own, which do not cross the seam.
        for line in &receipt.log {
            if !self.shown_lines.contains(&line.text) {
                self.log(line.level, &line.text)?;
            }
        }
        (receipt.records, receipt.bytes) = (self.records, self.bytes);
        let summary = Receipt { plugins: vec![receipt.clone()], ..Receipt::default() };
        hiprofiler_reader::write_receipt_summary(&summary, self.to.messages)?;
        for frame in &receipt.backtrace {
            writeln!(self.to.messages, "    in {}", for_terminal(frame))?;
        }
        let (cpu_ms, memory) = (receipt.cpu_ns as f64 / 1e6, size(receipt.peak_memory_bytes));
        writeln!(self.to.messages, "  used {cpu_ms:.1} ms of CPU and {memory} of memory")?;

        if !receipt.failure.is_empty() {
            bail!("{} failed: {}", receipt.plugin, for_terminal(&receipt.failure));
        } else if let Some(first) = self.first_misfit {
            let (misfits, records) = (self.misfits, self.records);
            bail!("{misfits} of {records} records do not fit the schema. The first is {}", for_terminal(&first));
        }
        Ok(())
    }
}

/// A reader of traces skips such a field in silence. Here the schema is the plugin's own, so it is a mistake.
fn unknown_field(message: &DynamicMessage) -> Option<String> {
    fn inside(value: &Value) -> Option<String> {
        match value {
            Value::Message(message) => unknown_field(message),
            Value::List(values) => values.iter().find_map(inside),
            Value::Map(entries) => entries.values().find_map(inside),
            _ => None,
        }
    }
    match message.unknown_fields().next() {
        Some(field) => Some(format!("{} has no field number {}", message.descriptor().full_name(), field.number())),
        None => message.fields().find_map(|(_, value)| inside(value)),
    }
}
