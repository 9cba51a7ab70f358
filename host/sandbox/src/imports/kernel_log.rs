//! `hiprofiler:kernel-log`.

use hiprofiler_seam::kernel_log_request::{self, Open};
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{KernelLogRequest, kernel_log_reply};
use wasmtime::Result;
use wasmtime::component::{HasSelf, Linker, Resource};

use super::types::Error;
use super::{State, unexpected_reply};
use hiprofiler::kernel_log::kernel_log::{self, Line, Reader};

wasmtime::component::bindgen!({
    path: ["../../wit/plugin", "../../wit/kernel-log"],
    world: "hiprofiler:kernel-log/kernel-log-probe",
    imports: { default: trappable },
    with: { "hiprofiler:plugin/types": super::types },
});

pub fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    kernel_log::add_to_linker::<State, HasSelf<State>>(linker, |state| state)
}

fn wrap(request: kernel_log_request::Request) -> Request {
    Request::KernelLog(KernelLogRequest { request: Some(request) })
}

impl kernel_log::Host for State {}

impl kernel_log::HostReader for State {
    fn open(&mut self) -> Result<Result<Resource<Reader>, Error>> {
        match self.request(wrap(kernel_log_request::Request::Open(Open {})))? {
            Ok((Some(Reply::Handle(handle)), _)) => self.new_resource(handle).map(Ok),
            Err(error) => Ok(Err(error)),
            Ok(_) => unexpected_reply(),
        }
    }

    fn read(&mut self, reader: Resource<Reader>) -> Result<Result<Vec<Line>, Error>> {
        match self.request(wrap(kernel_log_request::Request::Read(reader.rep())))? {
            Ok((Some(Reply::KernelLog(reply)), _)) => Ok(Ok(reply.lines.into_iter().map(Line::from).collect())),
            Err(error) => Ok(Err(error)),
            Ok(_) => unexpected_reply(),
        }
    }

    fn drop(&mut self, reader: Resource<Reader>) -> Result<()> {
        self.close_probe(reader)
    }
}

impl From<kernel_log_reply::Line> for Line {
    fn from(line: kernel_log_reply::Line) -> Self {
        let kernel_log_reply::Line { time_ns, level, facility, thread, subsystem, text, lost_before } = line;
        Self { time_ns, level: level as u8, facility: facility as u8, thread, subsystem, text, lost_before }
    }
}
