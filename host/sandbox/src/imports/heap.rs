//! `hiprofiler:heap`.

use hiprofiler_seam::heap_request::{BuildId, Open, Request as Asked};
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{HeapReply, HeapRequest, heap_reply};
use wasmtime::component::{ComponentType, HasSelf, Linker, Lower, Resource};
use wasmtime::{Result, StoreContextMut};

use super::types::Error;
use super::{State, Unread, replace, replaced, unexpected_reply};
use hiprofiler::heap::heap::{self as wit, Event, Frame, Options, Reader, Statistics, Thread};

wasmtime::component::bindgen!({
    path: ["../../wit/plugin", "../../wit/heap"],
    world: "hiprofiler:heap/heap-probe",
    imports: { default: trappable },
    with: { "hiprofiler:plugin/types": super::types },
});

/// The WIT's `batch`.
#[derive(ComponentType, Lower)]
#[component(record)]
struct Batch {
    frames: Vec<Frame>,
    stacks: Vec<Vec<u32>>,
    threads: Vec<Thread>,
    events: Unread<Event>,
    statistics: Vec<Statistics>,
}

const _: () = assert!(Event::SIZE32 == 40, "the seam's size of an event");

impl Batch {
    fn new(reply: HeapReply, events: Unread<Event>) -> Self {
        let frame = |heap_reply::Frame { address, file, file_address, function, function_offset }| Frame {
            address,
            file,
            file_address,
            function,
            function_offset,
        };
        Self {
            frames: reply.frames.into_iter().map(frame).collect(),
            stacks: reply.stacks.into_iter().map(|stack| stack.frames).collect(),
            threads: reply.threads.into_iter().map(|it| Thread { pid: it.pid, tid: it.tid, name: it.name }).collect(),
            events,
            statistics: reply.statistics.into_iter().map(|it| Statistics { pid: it.pid, text: it.text }).collect(),
        }
    }
}

pub fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    wit::add_to_linker::<State, HasSelf<State>>(linker, |state| state)?;
    let read = |mut store: StoreContextMut<State>, (reader,): (Resource<Reader>,)| match store
        .data_mut()
        .request_list(wrap(Asked::Read(reader.rep())))?
    {
        Ok((Some(Reply::Heap(reply)), events)) => Ok((Ok(Batch::new(reply, events)),)),
        Ok(_) => unexpected_reply(),
        Err(error) => Ok((Err(error),)),
    };
    replace(linker, "hiprofiler:heap/heap@1.0.0", "[method]reader.read", read)
}

fn wrap(request: Asked) -> Request {
    Request::Heap(HeapRequest { request: Some(request) })
}

impl State {
    fn open_heap(&mut self, options: Options, children: bool) -> Result<Result<Resource<Reader>, Error>> {
        match self.request(wrap(Asked::Open(hiprofiler_seam::convert_heap_options!(options, children => Open))))? {
            Ok((Some(Reply::Handle(handle)), _)) => self.new_resource(handle).map(Ok),
            Ok(_) => unexpected_reply(),
            Err(error) => Ok(Err(error)),
        }
    }
}

impl wit::Host for State {}

impl wit::HostReader for State {
    fn open(&mut self, options: Options) -> Result<Result<Resource<Reader>, Error>> {
        self.open_heap(options, false)
    }

    fn open_with_children(&mut self, options: Options) -> Result<Result<Resource<Reader>, Error>> {
        self.open_heap(options, true)
    }

    fn read(&mut self, _: Resource<Reader>) -> Result<Result<wit::Batch, Error>> {
        replaced()
    }

    fn build_id(&mut self, reader: Resource<Reader>, frame: u32) -> Result<Vec<u8>> {
        let answer = self.request(wrap(Asked::BuildId(BuildId { reader: reader.rep(), frame })))?;
        answer.map_or_else(|_| unexpected_reply(), |(_, bulk)| Ok(bulk))
    }

    fn drop(&mut self, reader: Resource<Reader>) -> Result<()> {
        self.close_probe(reader)
    }
}
