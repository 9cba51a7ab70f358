//! What a config asks for.

use std::collections::BTreeSet;

use hiprofiler_marker_format::tags;
use hiprofiler_sdk::ftrace::{Clock, Options};

use crate::categories;
use crate::messages::TracePluginConfig;
use crate::messages::trace_plugin_config::ParseMode;

/// Not a tracepoint: it stands for what is written to `trace_marker`.
const PRINT: &str = "ftrace/print";
const BUFFER_KIB: std::ops::RangeInclusive<u32> = 1024..=65536;
const DEFAULT_PERIOD_MS: u32 = 250;
const LONGEST_PERIOD_MS: u32 = 720_000;

#[derive(Debug)]
pub struct Settings {
    /// As the user wrote them.
    named_events: Vec<String>,
    /// Those that have kernel events.
    kernel_categories: Vec<String>,
    pub options: Options,
    /// `None` when no marker is wanted.
    pub markers: Option<Markers>,
    pub kernel_symbols: bool,
    pub discard_at_stop: bool,
    pub warnings: Vec<String>,
}

/// Which markers are wanted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Markers {
    /// Whether `ftrace/print` was named.
    pub print_was_named: bool,
    /// The tag bits of the categories.
    pub tags: u64,
    /// `hitrace_apps`.
    pub apps: Vec<String>,
}

impl Settings {
    pub fn new(config: TracePluginConfig) -> Self {
        let mut warnings = Vec::new();
        if config.parse_mode() == ParseMode::RawData {
            warnings.push("parse_mode RAW_DATA is not supported: events are decoded as usual".into());
        }
        let clock = match config.clock.trim().to_ascii_lowercase().as_str() {
            "" | "boot" => Clock::Boot,
            "mono" => Clock::Monotonic,
            "global" => Clock::Global,
            "local" => Clock::Local,
            other => {
                warnings.push(format!("the clock {other:?} is not boot, mono, global or local: boot is used"));
                Clock::Boot
            }
        };
        if matches!(clock, Clock::Global | Clock::Local) {
            warnings.push("events on this clock will not line up with the rest of the trace: use boot or mono".into());
        }

        let mut named_events: Vec<_> = tidied(&config.ftrace_events).map(|name| name.replacen(':', "/", 1)).collect();
        let print_was_named = named_events.extract_if(.., |name| name == PRINT).count() > 0;
        let known = categories::known();
        let (categories, unknown): (Vec<_>, Vec<_>) =
            tidied(&config.hitrace_categories).map(str::to_ascii_lowercase).partition(|name| known.contains(&&**name));
        if !unknown.is_empty() {
            warnings.push(format!(
                "unknown hitrace_categories: {}. The known ones are {}",
                unknown.join(", "),
                known.join(", ")
            ));
        }
        let markers = Markers {
            print_was_named,
            tags: categories.iter().filter_map(|name| tags::by_name(name)).fold(0, |all, tag| all | tag),
            apps: tidied(&config.hitrace_apps).map(str::to_owned).collect(),
        };

        let (least_kib, most_kib) = BUFFER_KIB.into_inner();
        let buffer_kib = if config.buffer_size_kb == 0 { 0 } else { config.buffer_size_kb.clamp(least_kib, most_kib) };
        let period_ms = Some(config.trace_period_ms).filter(|ms| (1..=LONGEST_PERIOD_MS).contains(ms));
        // Events go to the daemon as soon as they are read, so to flush is to read.
        let flush_ms = Some(config.flush_interval_ms).filter(|&ms| ms > 0).unwrap_or(u32::MAX);
        Self {
            named_events,
            markers: (print_was_named || !categories.is_empty() || !markers.apps.is_empty()).then_some(markers),
            kernel_categories: categories
                .into_iter()
                .filter(|name| categories::kernel_events(name).is_some())
                .collect(),
            options: Options { buffer_kib, clock, period_ms: period_ms.unwrap_or(DEFAULT_PERIOD_MS).min(flush_ms) },
            kernel_symbols: config.parse_ksyms,
            discard_at_stop: config.discard_cache_data,
            warnings,
        }
    }

    /// The clock's name in tracefs and in the trace.
    pub fn trace_clock(&self) -> &'static str {
        match self.options.clock {
            Clock::Boot => "boot",
            Clock::Monotonic => "mono",
            Clock::Global => "global",
            Clock::Local => "local",
        }
    }

    pub fn wants_kernel_events(&self) -> bool {
        !self.named_events.is_empty() || !self.kernel_categories.is_empty()
    }

    /// Sorts what is wanted by whether it is among the `available` events.
    pub fn select<'a>(&'a self, available: &'a [String]) -> Selection<'a> {
        let mut events = BTreeSet::new();
        let mut select = |wanted: &str| {
            let found = available.iter().filter(|event| stands_for(wanted, event));
            found.map(|event| events.insert(event.as_str())).count()
        };
        let absent_events = self.named_events.iter().map(String::as_str).filter(|name| select(name) == 0).collect();
        let is_empty =
            |name: &&str| categories::kernel_events(name).into_iter().flatten().map(&mut select).sum::<usize>() == 0;
        let empty_categories = self.kernel_categories.iter().map(String::as_str).filter(is_empty).collect();
        Selection { events, absent_events, empty_categories }
    }
}

#[derive(Debug)]
pub struct Selection<'a> {
    pub events: BTreeSet<&'a str>,
    /// As the user wrote them.
    pub absent_events: Vec<&'a str>,
    pub empty_categories: Vec<&'a str>,
}

fn tidied(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(|name| name.trim()).filter(|name| !name.is_empty())
}

/// `wanted` is `group/name`, or a group or a name alone. Either part may end in `*`.
fn stands_for(wanted: &str, event: &str) -> bool {
    let matches =
        |wanted: &str, part: &str| wanted.strip_suffix('*').map_or(wanted == part, |start| part.starts_with(start));
    let (group, name) = event.split_once('/').unwrap_or_default();
    match wanted.split_once('/') {
        Some((wanted_group, wanted_name)) => matches(wanted_group, group) && matches(wanted_name, name),
        None => matches(wanted, group) || matches(wanted, name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owned(names: &[&str]) -> Vec<String> {
        names.iter().map(|&name| name.into()).collect()
    }

    fn settings(events: &[&str], categories: &[&str]) -> Settings {
        Settings::new(TracePluginConfig {
            ftrace_events: owned(events),
            hitrace_categories: owned(categories),
            ..Default::default()
        })
    }

    #[test]
    fn events_are_named_as_in_upstream_perf_or_trace_cmd() {
        let available = owned(&["irq/softirq_entry", "sched/sched_switch", "sched/sched_waking", "task/task_rename"]);
        for (wanted, expected) in [
            (" sched/sched_switch ", &available[1..2]),
            ("sched:sched_switch", &available[1..2]),
            ("sched_switch", &available[1..2]),
            ("sched", &available[1..3]),
            ("sched/*", &available[1..3]),
            ("sched/sched_w*", &available[2..3]),
        ] {
            assert!(settings(&[wanted], &[]).select(&available).events.iter().eq(expected), "{wanted}");
        }
    }

    #[test]
    fn what_the_kernel_lacks_is_named_and_the_rest_is_kept() {
        let available = owned(&["sched/sched_switch", "sched/sched_waking", "task/task_rename"]);
        let settings = settings(&["task/task_rename", "ion/ion_stat", "ftrace/print"], &["sched", "binder", "ace"]);
        let Selection { events, absent_events, empty_categories } = settings.select(&available);
        assert_eq!(Vec::from_iter(events), ["sched/sched_switch", "task/task_rename"]);
        assert_eq!((absent_events, empty_categories), (vec!["ion/ion_stat"], vec!["binder"]));
        assert_eq!(settings.markers, Some(Markers { print_was_named: true, tags: 1 << 39, apps: vec![] }));
    }

    #[test]
    fn an_unknown_category_is_a_warning_that_lists_the_known_ones() {
        let settings = settings(&[], &["grafic"]);
        assert!(settings.warnings[0].starts_with("unknown hitrace_categories: grafic. The known ones are ability,"));
        assert!(settings.warnings[0].contains(" graphic,") && settings.warnings[0].contains(" sched,"));
        assert!(settings.markers.is_none() && !settings.wants_kernel_events());
    }

    #[test]
    fn sizes_and_periods_have_upstreams_bounds() {
        let options = |buffer_size_kb, trace_period_ms, flush_interval_ms| {
            let config = TracePluginConfig { buffer_size_kb, trace_period_ms, flush_interval_ms, ..Default::default() };
            let Options { buffer_kib, period_ms, .. } = Settings::new(config).options;
            (buffer_kib, period_ms)
        };
        assert_eq!(options(204_800, 200, 1000), (65536, 200));
        assert_eq!(options(1, 720_001, 0), (1024, 250));
        assert_eq!(options(0, 5000, 1000), (0, 1000));
    }
}
