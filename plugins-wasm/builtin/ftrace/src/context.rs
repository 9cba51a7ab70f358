//! The records that are not events: clocks, statistics, kernel symbols and thread names.

use hiprofiler_proc::text::lossy;
use hiprofiler_sdk::ftrace::CpuStatistics;
use hiprofiler_sdk::host::Clocks;
use hiprofiler_sdk::wire::{Buffer, FIELD_ROOM, Key};
use prost::Message;

use crate::messages::clock_detail_msg::{ClockId, TimeSpec};
use crate::messages::ftrace_cpu_stats_msg::Status;
use crate::messages::{ClockDetailMsg, CommDictMsg, FtraceCpuStatsMsg, PerCpuStatsMsg, TracePluginResult};

const NS_PER_S: u64 = 1_000_000_000;
const SYMBOLS_DETAIL: Key = Key::nested(5);
const SYMBOL_ADDR: Key = Key::number(1);
const SYMBOL_NAME: Key = Key::nested(2);

pub fn clocks(now: Clocks, resolutions: Clocks, kernel_release: &str) -> Vec<u8> {
    use ClockId::{Boottime, Monotonic, MonotonicCoarse, MonotonicRaw, Realtime, RealtimeCoarse};

    let in_order = |of: Clocks| [of.boot, of.real, of.real_coarse, of.monotonic, of.monotonic_coarse, of.monotonic_raw];
    let split = |ns: u64| Some(TimeSpec { tv_sec: (ns / NS_PER_S) as u32, tv_nsec: (ns % NS_PER_S) as u32 });
    let ids = [Boottime, Realtime, RealtimeCoarse, Monotonic, MonotonicCoarse, MonotonicRaw];
    let details = ids.into_iter().zip(in_order(now)).zip(in_order(resolutions)).map(|((id, time), resolution)| {
        ClockDetailMsg { id: id.into(), time: split(time), resolution: split(resolution) }
    });
    TracePluginResult { clocks_detail: details.collect(), version: kernel_release.into(), ..Default::default() }
        .encode_to_vec()
}

/// They travel alone, since SmartPerf ignores the rest of their record.
pub fn statistics(status: Status, trace_clock: &str, cpus: &[CpuStatistics]) -> Vec<u8> {
    let seconds = |ns: u64| ns as f64 / NS_PER_S as f64;
    let per_cpu = cpus.iter().map(|cpu| PerCpuStatsMsg {
        cpu: cpu.cpu.into(),
        entries: cpu.entries,
        overrun: cpu.overrun,
        commit_overrun: cpu.commit_overrun,
        bytes: cpu.bytes,
        oldest_event_ts: seconds(cpu.oldest_event_ns),
        now_ts: seconds(cpu.now_ns),
        dropped_events: cpu.dropped_events,
        read_events: cpu.read_events,
    });
    // SmartPerf crashes on statistics of no CPU.
    let per_cpu_stats = if cpus.is_empty() { vec![PerCpuStatsMsg::default()] } else { per_cpu.collect() };
    let statistics = FtraceCpuStatsMsg { status: status.into(), per_cpu_stats, trace_clock: trace_clock.into() };
    TracePluginResult { ftrace_cpu_stats: vec![statistics], ..Default::default() }.encode_to_vec()
}

pub fn thread_names(names: impl IntoIterator<Item = (i32, String)>) -> Vec<u8> {
    let comm_dict = names.into_iter().map(|(tid, comm)| CommDictMsg { tid, comm }).collect();
    TracePluginResult { comm_dict, ..Default::default() }.encode_to_vec()
}

/// The functions in /proc/kallsyms, by rising address. They are one record, since SmartPerf decodes several at once
/// and crashes when two of them hold symbols.
#[derive(Debug, Default)]
pub struct Symbols {
    pub record: Buffer,
    /// How many did not fit.
    pub left_out: usize,
}

impl Symbols {
    pub fn of(kallsyms: &[u8], most_bytes: usize) -> Self {
        let mut functions: Vec<_> = kallsyms.split(|&byte| byte == b'\n').filter_map(function).collect();
        functions.sort_by_key(|&(address, _)| address);
        let mut symbols = Self::default();
        for (address, name) in functions {
            let room = 3 * FIELD_ROOM + 3 * name.len();
            if symbols.record.as_slice().len() + room > most_bytes {
                symbols.left_out += 1;
                continue;
            }
            symbols.record.append(room, |to| {
                let symbol = to.open(SYMBOLS_DETAIL);
                to.number(SYMBOL_ADDR, address);
                to.bytes(SYMBOL_NAME, lossy(name).as_bytes());
                to.close(symbol);
            });
        }
        symbols
    }
}

/// Reads `ffffffffc0001000 t name\t[module]`. An address that the kernel hides is zero.
fn function(line: &[u8]) -> Option<(u64, &[u8])> {
    let mut words = line.split(u8::is_ascii_whitespace);
    let address = u64::from_str_radix(str::from_utf8(words.next()?).ok()?, 16).ok()?;
    let is_function = matches!(words.next()?, b"t" | b"T");
    // Some kernels name the padding before each function too, which doubles the list. Nothing points there.
    let is_padding = |name: &[u8]| name.starts_with(b"__pfx_");
    words.next().filter(|name| is_function && address != 0 && !is_padding(name)).map(|name| (address, name))
}

#[test]
fn symbols_are_functions_only_sorted_and_in_one_record_of_bounded_size() {
    let many: String = (0..60_000).map(|n| format!("{:x} t function_{n}\n", 0x1000 + n)).collect();
    let text = format!("20 t late\t[module]\n10 T early\n8 T __pfx_early\n18 D data\n0 T hidden\n{many}");
    let decoded = |symbols: &Symbols| TracePluginResult::decode(symbols.record.as_slice()).unwrap().symbols_detail;
    let all = decoded(&Symbols::of(text.as_bytes(), 2 << 20));
    let first: Vec<_> = all.iter().take(3).map(|symbol| (symbol.symbol_addr, symbol.symbol_name.as_str())).collect();
    assert_eq!((all.len(), first), (60_002, vec![(0x10, "early"), (0x20, "late"), (0x1000, "function_0")]));
    let cut = Symbols::of(text.as_bytes(), 1 << 20);
    assert!(cut.record.as_slice().len() <= 1 << 20 && cut.left_out > 0);
    assert_eq!(decoded(&cut).len() + cut.left_out, 60_002);
}
