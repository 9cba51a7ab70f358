//! `hiprofiler:recorder`.

use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use wasmtime::Result;
use wasmtime::component::{HasSelf, Linker};

use super::State;
use super::types::Error;

wasmtime::component::bindgen!({
    path: ["../../wit/plugin", "../../wit/recorder"],
    world: "hiprofiler:recorder/recorder-probe",
    imports: { default: trappable },
    with: { "hiprofiler:plugin/types": super::types },
});

pub fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    hiprofiler::recorder::recorder::add_to_linker::<State, HasSelf<State>>(linker, |state| state)
}

impl hiprofiler::recorder::recorder::Host for State {
    fn request_snapshot(&mut self, reason: String) -> Result<Result<bool, Error>> {
        Ok(self.request(Request::RequestSnapshot(reason))?.map(|(reply, _)| reply == Some(Reply::Accepted(true))))
    }
}
