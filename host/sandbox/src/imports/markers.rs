//! `hiprofiler:markers`.

use hiprofiler_seam::markers_request::{self, Open, open};
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{MarkersRequest, markers_reply};
use wasmtime::Result;
use wasmtime::component::{HasSelf, Linker, Resource};

use super::types::Error;
use super::{State, unexpected_reply};
use hiprofiler::markers::markers::{Clock, Host, HostReader, Marker, Options, Reader};

wasmtime::component::bindgen!({
    path: ["../../wit/plugin", "../../wit/markers"],
    world: "hiprofiler:markers/markers-probe",
    imports: { default: trappable },
    with: { "hiprofiler:plugin/types": super::types },
});

pub fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    hiprofiler::markers::markers::add_to_linker::<State, HasSelf<State>>(linker, |state| state)
}

fn wrap(request: markers_request::Request) -> Request {
    Request::Markers(MarkersRequest { request: Some(request) })
}

impl Host for State {}

impl HostReader for State {
    fn open(&mut self, Options { tags, apps, clock }: Options) -> Result<Result<Resource<Reader>, Error>> {
        let clock = match clock {
            Clock::Boot => open::Clock::Boot,
            Clock::Monotonic => open::Clock::Monotonic,
            Clock::Global => open::Clock::Global,
            Clock::Local => open::Clock::Local,
        };
        match self.request(wrap(markers_request::Request::Open(Open { tags, apps, clock: clock.into() })))? {
            Ok((Some(Reply::Handle(handle)), _)) => self.new_resource(handle).map(Ok),
            Err(error) => Ok(Err(error)),
            Ok(_) => unexpected_reply(),
        }
    }

    fn read(&mut self, reader: Resource<Reader>) -> Result<Result<Vec<Marker>, Error>> {
        match self.request(wrap(markers_request::Request::Read(reader.rep())))? {
            Ok((Some(Reply::Markers(reply)), _)) => Ok(Ok(reply.markers.into_iter().map(Marker::from).collect())),
            Err(error) => Ok(Err(error)),
            Ok(_) => unexpected_reply(),
        }
    }

    fn drop(&mut self, reader: Resource<Reader>) -> Result<()> {
        self.close_probe(reader)
    }
}

impl From<markers_reply::Marker> for Marker {
    fn from(markers_reply::Marker { time_ns, cpu, tid, tgid, comm, tags, text }: markers_reply::Marker) -> Self {
        Self { time_ns, cpu, tid, tgid, comm, tags, text }
    }
}
