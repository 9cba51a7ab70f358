//! Measures as a perf.data file's events, and details as its features.

use std::collections::{BTreeMap, HashMap};

use hiprofiler_stack_format::{self as model, Meaning, Measure, Unit};

use crate::{Dialect, EventAttributes, PerfEvent, PerfFeature, Rate, feature};

const SOFTWARE: u32 = 1;
const TRACEPOINT: u32 = 2;
const RAW: u32 = 4;
const BOOT_CLOCK: u32 = 7;
/// The byte of `enable_on_exec` in a `perf_event_attr`, and its bit, by which readers know a launched program.
const ON_EXEC: (usize, u8) = (41, 1 << 4);
const MOST_EVENTS: usize = 256;
const TEXTS: [(&str, u32); 4] = [
    ("hostname", feature::HOSTNAME),
    ("os_release", feature::OS_RELEASE),
    ("arch", feature::ARCHITECTURE),
    ("cpu", feature::CPU_DESCRIPTION),
];

#[derive(Debug)]
pub struct Heading {
    dialect: Dialect,
    /// In the file's order, without their ids and their clocks' offsets.
    measures: Vec<Measure>,
    /// From a stream's id to an index.
    indexes: HashMap<u32, usize>,
    /// Whether a piece has had the events.
    is_fixed: bool,
    is_launch: bool,
    clock_offset_ns: i64,
    features: Vec<PerfFeature>,
}

impl Heading {
    /// In the records of the first event, and of those that belong to none.
    pub const FIRST_ID: u64 = 1;

    pub fn new(dialect: Dialect) -> Self {
        let (measures, indexes, features) = Default::default();
        Self { dialect, measures, indexes, is_fixed: false, is_launch: false, clock_offset_ns: 0, features }
    }

    pub fn add_measures(&mut self, measures: Vec<Measure>) {
        for mut measure in measures {
            let id = std::mem::take(&mut measure.id);
            if let Some(event) = &mut measure.perf_event {
                self.clock_offset_ns = std::mem::take(&mut event.clock_offset_ns);
            }
            let index = self.measures.iter().position(|known| *known == measure).unwrap_or(self.measures.len());
            if index == self.measures.len() && !self.is_fixed && index < MOST_EVENTS {
                self.measures.push(measure);
            }
            self.indexes.insert(id, index);
        }
    }

    pub fn add_facts(&mut self, details: &BTreeMap<String, String>, watched_until_ns: u64) {
        let text = |(name, number): (&str, u32)| Some(feature::text(number, details.get(name)?));
        let number = |name: &str| details.get(name)?.parse::<u64>().ok();
        let is_hiperf = self.dialect == Dialect::Hiperf;
        self.is_launch |= details.contains_key("launched");
        self.features.extend(TEXTS.into_iter().filter_map(text));
        self.features.extend(text(("workload_cmd", feature::WORKLOAD)).filter(|_| is_hiperf));
        if let Some(PerfFeature { number, content }) = text(("cmdline", feature::COMMAND_LINE)) {
            let count = if is_hiperf { &[][..] } else { &[1, 0, 0, 0] };
            self.features.push(PerfFeature { number, content: [count, &content].concat() });
        }
        self.features.extend(number("memory_kib").map(|kib| feature::number(feature::TOTAL_MEMORY, kib)));
        let cpus = number("cpus").zip(number("online_cpus"));
        self.features.extend(cpus.map(|(all, online)| feature::number(feature::CPU_COUNT, all | online << 32)));
        if watched_until_ns != 0 && is_hiperf {
            self.features.push(feature::number(feature::SAMPLED_UNTIL, self.time_of(watched_until_ns)));
        }
    }

    pub fn has_measures(&self) -> bool {
        !self.measures.is_empty()
    }

    /// A boot time, on the file's clock.
    pub fn time_of(&self, time_ns: u64) -> u64 {
        time_ns.wrapping_add_signed(self.clock_offset_ns)
    }

    /// The id in a measure's samples, and whether they have payloads.
    pub fn event_of(&self, measure: u32) -> Option<(u64, bool)> {
        let index = *self.indexes.get(&measure)?;
        Some((Self::FIRST_ID + index as u64, self.measures.get(index)?.perf_event.is_some_and(|it| it.has_payloads)))
    }

    /// The events, if no piece has had them, and the features that are new.
    pub fn take(&mut self) -> (Vec<PerfEvent>, Vec<PerfFeature>) {
        let mut events = Vec::new();
        if !self.is_fixed && !self.measures.is_empty() {
            let switches = self.measures.iter().any(|measure| measure.meaning() == Meaning::Leaving);
            events.extend(self.measures.iter().zip(Self::FIRST_ID..).map(|(it, id)| self.event(it, id, switches)));
            self.features.extend(switches.then(|| feature::number(feature::OFF_CPU, 1)));
            self.is_fixed = true;
        }
        (events, std::mem::take(&mut self.features))
    }

    fn event(&self, measure: &Measure, id: u64, switches: bool) -> PerfEvent {
        // Any other measure passes for the CPU clock or for a raw event, under its own name.
        let kind = if measure.unit() == Unit::Nanoseconds { SOFTWARE } else { RAW };
        let other =
            model::PerfEvent { r#type: kind, user: true, kernel: true, clock_id: BOOT_CLOCK, ..Default::default() };
        let model::PerfEvent { r#type, config, frequency, period, user, kernel, has_payloads: raw, clock_id, .. } =
            measure.perf_event.unwrap_or(other);
        // perf refuses a tracepoint without its format, and the model does not keep that.
        let kind = if r#type == TRACEPOINT && self.dialect == Dialect::Linux { RAW } else { r#type };
        let rate = if frequency == 0 { Rate::Period(period.max(1)) } else { Rate::Frequency(frequency) };
        let clock_id = if self.clock_offset_ns == 0 && clock_id == 0 { BOOT_CLOCK } else { clock_id };
        let mut attributes = EventAttributes { kind, config, rate, user, kernel, raw, switches, clock_id }.to_bytes();
        attributes[ON_EXEC.0] |= if self.is_launch { ON_EXEC.1 } else { 0 };
        PerfEvent { name: measure.name.clone(), attributes, ids: vec![id] }
    }
}
