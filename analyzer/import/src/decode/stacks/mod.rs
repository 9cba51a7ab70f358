//! The stack model's way in. Every source of stacks, whatever its format, interns them in [`StackTables`], and gives
//! its samples to a [`Sampling`].

mod records;
mod sampling;
mod sources;
mod tables;

use hiprofiler_stack_format::{Frame, Line};
use hiprofiler_symbols::Name;
pub use records::Streams;
pub use sampling::{Sample, Sampling};
pub use sources::Sources;
pub use tables::StackTables;

/// The frame, with what a binary or a table of symbols says of its address.
pub fn named(frame: Frame, Name { address, symbol, lines }: Name) -> Frame {
    let lines = lines.into_iter().map(|it| Line { function: it.function, file: it.file, line: it.line }).collect();
    let frame = Frame { address, lines, ..frame };
    let Some(symbol) = symbol else { return frame };
    let function_offset = address.saturating_sub(symbol.address);
    Frame { function: symbol.name, function_offset, function_size: symbol.size, ..frame }
}
