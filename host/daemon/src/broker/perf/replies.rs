//! The perf probe's answers, as the seam's messages.

use hiprofiler_contract::perf::{self as seam, FileKind as Kind, Happening as What};
use hiprofiler_perf_probe::{Count, Entry, Frame, Happening, Machine, Options, Sample, Target};
use hiprofiler_stacks::{FileInfo, FileKind, Line, Name};

pub fn options(open: seam::Options) -> Options {
    Options {
        events: open.events,
        target: target(open.target),
        frequency: open.frequency,
        period: open.period,
        call_graph: open.call_graph,
        stack_bytes: open.stack_bytes,
        kernel_frames: open.kernel_frames,
        off_cpu: open.off_cpu,
        raw: open.raw,
        inherit: open.inherit,
        cpus: open.cpus,
        buffer_pages: open.buffer_pages,
        exclude_profiler: open.exclude_profiler,
        symbol_folders: open.symbol_folders,
    }
}

pub fn target(target: seam::Target) -> Target {
    match target {
        seam::Target::All => Target::All,
        seam::Target::Processes(pids) => Target::Processes(pids),
        seam::Target::Threads(tids) => Target::Threads(tids),
        seam::Target::Named(name) => Target::Named(name),
        seam::Target::Launch(pid) => Target::Launch(pid),
    }
}

pub fn machine(Machine { hostname, cpu_description, cpus, online_cpus, memory_kib }: Machine) -> seam::Machine {
    seam::Machine { hostname, cpu_description, cpus, online_cpus, memory_kib }
}

pub fn count(Count { event, value, coverage, fault }: Count) -> seam::Count {
    seam::Count { event, value, coverage, fault: fault.map(|fault| fault.message).unwrap_or_default() }
}

pub fn entry(Entry { time_ns, pid, tid, cpu, what }: Entry) -> seam::Entry {
    let what = match what {
        Happening::Sampled(Sample { event, period, in_kernel, frames, truncated, raw }) => {
            let frame = |Frame { address, location }| seam::Frame {
                address,
                location: seam::Location { file: location.file.0, offset: location.offset },
            };
            let frames = frames.into_iter().map(frame).collect();
            What::Sampled(seam::Sample { event, period, in_kernel, frames, truncated, raw })
        }
        Happening::Mapped { start, end } => What::Mapped(seam::Mapping { start, end }),
        Happening::Named(name) => What::Named(name),
        Happening::Executed(name) => What::Executed(name),
        Happening::Forked { pid, tid } => What::Forked(seam::Task { pid, tid }),
        Happening::Exited { pid, tid } => What::Exited(seam::Task { pid, tid }),
        Happening::SwitchedIn => What::SwitchedIn,
        Happening::SwitchedOut { preempted } => What::SwitchedOut(preempted),
        Happening::Lost(samples) => What::Lost(samples),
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
    seam::File { path: file.path.clone(), kind, build_id: file.build_id.clone(), text_address, text_offset }
}

pub fn name(Name { address, symbol, lines }: Name) -> seam::Name {
    let symbol =
        symbol.map(|it| seam::Symbol { name: it.name, offset: address.saturating_sub(it.address), size: it.size });
    let lines = lines.into_iter().map(|Line { function, file, line }| seam::Line { function, file, line });
    seam::Name { symbol, lines: lines.collect() }
}
