//! What the perf probe and the stacks helper know, cut down to what a plugin is told.

use hiprofiler_contract::perf;
use hiprofiler_perf_probe::Count;
use hiprofiler_stacks::{FileInfo, FileKind, Line, Name};

pub fn count(Count { event, value, coverage, fault }: Count) -> perf::Count {
    perf::Count { event, value, coverage, fault: fault.map(|fault| fault.message).unwrap_or_default() }
}

pub fn file(file: &FileInfo) -> perf::File {
    let kind = match file.kind {
        FileKind::Elf => perf::FileKind::Elf,
        FileKind::Kernel => perf::FileKind::Kernel,
        FileKind::Jit => perf::FileKind::Jit,
        FileKind::Unreadable => perf::FileKind::Unreadable,
    };
    let text = file.segments.iter().find(|segment| segment.is_executable);
    let (text_address, text_offset) = text.map_or((0, 0), |text| (text.address, text.offset));
    perf::File { path: file.path.clone(), kind, build_id: file.build_id.clone(), text_address, text_offset }
}

pub fn name(Name { address, symbol, lines }: Name) -> perf::Name {
    let symbol =
        symbol.map(|it| perf::Symbol { name: it.name, offset: address.saturating_sub(it.address), size: it.size });
    let lines = lines.into_iter().map(|Line { function, file, line }| perf::Line { function, file, line });
    perf::Name { symbol, lines: lines.collect() }
}
