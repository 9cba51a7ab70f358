//! What a file's attributes and feature sections say of its events, its machine and its binaries.

use std::collections::HashMap;

use hiprofiler_perf_data::feature;
use hiprofiler_stack_format::{Meaning, Measure, PerfEvent, Unit};
use linux_perf_data::Feature;
use linux_perf_data::linux_perf_event_reader::{AttrFlags, PerfEventAttr, SamplingPolicy};

use super::bytes::Fields;
use super::framing::Framed;

const HIPERF_WORKLOAD: u32 = 193;
pub const HIPERF_SHARED_STACKS: u32 = 197;
const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const DUMMY: u64 = 9;

pub struct Event {
    pub measure: Measure,
    /// Linux's number for the clock of its times, if the recorder chose one.
    pub clock_id: Option<u32>,
    pub read_format: u64,
    pub attributes: PerfEventAttr,
}

impl Event {
    /// perf adds one that takes no samples, to hear of mappings and threads.
    pub fn is_dummy(&self) -> bool {
        self.measure.perf_event.is_some_and(|it| (it.r#type, it.config) == (SOFTWARE, DUMMY))
    }
}

impl Framed {
    /// Empty if it is absent.
    pub fn feature(&self, number: u32) -> Fields<'_> {
        Fields(self.features.get(&number).map_or(&[], Vec::as_slice))
    }

    pub fn text(&self, number: u32) -> Option<String> {
        self.feature(number).sized_text()
    }

    pub fn details(&self) -> impl Iterator<Item = (&'static str, String)> {
        let texts = [
            ("workload_cmd", HIPERF_WORKLOAD),
            ("arch", feature::ARCHITECTURE),
            ("hostname", feature::HOSTNAME),
            ("os_release", feature::OS_RELEASE),
            ("cpu", feature::CPU_DESCRIPTION),
        ];
        let texts = texts.map(|(name, number)| (name, self.text(number)));
        [("cmdline", self.command_line())].into_iter().chain(texts).filter_map(|(name, text)| Some((name, text?)))
    }

    /// Whether the recorder started the program that it sampled.
    pub fn has_launched(&self, events: &[Event]) -> bool {
        events.iter().any(|event| event.attributes.flags.contains(AttrFlags::ENABLE_ON_EXEC))
            || self.command_line().is_some_and(|line| line.starts_with("hiperf record --launch "))
    }

    /// hiperf has one string where the others have a count and a list. The count is the smaller number.
    fn command_line(&self) -> Option<String> {
        let mut fields = self.feature(feature::COMMAND_LINE);
        if fields.u32()? as usize == fields.0.len() {
            return Some(fields.text());
        }
        Some(std::iter::from_fn(|| fields.sized_text()).collect::<Vec<_>>().join(" "))
    }

    fn meta(&self, wanted: &str) -> Option<String> {
        let mut fields = self.feature(Feature::SIMPLEPERF_META_INFO.0);
        let mut pairs = std::iter::from_fn(|| (!fields.0.is_empty()).then(|| (fields.text(), fields.text())));
        pairs.find(|(key, _)| key == wanted).map(|(_, value)| value)
    }

    /// From what linux-perf-data made of each event's attributes, which lacks their numbers.
    pub fn describe(&self, parsed: impl Iterator<Item = PerfEventAttr>) -> Vec<Event> {
        let mut fields = self.feature(feature::EVENT_DESCRIPTIONS);
        let attributes_size = fields.u64().unwrap_or(0) >> 32;
        let mut described = || {
            fields.take(attributes_size)?;
            let (ids, name) = (fields.u32()?, fields.sized_text()?);
            fields.words(ids.into()).map(|_| name)
        };
        let listed = self.meta("event_type_info").unwrap_or_default();
        let has_off_cpu =
            self.features.contains_key(&feature::OFF_CPU) || self.meta("trace_offcpu").as_deref() == Some("true");
        let describe = |((bytes, _), attributes): (&(Vec<u8>, _), PerfEventAttr)| {
            let word = |offset: usize| Fields(&bytes[offset..]).u64().unwrap_or(0);
            let (kind, config) = (word(0) as u32, word(8));
            let listed = || listed.lines().find_map(|line| line.strip_suffix(&format!(",{kind},{config}")));
            let name = described().or_else(|| listed().map(String::from)).unwrap_or_else(|| usual_name(kind, config));
            let (unit, meaning) = match (kind, config) {
                _ if has_off_cpu && name.starts_with("sched:sched_switch") => (Unit::Count, Meaning::Leaving),
                (SOFTWARE, 0 | 1) => (Unit::Nanoseconds, Meaning::Running),
                // The high half names one kind of core, on a machine with two.
                (HARDWARE, _) if config as u32 == 0 => (Unit::Count, Meaning::Running),
                _ => (Unit::Count, Meaning::Other),
            };
            let (frequency, period) = match attributes.sampling_policy {
                SamplingPolicy::Frequency(hertz) => (hertz, 0),
                SamplingPolicy::Period(events) => (0, events.get()),
                SamplingPolicy::NoSampling => (0, 0),
            };
            let perf_event = Some(PerfEvent { r#type: kind, config, frequency, period, ..PerfEvent::default() });
            Event {
                measure: Measure { meaning: meaning.into(), perf_event, ..Measure::new(name, unit) },
                clock_id: attributes.flags.contains(AttrFlags::USE_CLOCKID).then(|| word(92) as u32),
                read_format: word(32),
                attributes,
            }
        };
        self.events.iter().zip(parsed).map(describe).collect()
    }

    /// By path.
    pub fn build_ids(&self) -> HashMap<String, Vec<u8>> {
        const MISC_HAS_SIZE: u16 = 1 << 15;
        let mut fields = self.feature(Feature::BUILD_ID.0);
        let entry = || {
            let (_kind, misc, size) = (fields.u32()?, fields.u16()?, fields.u16()?);
            let mut entry = Fields(fields.take(size.checked_sub(8)?.into())?);
            let (_pid, id) = (entry.u32()?, entry.take(24)?);
            let size = if misc & MISC_HAS_SIZE == 0 { 20 } else { id[20].min(20) };
            Some((entry.text(), id[..size.into()].to_vec()))
        };
        std::iter::from_fn(entry).collect()
    }
}

/// For a file that does not name its events.
fn usual_name(kind: u32, config: u64) -> String {
    let names: &[&str] = match kind {
        HARDWARE => &["cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses"],
        SOFTWARE => &["cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations"],
        _ => &[],
    };
    names.get(config as usize).map_or_else(|| format!("{kind}:{config:#x}"), |&name| name.into())
}
