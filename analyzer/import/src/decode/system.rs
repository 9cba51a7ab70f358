//! SmartPerf's tables for the messages of upstream's system plugins. In each, `dur` is the time since the sample before.

use hiprofiler_columns::{NULL, real};
use hiprofiler_htrace::Stamp;
use prost_reflect::{DynamicMessage, ReflectMessage};
use rustc_hash::FxHashMap;

use super::message::ByName;
use super::{Output, memory};
use crate::declare::layout;
use crate::queue::Item;
use crate::tables;

const NETWORK_FIELDS: [&str; 4] = ["tx_bytes", "rx_bytes", "rx_packets", "tx_packets"];

#[derive(Debug)]
pub struct System {
    cpu_usage: usize,
    diskio: usize,
    network: usize,
    live_process: usize,
    pub log: usize,
    /// By plugin and message.
    previous_ts: FxHashMap<(String, String), i64>,
    /// By plugin.
    network_totals: FxHashMap<String, [i64; 4]>,
}

impl System {
    pub fn new(out: &mut Output) -> Self {
        Self {
            cpu_usage: out.add_table(layout::<tables::CpuUsage>(&out.writer)),
            diskio: out.add_table(layout::<tables::Diskio>(&out.writer)),
            network: out.add_table(layout::<tables::Network>(&out.writer)),
            live_process: out.add_table(layout::<tables::LiveProcess>(&out.writer)),
            log: out.add_table(layout::<tables::Log>(&out.writer)),
            previous_ts: FxHashMap::default(),
            network_totals: FxHashMap::default(),
        }
    }

    pub fn record(&mut self, plugin: &str, data: &DynamicMessage, ts: i64, out: &mut Output) {
        let message = data.descriptor();
        let previous = self.previous_ts.insert((plugin.into(), message.full_name().into()), ts);
        let dur = previous.map(|previous| ts.saturating_sub(previous)).filter(|&dur| dur > 0);
        match (message.full_name(), dur) {
            ("MemoryData", _) => memory::record(plugin, data, ts, out),
            ("CpuData", Some(dur)) => self.cpu(plugin, data, ts, dur, out),
            ("DiskioData", Some(dur)) => self.disk(plugin, data, ts, dur, out),
            ("NetworkDatas" | "NetworkFlowData", _) => self.network(plugin, data, ts, dur, out),
            ("ProcessData", _) => data.children("processesinfo").for_each(|entry| self.process(entry, ts, dur, out)),
            ("HilogInfo", _) => data.children("info").for_each(|line| self.log(plugin, line, ts, out)),
            _ => {}
        }
    }

    fn cpu(&self, plugin: &str, data: &DynamicMessage, ts: i64, dur: i64, out: &mut Output) {
        if data.child("cpu_usage_info").is_none() {
            return;
        }
        let [total, user, system] = ["total_load", "user_load", "sys_load"].map(|name| data.real(name));
        let words = &[dur, real(total), real(user), real(system), data.int("process_num")];
        out.queue.push(ts, Item::Row { table: self.cpu_usage, words });
        // Without `report_process_info` the loads are not measured.
        if data.int("process_num") > 0 {
            for (name, load) in [("cpu.total_load", total), ("cpu.user_load", user), ("cpu.system_load", system)] {
                out.real_sample(ts, plugin, name, "%", load);
            }
        }
    }

    fn disk(&self, plugin: &str, data: &DynamicMessage, ts: i64, dur: i64, out: &mut Output) {
        let [read, written] = ["rd_sectors_kb", "wr_sectors_kb"].map(|name| data.int(name));
        let read_speed = per_second(read, data.int("prev_rd_sectors_kb"), dur);
        let write_speed = per_second(written, data.int("prev_wr_sectors_kb"), dur);
        let sum = |name| {
            let disks = data.child("statsData").into_iter().flat_map(|stats| stats.children("statsinfo"));
            disks.fold(0.0, |sum, disk| sum + disk.real(name))
        };
        let speeds = [dur, read, written, real(read_speed), real(write_speed)];
        let sums = [sum("rd_kb") as i64, sum("wr_kb") as i64, real(sum("rd_per_sec")), real(sum("wr_per_sec"))];
        out.queue.push(ts, Item::Row { table: self.diskio, words: &[&speeds[..], &sums].concat() });
        out.real_sample(ts, plugin, "disk.read", "kB/s", read_speed);
        out.real_sample(ts, plugin, "disk.written", "kB/s", write_speed);
    }

    fn network(&mut self, plugin: &str, data: &DynamicMessage, ts: i64, dur: Option<i64>, out: &mut Output) {
        let totals = self.network_totals.entry(plugin.into()).or_default();
        let before = *totals;
        *totals = match data.child("network_system_info") {
            Some(totals) => NETWORK_FIELDS.map(|name| totals.int(name)),
            None if data.children("networkinfo").next().is_some() => NETWORK_FIELDS
                .map(|name| data.children("networkinfo").fold(0i64, |sum, app| sum.saturating_add(app.int(name)))),
            // `NetworkFlowData` has the growth in place of the totals.
            None => std::array::from_fn(|at| before[at].saturating_add(data.int(NETWORK_FIELDS[at]))),
        };
        let Some(dur) = dur else { return };
        let [tx, rx, packets_in, packets_out] = *totals;
        let speeds: [f64; 4] = std::array::from_fn(|at| per_second(totals[at], before[at], dur));
        let [tx_speed, rx_speed, in_speed, out_speed] = speeds.map(real);
        let words = &[dur, tx, rx, tx_speed, rx_speed, packets_in, in_speed, packets_out, out_speed];
        out.queue.push(ts, Item::Row { table: self.network, words });
        out.real_sample(ts, plugin, "network.sent", "bytes/s", speeds[0]);
        out.real_sample(ts, plugin, "network.received", "bytes/s", speeds[1]);
    }

    fn process(&self, process: &DynamicMessage, ts: i64, dur: Option<i64>, out: &mut Output) {
        let int = |part, name| process.child(part).map_or(NULL, |part| part.int(name));
        let (pid, parent_pid, uid) = (process.int("pid"), process.int("ppid"), process.int("uid"));
        let name = out.writer.text(process.text("name"));
        let words = &[
            dur.unwrap_or(0),
            int("cpuinfo", "cpu_time_ms"),
            pid,
            name,
            parent_pid,
            uid,
            out.writer.text(uid.to_string()),
            process.child("cpuinfo").map_or(NULL, |cpu| real(cpu.real("cpu_usage"))),
            int("pssinfo", "pss_info"),
            int("cpuinfo", "thread_sum"),
            int("diskinfo", "wbytes"),
            int("diskinfo", "rbytes"),
        ];
        out.queue.push(ts, Item::Row { table: self.live_process, words });
        out.queue.push(ts, Item::Process { pid, name, parent_pid });
    }

    fn log(&self, plugin: &str, line: &DynamicMessage, record_ts: i64, out: &mut Output) {
        let int = |name| line.child("detail").map_or(0, |detail| detail.int(name));
        let real_ns = int("tv_sec").saturating_mul(1_000_000_000).saturating_add(int("tv_nsec"));
        let ts = if real_ns > 0 { out.time_of(Stamp { clock_id: 0, time_ns: real_ns as u64 }) } else { record_ts };
        // Upstream sends the letter, and its schema also has an enum of the levels.
        let level = match u8::try_from(int("level")).unwrap_or(0) {
            letter @ b'A'..=b'Z' => letter,
            number => *b"?EIDWF".get(usize::from(number)).unwrap_or(&b'?'),
        };
        let tag = line.child("detail").map_or("", |detail| detail.text("tag"));
        let [level, tag, text, plugin] = [&[level], tag.as_bytes(), line.text("context").as_bytes(), plugin.as_bytes()]
            .map(|text| out.writer.text(text));
        out.queue.push(
            ts,
            Item::Row { table: self.log, words: &[int("pid"), int("tid"), level, tag, text, real_ns, plugin] },
        );
    }
}

/// NaN, which is stored as NULL, when the total has been reset.
fn per_second(total: i64, before: i64, dur: i64) -> f64 {
    if total < before { f64::NAN } else { total.abs_diff(before) as f64 * 1e9 / dur as f64 }
}
