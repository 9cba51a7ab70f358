//! A perf.data file, read without the analyzer and by the rules of SmartPerf's reader.

use std::collections::BTreeMap;
use std::io::Cursor;

use hiprofiler_perf_data::{PerfSources, feature};
use linux_perf_data::linux_perf_event_reader::{ContextSwitchRecord, EventRecord};
use linux_perf_data::{Feature, PerfFileReader, PerfFileRecord};
use prost::Message;

use crate::support::Trace;

const FIRST_CONTEXT: u64 = -4095i64 as u64;

#[derive(Debug, Default)]
pub struct Profile {
    pub samples: Vec<Sample>,
    pub lost: u64,
    pub sources: PerfSources,
    pub files: BTreeMap<String, Table>,
}

#[derive(Debug)]
pub struct Sample {
    pub event: String,
    pub pid: u32,
    pub thread: String,
    pub period: u64,
    /// Innermost first. A kernel function has `[k]` after it, and one without a name is `?`.
    pub stack: Vec<String>,
    /// For a sample at a switch, how long the thread then slept. Zero when it was only preempted.
    pub asleep_ns: u64,
    pub raw: Vec<u8>,
    time_ns: u64,
}

#[derive(Debug)]
pub struct Table {
    pub build_id: String,
    /// The text's address less its offset.
    bias: u64,
    symbols: Vec<(u64, u64, String)>,
}

impl Sample {
    pub fn has(&self, function: &str) -> bool {
        self.stack.iter().any(|name| name == function)
    }
}

impl Profile {
    /// Also asserts that the samples are stored once.
    #[track_caller]
    pub fn of(trace: &Trace) -> Self {
        assert!(trace.envelopes().all(|record| record.name != "hiperf-plugin"));
        Self::read(trace.perf_data.as_ref().unwrap_or_else(|| panic!("no perf.data section:\n{}", trace.stderr)))
    }

    pub fn read(bytes: &[u8]) -> Self {
        let PerfFileReader { mut perf_file, mut record_iter } = PerfFileReader::parse_file(Cursor::new(bytes)).unwrap();
        let content = |number| perf_file.feature_section_data(Feature(number)).unwrap_or_default();
        let sources = PerfSources::decode(content(feature::SOURCES)).unwrap();
        let mut profile = Self { files: tables(content(feature::SYMBOLS)), sources, ..Self::default() };
        let (mut threads, mut mappings, mut last_sample) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        let mut sleepers = BTreeMap::<i32, usize>::new();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        while let Some(record) = record_iter.next_record(&mut perf_file).unwrap() {
            let PerfFileRecord::EventRecord { attr_index, record } = record else { continue };
            let time_ns = record.timestamp().unwrap();
            match record.parse().unwrap() {
                EventRecord::Comm(it) => _ = threads.insert(it.tid, text(&it.name.as_slice())),
                EventRecord::Mmap2(it) => {
                    mappings.push((
                        it.pid,
                        it.address..it.address + it.length,
                        it.page_offset,
                        text(&it.path.as_slice()),
                    ));
                }
                EventRecord::Lost(it) => profile.lost += it.count,
                EventRecord::ContextSwitch(ContextSwitchRecord::Out { .. }) if record.misc & 1 << 14 == 0 => {
                    let tid = record.common_data().unwrap().tid.unwrap();
                    sleepers.extend(last_sample.get(&tid).map(|&index| (tid, index)));
                }
                EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }) => {
                    if let Some(index) = sleepers.remove(&record.common_data().unwrap().tid.unwrap()) {
                        profile.samples[index].asleep_ns = time_ns - profile.samples[index].time_ns;
                    }
                }
                EventRecord::Sample(it) => {
                    let (pid, tid, chain) = (it.pid.unwrap(), it.tid.unwrap(), it.callchain.unwrap());
                    let mut addresses: Vec<u64> = (0..chain.len()).filter_map(|index| chain.get(index)).collect();
                    // A sample with no frame that its plugin may see has the address zero.
                    addresses.extend(it.ip.filter(|&ip| chain.is_empty() && ip != 0));
                    let mut stack = Vec::new();
                    for (index, &address) in addresses.iter().enumerate().filter(|it| *it.1 < FIRST_CONTEXT) {
                        let address = address - u64::from(index > 0 && addresses[index - 1] < FIRST_CONTEXT);
                        let mapping = mappings.iter().rfind(|it| it.0 == pid && it.1.contains(&address));
                        stack.push(match mapping {
                            Some((_, range, offset, path)) => profile.name(path, address - range.start + offset),
                            None => profile.name("[kernel.kallsyms]", address) + "[k]",
                        });
                    }
                    let event = perf_file.event_attributes()[attr_index].name().unwrap().to_owned();
                    if event == "sched:sched_switch" {
                        last_sample.insert(tid, profile.samples.len());
                    }
                    let (thread, period) = (threads.get(&tid).cloned().unwrap_or_default(), it.period.unwrap());
                    profile.samples.push(Sample {
                        event,
                        pid: pid as u32,
                        thread,
                        period,
                        stack,
                        asleep_ns: 0,
                        raw: it.raw.map(|raw| raw.as_slice().into_owned()).unwrap_or_default(),
                        time_ns,
                    });
                }
                _ => {}
            }
        }
        profile
    }

    /// How many samples have this function in their stack.
    pub fn count(&self, function: &str) -> usize {
        self.samples.iter().filter(|sample| sample.has(function)).count()
    }

    fn name(&self, path: &str, offset: u64) -> String {
        let found = self.files.get(path).and_then(|table| {
            table
                .symbols
                .iter()
                .find(|(start, size, _)| (*start..start + size).contains(&offset.wrapping_add(table.bias)))
        });
        found.map_or("?".into(), |symbol| symbol.2.clone())
    }
}

fn tables(mut bytes: &[u8]) -> BTreeMap<String, Table> {
    fn number(bytes: &mut &[u8], size: usize) -> u64 {
        bytes.split_off(..size).unwrap().iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }
    fn text(bytes: &mut &[u8]) -> String {
        let size = number(bytes, 4) as usize;
        String::from_utf8(bytes.split_off(..size).unwrap().strip_suffix(b"\0").unwrap().to_vec()).unwrap()
    }
    let bytes = &mut bytes;
    let tables = (0..number(bytes, 4)).map(|_| {
        let (path, _kind, bias) = (text(bytes), number(bytes, 4), number(bytes, 8).wrapping_sub(number(bytes, 8)));
        let build_id = text(bytes);
        let symbols = (0..number(bytes, 4)).map(|_| (number(bytes, 8), number(bytes, 4), text(bytes))).collect();
        (path, Table { build_id, bias, symbols })
    });
    let tables = tables.collect();
    assert!(bytes.is_empty());
    tables
}
