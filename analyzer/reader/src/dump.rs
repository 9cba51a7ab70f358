//! `hiprofiler dump`.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::Result;
use hiprofiler_htrace::Header;
use hiprofiler_text::for_terminal;
use serde::Serialize;

use crate::convert::ToUpstream;
use crate::json::{self, Decoded};
use crate::schemas::{Schemas, Undecodable, misfit};
use crate::visitor::{Damage, Record, Visitor};
use crate::{limits, source};

/// Writes each record of a trace as one line of JSON.
///
/// A record with no schema has `null` as its `data`, and its bytes under `hex`. One that does not fit its schema is
/// left out, and counted in a warning.
pub fn dump(path: &Path, out: &mut dyn Write, warn: &mut dyn FnMut(&str)) -> Result<()> {
    let mut dump = Dump {
        out,
        warn,
        schemas: Schemas::default(),
        failures: BTreeMap::new(),
        to_upstream: ToUpstream::default(),
        damaged_places: 0,
    };
    source::read(path, &mut dump, &|_| {})?;
    dump.out.flush()?;
    if dump.damaged_places > limits::DAMAGE_REPORTS {
        (dump.warn)(&format!("the trace is damaged in {} places in all", dump.damaged_places));
    }
    for (name, (count, first)) in &dump.failures {
        let records = if *count == 1 { "record" } else { "records" };
        (dump.warn)(&format!("{count} {records} of {} could not be decoded; the first is {first}", for_terminal(name)));
    }
    Ok(())
}

struct Dump<'a> {
    out: &'a mut dyn Write,
    warn: &'a mut dyn FnMut(&str),
    schemas: Schemas,
    /// Columns are no way to read an event.
    to_upstream: ToUpstream,
    /// By record name: how many, and what was wrong with the first.
    failures: BTreeMap<String, (u64, String)>,
    damaged_places: usize,
}

#[derive(Serialize)]
struct Line<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    clock_id: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sample_interval: Option<u32>,
    data: Option<Decoded<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hex: Option<String>,
}

impl Dump<'_> {
    fn count_failure(&mut self, record: &Record<'_>, why: &Undecodable) {
        let entry = self.failures.entry(record.envelope.name.into());
        entry.or_insert_with(|| (0, format!("at {}: {why}", record.at))).0 += 1;
    }

    fn write(&mut self, record: Record<'_>) -> Result<()> {
        let envelope = &record.envelope;
        let decoded = self.schemas.decode(envelope);
        if let Err(why) = &decoded {
            self.count_failure(&record, why);
            if *why != Undecodable::NoSchema {
                return Ok(());
            }
        }
        let line = Line {
            name: envelope.name,
            clock_id: envelope.stamp.map(|stamp| stamp.clock_id),
            time_ns: envelope.stamp.map(|stamp| stamp.time_ns),
            sample_interval: Some(envelope.sample_interval).filter(|&interval| interval != 0),
            data: decoded.as_ref().ok().map(Decoded),
            hex: decoded.is_err().then(|| hex::encode(envelope.data)),
        };
        // Buffered, since a well-known type with an impossible value fails half-way through the line.
        let mut text = Vec::new();
        match json::write(&line, &mut text) {
            Ok(()) => {
                text.push(b'\n');
                self.out.write_all(&text)?;
            }
            Err(error) => self.count_failure(&record, &misfit(error)),
        }
        Ok(())
    }
}

impl Visitor for Dump<'_> {
    fn section(&mut self, header: &Header) -> Result<()> {
        self.to_upstream = ToUpstream::new(header.clocks);
        Ok(())
    }

    fn record(&mut self, record: Record<'_>) -> Result<()> {
        let (mut to_upstream, mut outcome) = (std::mem::take(&mut self.to_upstream), Ok(()));
        let is_converted = to_upstream.convert(&record.envelope, &mut |envelope| {
            outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| self.write(Record { envelope, ..record }));
        });
        self.to_upstream = to_upstream;
        if is_converted { outcome } else { self.write(record) }
    }

    fn payload(&mut self, header: &Header, _payload: &mut dyn Read) -> Result<()> {
        let (plugin, size) = (for_terminal(&header.plugin), hiprofiler_text::size(header.payload_size));
        (self.warn)(&format!("a section of {size} from \"{plugin}\" holds no records, and is not shown"));
        Ok(())
    }

    fn warning(&mut self, text: String) {
        (self.warn)(&text);
    }

    fn damage(&mut self, damage: Damage<'_>) {
        self.damaged_places += 1;
        if self.damaged_places <= limits::DAMAGE_REPORTS {
            (self.warn)(&damage.to_string());
        }
    }
}
