//! What is measured. A series becomes one track for each CPU, process or thread that has it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

/// The values of `track.source` for what comes from the kernel's events and from markers, whichever plugin read them.
pub const KERNEL_SOURCES: [&str; 2] = ["ftrace", MARKER_SOURCE];
pub const MARKER_SOURCE: &str = "marker";
const MOST_SERIES: usize = 100_000;
const LONGEST_NAME: usize = 512;

/// The table that holds a series. The first three are SmartPerf's, and hold integers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the tables of the same names")]
pub enum Home {
    Measure,
    ProcessMeasure,
    SysMemMeasure,
    TrackMeasure,
    TrackSlice,
}

impl Home {
    /// All but that of slices.
    pub const COUNTERS: [Self; 4] = [Self::Measure, Self::ProcessMeasure, Self::SysMemMeasure, Self::TrackMeasure];

    /// Its name.
    pub fn table(self) -> &'static str {
        ["measure", "process_measure", "sys_mem_measure", "track_measure", "track_slice"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Series {
    pub home: Home,
    /// A plugin's name, `ftrace` or `marker`.
    pub source: String,
    pub name: String,
    pub unit: String,
    /// Its values are a running total, and its track shows the growth each second.
    pub is_cumulative: bool,
}

impl Series {
    pub fn new(home: Home, source: &str, name: &str, unit: &str) -> Self {
        let [source, name, unit] =
            [source, name, unit].map(|text| hiprofiler_text::truncated(text, LONGEST_NAME).into());
        Self { home, source, name, unit, is_cumulative: false }
    }
}

#[derive(Debug, Default)]
pub struct SeriesList {
    pub all: Vec<Rc<Series>>,
    numbers: FxHashMap<Rc<Series>, usize>,
    /// How many values had no room.
    pub refused: u64,
}

impl SeriesList {
    /// The number of a series, which is added if it is new and there is room.
    pub fn number(&mut self, series: Series) -> Option<usize> {
        if let Some(&number) = self.numbers.get(&series) {
            return Some(number);
        }
        if self.all.len() == MOST_SERIES {
            self.refused += 1;
            return None;
        }
        let series = Rc::new(series);
        self.numbers.insert(series.clone(), self.all.len());
        self.all.push(series);
        Some(self.all.len() - 1)
    }
}
