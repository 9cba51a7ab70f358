//! A plugin's counters and histograms, under the names and in the units that Prometheus expects.

use hiprofiler_export::labelled::identifier;
use hiprofiler_import::{Metric, Readings};

use super::{Kind, Name, Registry};

/// Spellings, the base unit, and a multiplier and a divisor that lead to it.
const UNITS: [(&str, &str, f64, f64); 13] = [
    ("ns nanoseconds", "seconds", 1.0, 1e9),
    ("us µs microseconds", "seconds", 1.0, 1e6),
    ("ms milliseconds", "seconds", 1.0, 1e3),
    ("s sec seconds", "seconds", 1.0, 1.0),
    ("b bytes", "bytes", 1.0, 1.0),
    ("kb kib kilobytes", "bytes", 1024.0, 1.0),
    ("mb mib megabytes", "bytes", 1_048_576.0, 1.0),
    ("gb gib gigabytes", "bytes", 1_073_741_824.0, 1.0),
    ("% percent", "ratio", 1.0, 100.0),
    ("hz", "hertz", 1.0, 1.0),
    ("khz", "hertz", 1e3, 1.0),
    ("mhz", "hertz", 1e6, 1.0),
    ("bytes/s b/s", "bytes_per_second", 1.0, 1.0),
];
/// Prometheus gives these a meaning at the end of a name.
const RESERVED_ENDINGS: [&str; 4] = ["total", "count", "sum", "bucket"];
const RESERVED_LABELS: [&str; 4] = ["le", "quantile", "job", "instance"];

impl Registry {
    pub fn take_readings(&mut self, plugin: &str, readings: &Readings) {
        for (metric, value) in &readings.counters {
            let kind = if metric.is_cumulative { Kind::Counter } else { Kind::Gauge };
            translate(plugin, metric, kind, |name, labels, scale| self.set(name, labels, scale(*value)));
        }
        for (metric, buckets) in &readings.histograms {
            translate(plugin, metric, Kind::Histogram, |name, labels, scale| {
                let counts = Vec::from_iter(buckets.iter().map(|(bound, count)| (scale(bound), count)));
                self.observe(name, labels, &counts, metric.is_cumulative);
            });
        }
    }
}

fn translate(
    plugin: &str,
    metric: &Metric,
    kind: Kind,
    take: impl FnOnce(&Name<'_>, &[(&str, &str)], &dyn Fn(f64) -> f64),
) {
    let unit = metric.unit.to_lowercase();
    let known = UNITS.into_iter().find(|(spellings, ..)| spellings.split(' ').any(|it| it == unit));
    let (spellings, base, multiplier, divisor) = known.unwrap_or((&unit, &unit, 1.0, 1.0));
    let words = |text: &str| {
        Vec::from_iter(
            identifier(&text.replace('/', " per "))
                .to_lowercase()
                .split('_')
                .filter(|it| !it.is_empty())
                .map(String::from),
        )
    };
    let mut own = words(&metric.name);
    own.pop_if(|last| spellings.split(' ').any(|it| it == last));
    own.pop_if(|last| kind == Kind::Counter && last == "total");
    let mut all =
        [words("hiprofiler"), words(plugin.strip_suffix("-plugin").unwrap_or(plugin)), own, words(base)].concat();
    match kind {
        Kind::Counter => all.push("total".into()),
        _ if all.last().is_some_and(|last| RESERVED_ENDINGS.contains(&&**last)) => all.push("value".into()),
        _ => {}
    }
    // No plugin speaks for the agent.
    if matches!(all.get(1).map(|it| &**it), Some("agent" | "service")) {
        all.insert(1, "plugin".into());
    }
    let mut names: Vec<String> = Vec::new();
    for (name, _) in &metric.labels {
        let mut name = words(name).join("_");
        while !name.starts_with(char::is_alphabetic) || RESERVED_LABELS.contains(&&*name) || names.contains(&name) {
            name.insert_str(0, "key_");
        }
        names.push(name);
    }
    let labels = Vec::from_iter(names.iter().zip(&metric.labels).map(|(name, (_, value))| (&**name, &**value)));
    let (help, source) = (format!("{}, from the plugin {plugin}.", metric.name), format!("plugin {plugin}"));
    take(&Name { name: &all.join("_"), help: &help, kind, source: &source }, &labels, &|value| {
        value * multiplier / divisor
    });
}

#[test]
fn names_units_and_labels_become_prometheuss() {
    let shown = |plugin, name: &str, unit: &str, kind| {
        let labels = ["le", "name", "name"].map(|name| (name.into(), "x".into())).into();
        let (metric, mut shown) = (Metric { name: name.into(), unit: unit.into(), is_cumulative: false, labels }, None);
        translate(plugin, &metric, kind, |name, labels, scale| {
            assert_eq!(labels, [("key_le", "x"), ("name", "x"), ("key_name", "x")]);
            shown = Some(format!("{} {}", name.name, scale(2.0)));
        });
        shown.unwrap()
    };
    assert_eq!(shown("psi", "some.total_us", "us", Kind::Counter), "hiprofiler_psi_some_seconds_total 0.000002");
    assert_eq!(shown("a-plugin", "Wait for CPU", "ms", Kind::Histogram), "hiprofiler_a_wait_for_cpu_seconds 0.002");
    assert_eq!(shown("agent", "count", "", Kind::Gauge), "hiprofiler_plugin_agent_count_value 2");
}
