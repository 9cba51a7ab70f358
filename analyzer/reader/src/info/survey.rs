//! Counts what a trace holds.

use std::collections::BTreeMap;
use std::io::{self, Read};

use anyhow::Result;
use hiprofiler_htrace::{Clocks, Header, SectionKind};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::{Gap, Receipt};
use prost::Message;
use prost_reflect::DynamicMessage;
use serde::Serialize;

use crate::json::Decoded;
use crate::schemas::{Schemas, Undecodable};
use crate::visitor::{Damage, Record, Visitor};
use crate::{boot_time, limits};

#[derive(Default)]
pub struct Survey {
    pub schemas: Schemas,
    pub clocks: Clocks,
    pub sections: Vec<Section>,
    pub streams: BTreeMap<String, Stream>,
    /// In boot time, or in the records' own clock where the header has no clocks.
    pub span_ns: Option<(i64, i64)>,
    pub receipt: Option<(Receipt, DynamicMessage)>,
    /// Whether the last file's writer ended it, as it does a snapshot or a part, which have no final receipt.
    pub is_ended: bool,
    pub gaps: Vec<(Gap, DynamicMessage)>,
    pub damage: Vec<String>,
    pub damaged_places: usize,
    pub skipped_bytes: u64,
}

#[derive(Serialize)]
pub struct Section {
    pub kind: &'static str,
    pub plugin: String,
    pub bytes: u64,
    pub digest_matches: bool,
}

#[derive(Default, Serialize)]
pub struct Stream {
    pub records: u64,
    pub bytes: u64,
    pub undecodable: u64,
    pub has_schema: bool,
}

impl Survey {
    fn take_in(&mut self, bytes: u64) {
        self.sections.last_mut().into_iter().for_each(|section| section.bytes += bytes);
    }

    pub fn widen_span(&mut self, time_ns: i64) {
        let (start, end) = self.span_ns.unwrap_or((time_ns, time_ns));
        self.span_ns = Some((start.min(time_ns), end.max(time_ns)));
    }

    pub fn plugins(&self) -> Vec<&str> {
        let names = self.streams.keys().filter(|name| !name.starts_with("hiprofiler."));
        let names = names.map(|name| name.strip_suffix(record_name::CONFIG_SUFFIX).unwrap_or(name));
        let mut plugins: Vec<&str> =
            names.map(|name| name.split_once('.').map_or(name, |(plugin, _)| plugin)).collect();
        plugins.extend(self.receipt.iter().flat_map(|(receipt, _)| &receipt.plugins).map(|plugin| &*plugin.plugin));
        plugins.extend(self.sections.iter().map(|section| &*section.plugin).filter(|plugin| !plugin.is_empty()));
        plugins.sort_unstable();
        plugins.dedup();
        plugins
    }

    /// Why the capture is not whole, if it is not. Upstream writes no receipts, and often a wrong digest.
    pub fn incompleteness(&self) -> Option<&'static str> {
        let is_ours = self.receipt.is_some() || self.streams.contains_key(record_name::SCHEMA);
        if self.damaged_places > 0 || self.gaps.iter().any(|(gap, _)| gap.plugin == record_name::WHOLE_FILE) {
            Some("the file is damaged or cut short")
        } else if is_ours && !self.receipt.as_ref().is_some_and(|(receipt, _)| receipt.is_final || self.is_ended) {
            Some("it has no final receipt: it was cut short, or is still being written")
        } else if is_ours && self.sections.iter().any(|section| !section.digest_matches) {
            Some("its digest is wrong, so the file has changed since it was written")
        } else {
            None
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "complete": self.incompleteness().is_none(),
            "plugins": self.plugins(),
            "start_ns": self.span_ns.map(|(start, _)| start),
            "end_ns": self.span_ns.map(|(_, end)| end),
            "records": self.streams.values().map(|stream| stream.records).sum::<u64>(),
            "streams": self.streams,
            "sections": self.sections,
            "receipt": self.receipt.as_ref().map(|(_, message)| Decoded(message)),
            "gaps": self.gaps.iter().map(|(_, message)| Decoded(message)).collect::<Vec<_>>(),
            "damage": self.damage,
            "damaged_places": self.damaged_places,
            "skipped_bytes": self.skipped_bytes,
        })
    }
}

impl Visitor for Survey {
    fn section(&mut self, header: &Header) -> Result<()> {
        let kind = match header.kind {
            SectionKind::Records => "records",
            SectionKind::PerfData => "perf.data",
            SectionKind::Other(_) => "other",
        };
        self.sections.push(Section { kind, plugin: header.plugin.clone(), bytes: 0, digest_matches: false });
        if header.kind == SectionKind::Records {
            (self.clocks, self.is_ended) = (header.clocks, header.duration_ns != 0);
        }
        Ok(())
    }

    fn section_end(&mut self, matches_digest: bool) {
        self.sections.last_mut().into_iter().for_each(|section| section.digest_matches = matches_digest);
    }

    fn ended(&mut self, duration_ns: u64) {
        self.is_ended = duration_ns != 0;
    }

    fn parts_ended(&mut self) {
        self.is_ended = false;
    }

    fn record(&mut self, Record { envelope, frame, .. }: Record<'_>) -> Result<()> {
        self.take_in(frame.len() as u64);
        if let Some(stamp) = envelope.stamp {
            let own_time = (self.clocks.boot == 0).then(|| stamp.time_ns.cast_signed());
            if let Some(time_ns) = own_time.or_else(|| boot_time(stamp, &self.clocks)) {
                self.widen_span(time_ns);
            }
        }
        let decoded = self.schemas.decode(&envelope);
        let stream = self.streams.entry(envelope.name.into()).or_default();
        stream.records += 1;
        stream.bytes += envelope.data.len() as u64;
        stream.has_schema |= decoded != Err(Undecodable::NoSchema);
        match (envelope.name, decoded) {
            (_, Err(_)) => stream.undecodable += 1,
            (record_name::RECEIPT, Ok(message)) => {
                let earlier = self.receipt.replace((Receipt::decode(envelope.data)?, message));
                // A capture that was started again, whose header has the duration of the earlier run.
                self.is_ended &= !earlier.is_some_and(|(earlier, _)| earlier.is_final);
            }
            (record_name::GAP, Ok(message)) => self.gaps.push((Gap::decode(envelope.data)?, message)),
            _ => {}
        }
        Ok(())
    }

    fn payload(&mut self, _header: &Header, payload: &mut dyn Read) -> Result<()> {
        self.take_in(io::copy(payload, &mut io::sink())?);
        Ok(())
    }

    fn damage(&mut self, damage: Damage<'_>) {
        self.damaged_places += 1;
        self.skipped_bytes += damage.skipped;
        if self.damage.len() < limits::DAMAGE_REPORTS {
            self.damage.push(damage.to_string());
        }
    }
}
