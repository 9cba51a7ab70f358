//! The perf probe's answers, as the seam's messages.

use hiprofiler_perf_probe::{Count, Entry, Event, Happening, Machine, Sample};
use hiprofiler_seam::perf_reply::{self as seam, entry::What, file::Kind};
use hiprofiler_stacks::{FileInfo, FileKind, Line, Name};

pub fn machine(Machine { hostname, cpu_description, cpus, online_cpus, memory_kib }: Machine) -> seam::Machine {
    seam::Machine { hostname, cpu_description, cpus, online_cpus, memory_kib }
}

pub fn event(Event { name, kind, config, frequency, period, user, kernel, raw }: Event) -> seam::Event {
    seam::Event { name, kind, config, frequency, period, user, kernel, raw }
}

pub fn count(Count { event, value, coverage, fault }: Count) -> seam::Count {
    seam::Count { event, value, coverage, fault: fault.map(|fault| fault.message).unwrap_or_default() }
}

pub fn entry(Entry { time_ns, pid, tid, cpu, what }: Entry) -> seam::Entry {
    let what = match what {
        Happening::Sampled(Sample { event, period, in_kernel, frames, truncated, raw }) => {
            let frames = frames.iter().flat_map(|it| [it.address, it.location.file.0.into(), it.location.offset]);
            let (frames, raw) = (frames.collect(), raw.into());
            Some(What::Sampled(seam::Sample { event, period, in_kernel, frames, truncated, raw }))
        }
        Happening::Mapped { start, end } => Some(What::Mapped(seam::Mapping { start, end })),
        Happening::Named(name) => Some(What::Named(name)),
        Happening::Executed(name) => Some(What::Executed(name)),
        Happening::Forked { pid, tid } => Some(What::Forked(seam::Task { pid, tid })),
        Happening::Exited { pid, tid } => Some(What::Exited(seam::Task { pid, tid })),
        Happening::SwitchedIn => None,
        Happening::SwitchedOut { preempted } => Some(What::SwitchedOut(preempted)),
        Happening::Lost(samples) => Some(What::Lost(samples)),
    };
    seam::Entry { time_ns, pid, tid, cpu, what }
}

pub fn file(file: &FileInfo) -> seam::File {
    let kind = match file.kind {
        FileKind::Elf => Kind::Elf,
        FileKind::Kernel => Kind::Kernel,
        FileKind::Jit => Kind::Jit,
        FileKind::Unreadable => Kind::Unreadable,
    };
    let text = file.segments.iter().find(|segment| segment.is_executable);
    let (text_address, text_offset) = text.map_or((0, 0), |text| (text.address, text.offset));
    let (path, build_id) = (file.path.clone(), file.build_id.clone().into());
    seam::File { path, kind: kind.into(), build_id, text_address, text_offset }
}

pub fn name(Name { address, symbol, lines }: Name) -> seam::Name {
    let symbol =
        symbol.map(|it| seam::Symbol { name: it.name, offset: address.saturating_sub(it.address), size: it.size });
    let lines = lines.into_iter().map(|Line { function, file, line }| seam::Line { function, file, line });
    seam::Name { symbol, lines: lines.collect() }
}
