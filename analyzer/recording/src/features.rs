//! What a file's feature sections say of its machine, its events and its binaries.

use hiprofiler_perf_data::feature;
use rustc_hash::FxHashMap;

use crate::bytes::Fields;
use crate::file::PerfFile;

const BUILD_IDS: u32 = 2;
const SIMPLEPERF_META: u32 = 129;
const HIPERF_WORKLOAD: u32 = 193;
pub const HIPERF_SHARED_STACKS: u32 = 197;

impl<'a> PerfFile<'a> {
    /// Empty if it is absent.
    pub fn feature(&self, number: u32) -> Fields<'a> {
        Fields(self.features.get(&number).copied().unwrap_or_default())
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

    /// hiperf has one string where the others have a count and a list. The count is the smaller number.
    fn command_line(&self) -> Option<String> {
        let mut fields = self.feature(feature::COMMAND_LINE);
        if fields.u32()? as usize == fields.0.len() {
            return Some(fields.text());
        }
        Some(std::iter::from_fn(|| fields.sized_text()).collect::<Vec<_>>().join(" "))
    }

    fn meta(&self, wanted: &str) -> Option<String> {
        let mut fields = self.feature(SIMPLEPERF_META);
        let mut pairs = std::iter::from_fn(|| (!fields.0.is_empty()).then(|| (fields.text(), fields.text())));
        pairs.find(|(key, _)| key == wanted).map(|(_, value)| value)
    }

    /// One for each event.
    pub fn event_names(&self) -> Vec<String> {
        let mut fields = self.feature(feature::EVENT_DESCRIPTIONS);
        let attributes_size = fields.u64().unwrap_or(0) >> 32;
        let mut described = || {
            fields.take(attributes_size)?;
            let (ids, name) = (fields.u32()?, fields.sized_text()?);
            fields.words(ids.into()).map(|_| name)
        };
        let listed = self.meta("event_type_info").unwrap_or_default();
        let name = |event: &crate::event::Attributes| {
            let numbers = format!(",{},{}", event.kind, event.config);
            let listed = || listed.lines().find_map(|line| line.strip_suffix(&numbers)).map(String::from);
            described().or_else(listed).unwrap_or_else(|| event.usual_name())
        };
        self.events.iter().map(name).collect()
    }

    /// Whether samples of `sched_switch` were taken for the time off the CPU.
    pub fn has_off_cpu(&self) -> bool {
        self.features.contains_key(&feature::OFF_CPU) || self.meta("trace_offcpu").as_deref() == Some("true")
    }

    /// By path.
    pub fn build_ids(&self) -> FxHashMap<String, Vec<u8>> {
        const MISC_HAS_SIZE: u16 = 1 << 15;
        let mut fields = self.feature(BUILD_IDS);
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
