//! Requests to disks, from when a thread makes one until the disk has answered. That includes its time in the queue.

use std::collections::BTreeMap;

use hiprofiler_sdk::ftrace::format::{EventFormat, Value};
use hiprofiler_sdk::perf::{Entry, Moment, Probe, Probes};
use hiprofiler_sdk::probing::Hit;
use hiprofiler_sdk::{Result, files};

use crate::count_loss;
use crate::log::{Call, Kind, Log, Span};

const SECTOR_BYTES: u64 = 512;
const MINOR_BITS: u32 = 20;
const MOST_OPEN: usize = 100_000;

/// A request is made in its issuer's thread, and may be sent and answered in any.
pub fn probes() -> [Probe; 2] {
    let of = |name: &str| Probe { arguments: true, ..Probe::new(format!("tracepoint:block:{name}")) };
    [Probe { stack: true, ..of("block_getrq") }, Probe { everywhere: true, ..of("block_rq_complete") }]
}

struct Open {
    pid: u32,
    tid: u32,
    flags: String,
}

pub struct Disks {
    first_probe: u32,
    formats: Vec<EventFormat>,
    names: BTreeMap<u64, String>,
    /// By the device, whether it has data, the first sector, and the start.
    open: BTreeMap<(u64, bool, u64, u64), Open>,
}

impl Disks {
    pub fn new(probes: &Probes, first_probe: u32) -> Result<Self> {
        let own = probes.probed.iter().filter(|it| it.probe >= first_probe).map(|it| EventFormat::parse(&it.format, 8));
        let formats = own.collect::<std::result::Result<_, _>>().map_err(|error| error.to_string())?;
        Ok(Self { first_probe, formats, names: BTreeMap::new(), open: BTreeMap::new() })
    }

    /// Returns whether it was a hit of these probes.
    pub fn follow(&mut self, &Entry { pid, tid, time_ns, .. }: &Entry, hit: Hit<'_>, log: &mut Log) -> bool {
        let Some(format) = hit.probed.probe.checked_sub(self.first_probe).and_then(|at| self.formats.get(at as usize))
        else {
            return false;
        };
        let [device, sector, sectors, error] = ["dev", "sector", "nr_sector", "error"]
            .map(|name| format.field(name).and_then(|it| it.integer(hit.raw)).unwrap_or(0));
        let flags = match format.field("rwbs").and_then(|field| field.value(hit.raw)) {
            Some(Value::Text(flags)) => String::from_utf8_lossy(flags).into_owned(),
            _ => String::new(),
        };
        // A flush has no sector, which kernels write as 0 or -1.
        let [device, sector, sectors] = [device, sector.max(0), sectors].map(i64::cast_unsigned);
        if hit.probed.probe == self.first_probe {
            if self.open.len() == MOST_OPEN {
                self.forget("their ends were never seen");
            }
            self.open.insert((device, sectors > 0, sector, time_ns), Open { pid, tid, flags });
            return true;
        }
        // The kernel's own flush serves several requests, which each end after it. Those that were merged end as one.
        let range = (device, sectors > 0, sector, 0)..(device, sectors > 0, sector + sectors.max(1), 0);
        let most = if flags == "FF" {
            0
        } else if sectors == 0 {
            1
        } else {
            usize::MAX
        };
        let mut last_sector = None;
        let ended = self.open.extract_if(range, |key, _| last_sector.replace(key.2) != Some(key.2)).take(most);
        if let Some(((.., start_ns), Open { pid, tid, flags })) = ended.min_by_key(|(key, _)| key.3) {
            let name = format!("{} {}", self.name_of(device), operation(&flags, sectors));
            let (span, bytes) = (
                Span { name: log.name(Kind::Disk, &name), pid, tid, start_ns, end_ns: time_ns },
                sectors * SECTOR_BYTES,
            );
            let (is_kept, tally) = log.count(span);
            (tally.bytes, tally.failures) = (tally.bytes + bytes, tally.failures + u64::from(error != 0));
            if is_kept {
                let arguments = format!("bytes={bytes} sector={sector} flags={flags} result={error}");
                log.keep(Call { span, arguments, samples: vec![Moment { tid, time_ns: start_ns }] });
            }
        }
        true
    }

    fn name_of(&mut self, device: u64) -> &str {
        self.names.entry(device).or_insert_with(|| {
            let numbers = [device >> MINOR_BITS, device & ((1 << MINOR_BITS) - 1)].map(|number| number.to_string());
            let all = files::read_text("/proc/diskstats").unwrap_or_default();
            let mut lines = all.lines().map(|line| Vec::from_iter(line.split_whitespace()));
            lines
                .find(|words| words.len() > 2 && words[..2] == numbers)
                .map_or(numbers.join(":"), |words| words[2].into())
        })
    }

    pub fn forget(&mut self, cause: &str) {
        count_loss(cause, std::mem::take(&mut self.open).len());
    }
}

fn operation(flags: &str, sectors: u64) -> &'static str {
    match flags.trim_start_matches('F').chars().next() {
        _ if sectors == 0 && flags.starts_with('F') => "flush",
        Some('R') => "read",
        Some('W') => "write",
        Some('D') => "discard",
        _ => "other",
    }
}
