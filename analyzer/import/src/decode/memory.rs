//! The counters in `MemoryData`, under SmartPerf's names, misspellings included: its users' queries have them.

use prost_reflect::{DynamicMessage, ReflectMessage};

use super::Output;
use super::message::ByName;
use crate::queue::Item;
use crate::series::{Home, Series};

const OF_EVERY_PROCESS: [(&str, &str); 9] = [
    ("vm_size_kb", "mem.vm.size"),
    ("vm_rss_kb", "mem.rss"),
    ("rss_anon_kb", "mem.rss.anon"),
    ("rss_file_kb", "mem.rss.file"),
    ("rss_shmem_kb", "mem.rss.schem"),
    ("vm_swap_kb", "mem.swap"),
    ("vm_locked_kb", "mem.locked"),
    ("vm_hwm_kb", "mem.hwm"),
    ("oom_score_adj", "mm.oom_score_adj"),
];
const OF_SOME_PROCESSES: [(&str, &str); 4] = [
    ("purg_sum_kb", "mem.purg_sum"),
    ("purg_pin_kb", "mem.purg_pin"),
    ("gl_pss_kb", "mem.gl_pss"),
    ("graph_pss_kb", "mem.graph_pss"),
];
const BESIDE_MEMINFO: [(&str, &str, &str); 3] = [
    ("zram", "sys.mem.zram", "kB"),
    ("gpu_limit_size", "sys.mem.gpu.limit", "bytes"),
    ("gpu_used_size", "sys.mem.gpu.used", "bytes"),
];

/// A counter's name is that of its key with dots for underscores. These keep some of their underscores.
const WITH_UNDERSCORES: &str = "active_file inactive_file nr.active_anon nr.active_file nr.page_table.pages \
    nr_kernel.stack nr.writeback_temp nr.isolated_anon nr.isolated_file workingset_nodereclaim \
    nr_anon.transparent.hugepages nr.free_cma pgsteal_direct.movable pgscan_kswapd.normal slabs_scanned \
    compact_daemon.free.scanned nr_ion_heap_pool nr.kernel_misc.reclaimable nr.shadow_call.stack_bytes \
    nr.zone.inactive_anon nr.zone.inactive_file nr.zone.write_pending";
/// And these differ in other ways.
const RENAMED: [(&str, &str); 7] = [
    ("mem.total", "total"),
    ("mem.free", "free"),
    ("mem.available", "avaiable"),
    ("swap.cached", "swap.chard"),
    ("nr.anon.pages", "anon.pages"),
    ("pgpgin", "vmeminfo.pgpgin"),
    ("kswapd.high.wmark.hit.quickly", "high.wmark.hit.quickly"),
];

pub fn record(plugin: &str, data: &DynamicMessage, ts: i64, out: &mut Output) {
    data.children("processesinfo").for_each(|process| of_process(plugin, process, ts, out));
    let mut sample =
        |name: &str, unit, value| out.sample(ts, Series::new(Home::SysMemMeasure, plugin, name, unit), 0, value);
    for (list, prefix, unit) in [("meminfo", "sys.mem", "kB"), ("vmeminfo", "sys.virtual.mem", "")] {
        for entry in data.children(list) {
            sample(&format!("{prefix}.{}", counter_name(entry)), unit, entry.int("value"));
        }
    }
    if data.children("meminfo").next().is_some() {
        BESIDE_MEMINFO.iter().for_each(|(field, name, unit)| sample(name, unit, data.int(field)));
    }
}

fn of_process(plugin: &str, process: &DynamicMessage, ts: i64, out: &mut Output) {
    let (pid, name) = (process.int("pid"), process.text("name"));
    out.queue.push(ts, Item::Process { pid, name: out.writer.text(name), parent_pid: 0 });
    // Upstream lists a process a second time with only its graphics memory. That is no fall of the rest to zero.
    let has_status = !name.is_empty() || process.int("vm_size_kb") != 0;
    let always = OF_EVERY_PROCESS.iter().filter(|_| has_status);
    for (field, name) in always.chain(OF_SOME_PROCESSES.iter().filter(|(field, _)| process.int(field) != 0)) {
        let unit = if field.ends_with("_kb") { "kB" } else { "" };
        out.sample(ts, Series::new(Home::ProcessMeasure, plugin, name, unit), pid, process.int(field));
    }
}

fn counter_name(entry: &DynamicMessage) -> String {
    let number = entry.int("key");
    let key =
        entry.descriptor().get_field_by_name("key").and_then(|key| key.kind().as_enum()?.get_value(number as i32));
    let Some((_, key)) = key.as_ref().and_then(|key| key.name().split_once('_')) else { return number.to_string() };
    let dotted = key.to_lowercase().replace('_', ".");
    let is_same = |name: &&str| name.len() == dotted.len() && name.replace('_', ".") == dotted;
    let renamed = RENAMED.iter().find(|(from, _)| *from == dotted).map(|(_, to)| *to);
    renamed.or_else(|| WITH_UNDERSCORES.split(' ').find(is_same)).unwrap_or(&dotted).into()
}
