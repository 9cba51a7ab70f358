//! `hiprofiler:heap`.

use hiprofiler_seam::heap_request::{Open, Request as Asked};
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{HeapReply, HeapRequest, heap_reply};
use wasmtime::Result;
use wasmtime::component::{HasSelf, Linker, Resource};

use super::types::Error;
use super::{State, unexpected_reply};
use hiprofiler::heap::heap::{self as wit, Batch, Event, EventKind, Frame, Options, Reader, Statistics, Thread};

wasmtime::component::bindgen!({
    path: ["../../wit/plugin", "../../wit/heap"],
    world: "hiprofiler:heap/heap-probe",
    imports: { default: trappable },
    with: { "hiprofiler:plugin/types": super::types },
});

pub fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    wit::add_to_linker::<State, HasSelf<State>>(linker, |state| state)
}

fn wrap(request: Asked) -> Request {
    Request::Heap(HeapRequest { request: Some(request) })
}

impl wit::Host for State {}

impl wit::HostReader for State {
    fn open(&mut self, options: Options) -> Result<Result<Resource<Reader>, Error>> {
        match self.request(wrap(Asked::Open(hiprofiler_seam::convert_heap_options!(options => Open))))? {
            Ok((Some(Reply::Handle(handle)), _)) => self.new_resource(handle).map(Ok),
            Ok(_) => unexpected_reply(),
            Err(error) => Ok(Err(error)),
        }
    }

    fn read(&mut self, reader: Resource<Reader>) -> Result<Result<Batch, Error>> {
        match self.request(wrap(Asked::Read(reader.rep())))? {
            Ok((Some(Reply::Heap(reply)), bulk)) => {
                batch(reply, &bulk).map_or_else(unexpected_reply, |batch| Ok(Ok(batch)))
            }
            Ok(_) => unexpected_reply(),
            Err(error) => Ok(Err(error)),
        }
    }

    fn drop(&mut self, reader: Resource<Reader>) -> Result<()> {
        self.close_probe(reader)
    }
}

fn batch(reply: HeapReply, bulk: &[u8]) -> Option<Batch> {
    let frame = |heap_reply::Frame { address, file, file_address, function, function_offset }| Frame {
        address,
        file,
        file_address,
        function,
        function_offset,
    };
    Some(Batch {
        frames: reply.frames.into_iter().map(frame).collect(),
        stacks: reply.stacks.into_iter().map(|stack| stack.frames).collect(),
        threads: reply.threads.into_iter().map(|it| Thread { pid: it.pid, tid: it.tid, name: it.name }).collect(),
        events: bulk.as_chunks().0.as_chunks().0.iter().map(event).collect::<Option<_>>()?,
        statistics: reply.statistics.into_iter().map(|it| Statistics { pid: it.pid, text: it.text }).collect(),
    })
}

fn event(words: &[[u8; 8]; 5]) -> Option<Event> {
    use EventKind::{Allocate, Begin, End, Map, Release, Resident, Unmap};
    let word = |index: usize| u64::from_le_bytes(words[index]);
    Some(Event {
        kind: *[Allocate, Release, Map, Unmap, Begin, End, Resident].get(word(0) as u32 as usize)?,
        pid: (word(0) >> 32) as u32,
        tid: word(1) as u32,
        stack: (word(1) >> 32) as u32,
        time_ns: word(2),
        address: word(3),
        size: word(4),
    })
}
