//! Ends a file whole on a disk that is nearly full.
//!
//! More may be on its way from the daemon than the disk can take, and the daemon cannot know what was not written. So
//! the writer counts what it drops, and adds that to the receipt. Every plugin loses only its end, so the rest decodes.

use std::collections::BTreeMap;

use hiprofiler_htrace::{Clocks, Envelope, Frames, LENGTH_SIZE, Stamp};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::{Gap, Loss, Receipt};
use prost::Message;

const CAUSE: &str = "the disk was nearly full";

#[derive(Debug, Default)]
pub struct Shortage {
    pub is_dropping: bool,
    /// By plugin.
    gaps: BTreeMap<String, Gap>,
    /// The latest, which waits for the end of its file.
    receipt: Option<(Receipt, Option<Stamp>)>,
}

impl Shortage {
    /// Those of these records that are to be written now, in at most `room` bytes. The first `repeated` bytes are in
    /// an earlier file too, so they are no loss.
    pub fn filter(&mut self, records: &[u8], room: u64, repeated: u64, clocks: &Clocks) -> Vec<u8> {
        let (mut kept, mut offset) = (Vec::new(), 0);
        for body in Frames::new(records) {
            let frame = &records[offset..offset + LENGTH_SIZE + body.len()];
            offset += frame.len();
            let record = Envelope::parse(body).unwrap_or_default();
            self.is_dropping |= (kept.len() + frame.len()) as u64 > room;
            match (record.name, record.stamp) {
                (record_name::RECEIPT, stamp) => self.receipt = Receipt::decode(record.data).ok().map(|it| (it, stamp)),
                (name, _) if !self.is_dropping || name == record_name::GAP => kept.extend_from_slice(frame),
                // Schemas and configs describe records, and are none themselves.
                (record_name::SCHEMA, _) | (_, None) => {}
                _ if offset as u64 <= repeated => {}
                (name, Some(stamp)) => self.count(name, frame.len(), boot_ns(stamp, clocks)),
            }
        }
        kept
    }

    pub fn has_final_receipt(&self) -> bool {
        self.receipt.as_ref().is_some_and(|(receipt, _)| receipt.is_final)
    }

    /// The gaps and the receipt that end the file.
    pub fn last_records(&mut self) -> Vec<u8> {
        let Some((mut receipt, stamp)) = self.receipt.take() else { return Vec::new() };
        let frame = |name, data: Vec<u8>| Envelope { name, data: &data, stamp, sample_interval: 0 }.to_frame();
        let mut records = Vec::new();
        for gap in std::mem::take(&mut self.gaps).into_values() {
            if let Some(plugin) = receipt.plugins.iter_mut().find(|plugin| plugin.plugin == gap.plugin) {
                plugin.losses.push(Loss { cause: CAUSE.into(), unit: "records".into(), count: gap.records });
            }
            records.extend(frame(record_name::GAP, gap.encode_to_vec()));
        }
        receipt.warnings.push(format!("the trace ends early: {CAUSE}"));
        records.extend(frame(record_name::RECEIPT, receipt.encode_to_vec()));
        records
    }

    fn count(&mut self, record_name: &str, bytes: usize, time_ns: u64) {
        let plugin = record_name.split('.').next().unwrap_or_default();
        let first = || Gap { plugin: plugin.into(), cause: CAUSE.into(), from_ns: time_ns, ..Gap::default() };
        let gap = self.gaps.entry(plugin.into()).or_insert_with(first);
        (gap.to_ns, gap.records, gap.bytes) = (time_ns, gap.records + 1, gap.bytes + bytes as u64);
    }
}

fn boot_ns(Stamp { clock_id, time_ns }: Stamp, clocks: &Clocks) -> u64 {
    let reading = match clock_id {
        1 | 6 => clocks.monotonic,
        4 => clocks.monotonic_raw,
        7 => clocks.boot,
        _ => clocks.real,
    };
    time_ns.saturating_add(clocks.boot).saturating_sub(reading)
}
