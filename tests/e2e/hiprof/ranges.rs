//! `--from` and `--to` read only their part of a long file, and answer as the whole does.

use std::cell::Cell;

use hiprofiler_reader::{Damage, Excerpt, Record, Visitor};

use super::{convert, size};
use crate::analyzer::Htrace;
use crate::support::*;

/// An hour in which two threads take turns of 100 and 300 ms, and the free memory is the number of the minute.
fn an_hour(site: &Site) {
    let switch = |(prev, next)| {
        format!(
            "sched_switch_format {{ prev_pid: {prev} prev_comm: 't{prev}' prev_state: 1 next_pid: {next} next_comm: 't{next}' }}"
        )
    };
    let [to_second, to_first] = [(7, 8), (8, 7)].map(switch);
    let trace = (1..=1800).fold(Htrace::new(), |trace, step| {
        let turns = (step * 2000..step * 2000 + 2000).step_by(400);
        let events = Vec::from_iter(turns.flat_map(|ms| [(ms, 8, &*to_first), (ms + 100, 7, &*to_second)]));
        let memory = format!("meminfo {{ key: PMEM_MEM_FREE value: {} }}", step / 30);
        trace.events("cpu: 0", &events).record("memory-plugin", step * 2000 + 50, "MemoryData", &memory)
    });
    std::fs::write(site.path("hour.htrace"), trace.bytes()).unwrap();
    convert(site, "hour.htrace", "hour.hiprof");
}

struct Counter<'a>(&'a Cell<u64>);

impl Visitor for Counter<'_> {
    fn record(&mut self, _: Record<'_>) -> anyhow::Result<()> {
        self.0.set(self.0.get() + 1);
        Ok(())
    }

    fn damage(&mut self, damage: Damage<'_>) {
        assert_contains(&damage.cause, "lacks its end");
    }
}

#[test]
fn a_range_of_an_hour_is_read_alone_with_the_index_or_without() {
    let site = Site::new();
    an_hour(&site);
    let bytes = std::fs::read(site.path("hour.hiprof")).unwrap();
    std::fs::write(site.path("unended.hiprof"), &bytes[..size(&site, "hour.hiprof") as usize - 68]).unwrap();
    for name in ["hour.hiprof", "unended.hiprof"] {
        let (excerpt, records) =
            (Excerpt::choose(&site.path(name), |_| (1_800e9 as u64, 1_810e9 as u64)), Cell::new(0));
        excerpt.unwrap().read(&mut Counter(&records)).unwrap();
        assert!((10..360).contains(&records.get()), "{records:?} of 3600");
    }
    for range in [&["--from", "30min", "--to", "1805"][..], &["--to", "3"], &["--from", "@3590000000000"]] {
        for command in [&["report", "--sched", "--json"][..], &["export", "--format", "systrace", "-o", "-"]] {
            let [whole, part] =
                ["hour.htrace", "hour.hiprof"].map(|name| site.hiprofiler(command).arg(name).args(range).run().ok());
            assert_contains(&part.stderr, "Read that range and 10 s around it");
            assert_eq!(part.stdout, whole.stdout, "{command:?} {range:?}");
        }
        let counters = |name| {
            let report = site.hiprofiler(&["report", "--json", name]).args(range).run().ok().stdout;
            report.parse::<serde_json::Value>().unwrap()["overview"]["counters"].clone()
        };
        assert!(counters("hour.hiprof")[0].is_object() && counters("hour.hiprof") == counters("hour.htrace"));
    }
    site.hiprofiler(&["report", "hour.hiprof", "--from", "2h"]).run().fails_with("which lasts 3599.7");
}
