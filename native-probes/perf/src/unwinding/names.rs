//! Gives runtime frames, and the reasons for cut stacks, a location by which a plugin asks for their names.

use std::collections::HashMap;
use std::sync::Arc;

use hiprofiler_contract::perf;
use hiprofiler_contract::unwinding::Frame;
use hiprofiler_stacks::{FileId, Line, Location, Name, Symbol};
use hiprofiler_text::truncated;
use rustc_hash::FxHashMap;

const MOST_TEXT_BYTES: usize = 1024;
const GENERATION_BYTES: usize = 8 << 20;

/// Numbers are never reused. Only the last two generations are kept, since programs can make up code without end.
#[derive(Default)]
pub struct Names {
    numbers: HashMap<Arc<Line>, u64>,
    generations: [FxHashMap<u64, Arc<Line>>; 2],
    bytes: usize,
    count: u64,
}

impl Names {
    pub const RUNTIME: FileId = FileId(u32::MAX - 1);
    pub const REASONS: FileId = FileId(u32::MAX);

    pub fn of_frame(&mut self, frame: &Frame) -> perf::Frame {
        let [function, file] = [&frame.function, &frame.file].map(|text| truncated(text, MOST_TEXT_BYTES).into());
        Self::frame(Self::RUNTIME, self.number(Line { function, file, line: frame.line }))
    }

    pub fn of_reason(&mut self, words: impl AsRef<str>) -> u64 {
        self.number(Line { function: truncated(words.as_ref(), MOST_TEXT_BYTES).into(), ..Line::default() })
    }

    pub fn frame(file: FileId, offset: u64) -> perf::Frame {
        perf::Frame { address: offset, location: perf::Location { file: file.0, offset } }
    }

    /// `None` for any other file.
    pub fn get(&self, Location { file, offset }: Location) -> Option<Name> {
        let line = self.generations.iter().find_map(|it| it.get(&offset)).filter(|_| file >= Self::RUNTIME)?;
        let symbol = Symbol { name: line.function.clone(), address: offset, size: 1 };
        Some(Name { address: offset, symbol: Some(symbol), lines: vec![Line::clone(line)] })
    }

    fn number(&mut self, line: Line) -> u64 {
        if let Some(&number) = self.numbers.get(&line) {
            return number;
        }
        if self.bytes > GENERATION_BYTES {
            self.generations = [FxHashMap::default(), std::mem::take(&mut self.generations[0])];
            (self.numbers, self.bytes) = Default::default();
        }
        self.bytes += 2 * size_of::<Line>() + line.function.len() + line.file.len();
        self.count += 1;
        let line = Arc::new(line);
        self.generations[0].insert(self.count, line.clone());
        *self.numbers.entry(line).or_insert(self.count)
    }
}
