//! Prometheus's series, whose number is bounded, and their page.

pub mod own;
mod plugins;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use hiprofiler_import::histogram::Buckets;
use hiprofiler_text::truncated;

use crate::config::Threshold;

const LABEL_BYTES: usize = 256;
const MOST_BOUNDS: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Gauge,
    Counter,
    Histogram,
}

pub struct Name<'a> {
    pub name: &'a str,
    pub help: &'a str,
    pub kind: Kind,
    /// Each has the limit to itself, so that no plugin crowds out another. Empty for series that are few by nature.
    pub source: &'a str,
}

type Labels = BTreeMap<String, String>;

struct Family {
    help: String,
    kind: Kind,
    source: String,
    /// Of all its histograms, so that they can be summed. In order, and finite.
    bounds: Vec<f64>,
    series: BTreeMap<Labels, Series>,
}

struct Series {
    value: f64,
    buckets: Buckets,
    /// `None` before its first reading.
    updated: Option<Instant>,
}

#[derive(Default)]
pub struct Registry {
    families: BTreeMap<String, Family>,
    pub most_series: usize,
    pub thresholds: Vec<Threshold>,
    /// Told why, whenever a reading is above a threshold.
    pub alarms: tokio::sync::watch::Sender<String>,
}

impl Family {
    /// A histogram has a line for each bucket, and two more.
    fn width(&self) -> usize {
        if self.kind == Kind::Histogram { self.bounds.len() + 2 } else { 1 }
    }
}

impl Registry {
    pub fn set(&mut self, name: &Name<'_>, labels: &[(&str, &str)], value: f64) {
        let Some(series) = self.series(name, labels) else { return };
        let before = (std::mem::replace(&mut series.value, value), series.updated.replace(Instant::now()));
        match before {
            _ if name.kind == Kind::Gauge => self.compare(name, labels, value),
            (before, Some(then)) => self.compare(name, labels, (value - before) / then.elapsed().as_secs_f64()),
            _ => {}
        }
    }

    pub fn add(&mut self, name: &Name<'_>, labels: &[(&str, &str)], amount: f64) {
        self.add_over(name, labels, amount, 1.0);
    }

    /// The amount is of so many seconds.
    pub fn add_over(&mut self, name: &Name<'_>, labels: &[(&str, &str)], amount: f64, seconds: f64) {
        if let Some(series) = self.series(name, labels) {
            (series.value, series.updated) = (series.value + amount, Some(Instant::now()));
        }
        self.compare(name, labels, amount / seconds);
    }

    pub fn lose(&mut self, capture: &str, what: &str, cause: &str, count: u64) {
        if count > 0 {
            self.add(&own::LOST, &[("capture", capture), ("what", what), ("cause", cause)], count as f64);
        }
    }

    /// A bound that there is no room for counts as the next higher one.
    fn observe(&mut self, name: &Name<'_>, labels: &[(&str, &str)], counts: &[(f64, i64)], are_totals: bool) {
        if self.series(name, labels).is_none() {
            return;
        }
        let mut room = self.room(name.source);
        let Some(Family { bounds, series, .. }) = self.families.get_mut(name.name) else { return };
        let mut fresh = Buckets::default();
        for &(bound, count) in counts {
            let at = bounds.partition_point(|&known| known < bound);
            if bound.is_finite() && bounds.get(at) != Some(&bound) && bounds.len() < MOST_BOUNDS && room >= series.len()
            {
                bounds.insert(at, bound);
                room -= series.len();
            }
            fresh.add(bounds.get(at).copied().unwrap_or(f64::INFINITY), count);
        }
        let Some(series) = series.get_mut(&owned(labels)) else { return };
        let growth = if are_totals {
            let before = std::mem::replace(&mut series.buckets, fresh);
            series.updated.and_then(|_| series.buckets.since(&before)).unwrap_or_default()
        } else {
            fresh.iter().for_each(|(bound, count)| series.buckets.add(bound, count));
            fresh
        };
        series.updated = Some(Instant::now());
        growth.percentile(100).into_iter().for_each(|highest| self.compare(name, labels, highest));
    }

    /// `None`, and counted, if it is new and there is no room, or its name is another's.
    fn series(&mut self, name: &Name<'_>, labels: &[(&str, &str)]) -> Option<&mut Series> {
        let (&Name { help, kind, source, .. }, labels) = (name, owned(labels));
        let family = self.families.get(name.name);
        let is_own = family.is_none_or(|family| family.kind == kind && family.source == source);
        let is_known = family.is_some_and(|family| family.series.contains_key(&labels));
        let width = family.map_or(if kind == Kind::Histogram { 2 } else { 1 }, Family::width);
        if !is_own || !(is_known || source.is_empty() || self.room(source) >= width) {
            if !source.is_empty() {
                self.add(&own::REFUSED_SERIES, &[("source", source)], 1.0);
            }
            return None;
        }
        let new =
            || Family { help: help.into(), kind, source: source.into(), bounds: Vec::new(), series: BTreeMap::new() };
        let series = self.families.entry(name.name.into()).or_insert_with(new).series.entry(labels);
        Some(series.or_insert_with(|| Series { value: 0.0, buckets: Buckets::default(), updated: None }))
    }

    fn room(&self, source: &str) -> usize {
        let families = self.families.values().filter(|family| family.source == source);
        self.most_series.saturating_sub(families.map(|family| family.series.len() * family.width()).sum())
    }

    fn compare(&self, name: &Name<'_>, labels: &[(&str, &str)], level: f64) {
        let is_of_it = |it: &&Threshold| it.labels.iter().all(|(name, value)| labels.contains(&(name, value)));
        for threshold in self.thresholds.iter().filter(|it| it.metric == name.name && level > it.above).filter(is_of_it)
        {
            self.alarms.send_replace(format!(
                "{}{} was above {}",
                name.name,
                braced(&owned(labels), None),
                threshold.above
            ));
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.families.contains_key(name)
    }

    /// Forgets the series that have this label.
    pub fn forget(&mut self, label: &str, value: &str) {
        let own = self.families.values_mut().filter(|family| family.source.is_empty());
        own.for_each(|family| family.series.retain(|labels, _| labels.get(label).is_none_or(|it| it != value)));
    }

    /// Makes room for those of new processes, services and devices.
    pub fn expire(&mut self, age: Duration) {
        let expires = |family: &&mut Family| !family.source.is_empty() && family.source != own::LOST.source;
        for family in self.families.values_mut().filter(expires) {
            family.series.retain(|_, series| series.updated.is_some_and(|updated| updated.elapsed() < age));
        }
        self.families.retain(|_, family| !family.series.is_empty());
    }

    pub fn page(&self) -> String {
        let mut page = String::new();
        for (name, Family { help, kind, bounds, series, .. }) in
            self.families.iter().filter(|it| !it.1.series.is_empty())
        {
            let help = help.replace('\\', "\\\\").replace('\n', "\\n");
            let _ = writeln!(
                page,
                "# HELP {name} {help}\n# TYPE {name} {}",
                ["gauge", "counter", "histogram"][*kind as usize]
            );
            for (labels, Series { value, buckets, .. }) in series {
                if *kind != Kind::Histogram {
                    let _ = writeln!(page, "{name}{} {}", braced(labels, None), number(*value));
                    continue;
                }
                for &bound in bounds.iter().chain([&f64::INFINITY]) {
                    let count: i128 = buckets.iter().take_while(|it| it.0 <= bound).map(|it| i128::from(it.1)).sum();
                    let _ = writeln!(page, "{name}_bucket{} {count}", braced(labels, Some(bound)));
                }
                let _ = writeln!(page, "{name}_count{} {}", braced(labels, None), buckets.count());
            }
        }
        page
    }
}

fn owned(labels: &[(&str, &str)]) -> Labels {
    labels.iter().map(|&(name, value)| (name.into(), truncated(value, LABEL_BYTES).into())).collect()
}

fn number(value: f64) -> String {
    if value.is_infinite() { format!("{}Inf", if value > 0.0 { '+' } else { '-' }) } else { value.to_string() }
}

fn braced(labels: &Labels, bound: Option<f64>) -> String {
    let escaped = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let pairs = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value)));
    let pairs = Vec::from_iter(pairs.chain(bound.map(|bound| format!("le=\"{}\"", number(bound)))));
    if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) }
}

#[test]
fn a_source_that_is_over_its_limit_loses_only_its_own_new_series_and_its_text_stays_text() {
    let mut registry = Registry { most_series: 5, ..Registry::default() };
    let name = |name, kind, source| Name { name, help: "a\nb", kind, source };
    for key in 0..100 {
        registry.set(&name("many", Kind::Gauge, "greedy"), &[("key", &key.to_string())], 1.0);
    }
    let counts = Vec::from_iter((1..=10).map(|bound| (f64::from(bound), 2)));
    registry.observe(&name("waits", Kind::Histogram, "other"), &[("key", "\"\n")], &counts, false);
    let page = registry.page();
    assert_eq!(page.lines().filter(|line| line.starts_with("many")).count(), 5);
    assert!(page.contains("hiprofiler_agent_refused_readings_total{source=\"greedy\"} 95\n"));
    let waits = page.lines().filter_map(|line| line.strip_prefix("waits_bucket{key=\"\\\"\\n\",le="));
    assert_eq!(Vec::from_iter(waits), ["\"1\"} 2", "\"2\"} 4", "\"3\"} 6", "\"+Inf\"} 20"]);
    registry.expire(Duration::ZERO);
    assert!(!registry.has("many") && registry.has(own::REFUSED_SERIES.name));
}
