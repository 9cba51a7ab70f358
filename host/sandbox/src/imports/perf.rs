//! `hiprofiler:perf`.

use hiprofiler_seam::perf_reply::{self, entry::What, file::Kind as SeamFileKind};
use hiprofiler_seam::perf_request::{self, Names, Nothing, OpenCounters, OpenSampler, Request as Asked, target::Kind};
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{PerfReply, PerfRequest};
use wasmtime::Result;
use wasmtime::component::{HasSelf, Linker, Resource};

use super::types::Error;
use super::{State, unexpected_reply};
use hiprofiler::perf::perf::{self as wit, Counters, Happening, Sampler};

wasmtime::component::bindgen!({
    path: ["../../wit/plugin", "../../wit/perf"],
    world: "hiprofiler:perf/perf-probe",
    imports: { default: trappable },
    with: { "hiprofiler:plugin/types": super::types },
});

type Answer<T> = Result<Result<T, Error>>;

pub fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    wit::add_to_linker::<State, HasSelf<State>>(linker, |state| state)
}

impl State {
    fn ask_perf<T>(&mut self, handle: u32, request: Asked, take: fn(PerfReply) -> T) -> Answer<T> {
        match self.request(Request::Perf(PerfRequest { handle, request: Some(request) }))? {
            Ok((Some(Reply::Perf(reply)), _)) => Ok(Ok(take(reply))),
            Ok(_) => unexpected_reply(),
            Err(error) => Ok(Err(error)),
        }
    }

    fn open_perf<T: 'static>(&mut self, request: Asked) -> Answer<Resource<T>> {
        match self.request(Request::Perf(PerfRequest { handle: 0, request: Some(request) }))? {
            Ok((Some(Reply::Handle(handle)), _)) => self.new_resource(handle).map(Ok),
            Ok(_) => unexpected_reply(),
            Err(error) => Ok(Err(error)),
        }
    }
}

impl wit::Host for State {
    fn get_machine(&mut self) -> Answer<wit::Machine> {
        self.ask_perf(0, Asked::GetMachine(Nothing {}), |reply| {
            let perf_reply::Machine { hostname, cpu_description, cpus, online_cpus, memory_kib } =
                reply.machine.unwrap_or_default();
            wit::Machine { hostname, cpu_description, cpus, online_cpus, memory_kib }
        })
    }
}

impl wit::HostSampler for State {
    fn open(&mut self, options: wit::Options) -> Answer<Resource<Sampler>> {
        let call_graph = match options.call_graph {
            wit::CallGraph::None => perf_request::CallGraph::None,
            wit::CallGraph::FramePointers => perf_request::CallGraph::FramePointers,
            wit::CallGraph::Dwarf => perf_request::CallGraph::Dwarf,
        };
        self.open_perf(Asked::OpenSampler(OpenSampler {
            events: options.events,
            target: Some(target(options.target)),
            frequency: options.frequency,
            period: options.period,
            call_graph: call_graph.into(),
            stack_bytes: options.stack_bytes,
            kernel_frames: options.kernel_frames,
            off_cpu: options.off_cpu,
            raw: options.raw,
            inherit: options.inherit,
            cpus: options.cpus,
            buffer_pages: options.buffer_pages,
            exclude_profiler: options.exclude_profiler,
            symbol_folders: options.symbol_folders,
        }))
    }

    fn events(&mut self, sampler: Resource<Sampler>) -> Answer<Vec<wit::Event>> {
        self.ask_perf(sampler.rep(), Asked::Events(Nothing {}), |reply| {
            let event = |perf_reply::Event { name, kind, config, frequency, period, user, kernel, raw }| wit::Event {
                name,
                kind,
                config,
                frequency,
                period,
                user,
                kernel,
                raw,
            };
            reply.events.into_iter().map(event).collect()
        })
    }

    fn read(&mut self, sampler: Resource<Sampler>) -> Answer<Vec<wit::Entry>> {
        self.ask_perf(sampler.rep(), Asked::Read(Nothing {}), |reply| reply.entries.into_iter().map(entry).collect())
    }

    fn stop(&mut self, sampler: Resource<Sampler>) -> Answer<()> {
        self.ask_perf(sampler.rep(), Asked::Stop(Nothing {}), drop)
    }

    fn get_file(&mut self, sampler: Resource<Sampler>, file: u32) -> Answer<wit::File> {
        self.ask_perf(sampler.rep(), Asked::GetFile(file), |reply| {
            let file = reply.file.unwrap_or_default();
            let kind = match file.kind() {
                SeamFileKind::Unreadable => wit::FileKind::Unreadable,
                SeamFileKind::Elf => wit::FileKind::Elf,
                SeamFileKind::Kernel => wit::FileKind::Kernel,
                SeamFileKind::Jit => wit::FileKind::Jit,
            };
            let perf_reply::File { path, build_id, text_address, text_offset, .. } = file;
            wit::File { path, kind, build_id: build_id.into(), text_address, text_offset }
        })
    }

    fn names(
        &mut self,
        sampler: Resource<Sampler>,
        of: Vec<wit::Location>,
        with_lines: bool,
    ) -> Answer<Vec<wit::Name>> {
        let (files, offsets) = of.iter().map(|location| (location.file, location.offset)).unzip();
        let request = Asked::Names(Names { files, offsets, with_lines });
        self.ask_perf(sampler.rep(), request, |reply| reply.names.into_iter().map(name).collect())
    }

    fn drop(&mut self, sampler: Resource<Sampler>) -> Result<()> {
        self.close_probe(sampler)
    }
}

impl wit::HostCounters for State {
    fn open(&mut self, events: Vec<String>, of: wit::Target) -> Answer<Resource<Counters>> {
        self.open_perf(Asked::OpenCounters(OpenCounters { events, target: Some(target(of)) }))
    }

    fn read(&mut self, counters: Resource<Counters>) -> Answer<Vec<wit::Count>> {
        self.ask_perf(counters.rep(), Asked::ReadCounters(Nothing {}), |reply| {
            let count =
                |perf_reply::Count { event, value, coverage, fault }| wit::Count { event, value, coverage, fault };
            reply.counts.into_iter().map(count).collect()
        })
    }

    fn drop(&mut self, counters: Resource<Counters>) -> Result<()> {
        self.close_probe(counters)
    }
}

fn target(target: wit::Target) -> perf_request::Target {
    let (kind, ids, name) = match target {
        wit::Target::All => (Kind::All, Vec::new(), String::new()),
        wit::Target::Processes(pids) => (Kind::Processes, pids, String::new()),
        wit::Target::Threads(tids) => (Kind::Threads, tids, String::new()),
        wit::Target::Named(name) => (Kind::Named, Vec::new(), name),
        wit::Target::Launch(pid) => (Kind::Launch, vec![pid], String::new()),
    };
    perf_request::Target { kind: kind.into(), ids, name }
}

fn entry(perf_reply::Entry { time_ns, pid, tid, cpu, what }: perf_reply::Entry) -> wit::Entry {
    let what = match what {
        Some(What::Sampled(perf_reply::Sample { event, period, in_kernel, frames, truncated, raw })) => {
            let frame = |&[address, file, offset]: &[u64; 3]| wit::Frame {
                address,
                location: wit::Location { file: file as u32, offset },
            };
            let frames = frames.as_chunks().0.iter().map(frame).collect();
            Happening::Sampled(wit::Sample { event, period, in_kernel, frames, truncated, raw: raw.into() })
        }
        Some(What::Mapped(mapping)) => Happening::Mapped(wit::Mapping { start: mapping.start, end: mapping.end }),
        Some(What::Named(name)) => Happening::Named(name),
        Some(What::Executed(name)) => Happening::Executed(name),
        Some(What::Forked(parent)) => Happening::Forked(wit::Task { pid: parent.pid, tid: parent.tid }),
        Some(What::Exited(parent)) => Happening::Exited(wit::Task { pid: parent.pid, tid: parent.tid }),
        Some(What::SwitchedOut(preempted)) => Happening::SwitchedOut(preempted),
        Some(What::Lost(samples)) => Happening::Lost(samples),
        None => Happening::SwitchedIn,
    };
    wit::Entry { time_ns, pid, tid, cpu, what }
}

fn name(name: perf_reply::Name) -> wit::Name {
    let line = |perf_reply::Line { function, file, line }| wit::Line { function, file, line };
    wit::Name {
        symbol: name.symbol.map(|perf_reply::Symbol { name, offset, size }| wit::Symbol { name, offset, size }),
        lines: name.lines.into_iter().map(line).collect(),
    }
}
