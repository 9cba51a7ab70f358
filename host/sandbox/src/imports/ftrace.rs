//! `hiprofiler:ftrace`.

use hiprofiler_seam::ftrace_request::{self, FindThreads, Nothing, Open, Request as Asked};
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{FtraceReply, FtraceRequest, ftrace_reply};
use wasmtime::component::{ComponentType, HasSelf, Linker, Lower, Resource};
use wasmtime::{Result, StoreContextMut};

use super::types::Error;
use super::{State, Unread, replace, replaced, unexpected_reply};
use hiprofiler::ftrace::ftrace::{
    self as wit, Clock, Constant, CpuStatistics, Layout, Options, PageSpan, Thread, Tracer,
};

wasmtime::component::bindgen!({
    path: ["../../wit/plugin", "../../wit/ftrace"],
    world: "hiprofiler:ftrace/ftrace-probe",
    imports: { default: trappable },
    with: { "hiprofiler:plugin/types": super::types },
});

type Answer<T> = Result<Result<T, Error>>;

/// The WIT's `batch`.
#[derive(ComponentType, Lower)]
#[component(record)]
struct Batch {
    bytes: Unread<u8>,
    pages: Vec<PageSpan>,
    #[component(name = "complete-until-ns")]
    complete_until_ns: u64,
    #[component(name = "lost-events")]
    lost_events: u64,
    #[component(name = "caught-up")]
    caught_up: bool,
    stopped: bool,
}

pub fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    wit::add_to_linker::<State, HasSelf<State>>(linker, |state| state)?;
    replace(linker, "hiprofiler:ftrace/ftrace@1.0.0", "[method]tracer.read", read)
}

fn read(mut store: StoreContextMut<State>, (tracer,): (Resource<Tracer>,)) -> Result<(Result<Batch, Error>,)> {
    match store.data_mut().request_list(wrap(tracer.rep(), Asked::Read(Nothing {})))? {
        Ok((Some(Reply::Ftrace(reply)), bytes)) => {
            let batch = reply.batch.unwrap_or_default();
            let ftrace_reply::Batch { pages, complete_until_ns, lost_events, caught_up, stopped } = batch;
            let pages = pages.into_iter().map(|page| PageSpan { cpu: page.cpu, length: page.length }).collect();
            Ok((Ok(Batch { bytes, pages, complete_until_ns, lost_events, caught_up, stopped }),))
        }
        Ok(_) => unexpected_reply(),
        Err(error) => Ok((Err(error),)),
    }
}

fn wrap(handle: u32, request: Asked) -> Request {
    Request::Ftrace(FtraceRequest { handle, request: Some(request) })
}

impl State {
    fn ask_ftrace<T>(&mut self, handle: u32, request: Asked, take: fn(FtraceReply) -> T) -> Answer<T> {
        match self.request(wrap(handle, request))? {
            Ok((Some(Reply::Ftrace(reply)), _)) => Ok(Ok(take(reply))),
            Ok(_) => unexpected_reply(),
            Err(error) => Ok(Err(error)),
        }
    }
}

impl wit::Host for State {
    fn list_events(&mut self) -> Answer<Vec<String>> {
        self.ask_ftrace(0, Asked::ListEvents(Nothing {}), |reply| reply.events)
    }
}

impl wit::HostTracer for State {
    fn open(&mut self, Options { buffer_kib, clock, period_ms }: Options) -> Answer<Resource<Tracer>> {
        let clock = match clock {
            Clock::Boot => ftrace_request::Clock::Boot,
            Clock::Monotonic => ftrace_request::Clock::Monotonic,
            Clock::Global => ftrace_request::Clock::Global,
            Clock::Local => ftrace_request::Clock::Local,
        };
        match self.request(wrap(0, Asked::Open(Open { buffer_kib, clock: clock.into(), period_ms })))? {
            Ok((Some(Reply::Handle(handle)), _)) => self.new_resource(handle).map(Ok),
            Ok(_) => unexpected_reply(),
            Err(error) => Ok(Err(error)),
        }
    }

    fn get_layout(&mut self, tracer: Resource<Tracer>) -> Answer<Layout> {
        let layout = |reply: FtraceReply| Layout { page_header: reply.text, buffer_kib: reply.buffer_kib };
        self.ask_ftrace(tracer.rep(), Asked::GetLayout(Nothing {}), layout)
    }

    fn enable(&mut self, tracer: Resource<Tracer>, event: String) -> Answer<String> {
        self.ask_ftrace(tracer.rep(), Asked::Enable(event), |reply| reply.text)
    }

    fn start(&mut self, tracer: Resource<Tracer>) -> Answer<()> {
        self.ask_ftrace(tracer.rep(), Asked::Start(Nothing {}), drop)
    }

    fn read(&mut self, _: Resource<Tracer>) -> Answer<wit::Batch> {
        replaced()
    }

    fn statistics(&mut self, tracer: Resource<Tracer>) -> Answer<Vec<CpuStatistics>> {
        self.ask_ftrace(tracer.rep(), Asked::Statistics(Nothing {}), |reply| {
            reply.statistics.into_iter().map(statistics).collect()
        })
    }

    fn living_threads(&mut self, tracer: Resource<Tracer>) -> Answer<Vec<Thread>> {
        self.ask_ftrace(tracer.rep(), Asked::LivingThreads(Nothing {}), threads)
    }

    fn find_threads(&mut self, tracer: Resource<Tracer>, tids: Vec<i32>) -> Answer<Vec<Thread>> {
        self.ask_ftrace(tracer.rep(), Asked::FindThreads(FindThreads { tids }), threads)
    }

    fn constants(&mut self, tracer: Resource<Tracer>) -> Answer<Vec<Constant>> {
        self.ask_ftrace(tracer.rep(), Asked::Constants(Nothing {}), |reply| {
            reply.constants.into_iter().map(|it| Constant { address: it.address, text: it.text }).collect()
        })
    }

    fn drop(&mut self, tracer: Resource<Tracer>) -> Result<()> {
        self.close_probe(tracer)
    }
}

fn threads(reply: FtraceReply) -> Vec<Thread> {
    reply.threads.into_iter().map(|it| Thread { tid: it.tid, tgid: it.tgid, name: it.name.into() }).collect()
}

fn statistics(of: ftrace_reply::CpuStatistics) -> CpuStatistics {
    let ftrace_reply::CpuStatistics { cpu, entries, overrun, commit_overrun, bytes, oldest_event_ns, now_ns, .. } = of;
    let (dropped_events, read_events) = (of.dropped_events, of.read_events);
    CpuStatistics { cpu, entries, overrun, commit_overrun, bytes, oldest_event_ns, now_ns, dropped_events, read_events }
}
