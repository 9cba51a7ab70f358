//! `hiprofiler:plugin/outputs`. Records go one way, with no reply to wait for.

use hiprofiler_seam::from_worker::Message;
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{MAX_RECORD_BYTES, Write};
use wasmtime::component::{Linker, Resource, WasmList};
use wasmtime::{Result, StoreContextMut, ensure};

use super::core_bindings::hiprofiler::plugin::outputs::{Host, HostOutput, Output};
use super::{State, replace, unexpected_reply};

impl State {
    pub fn write_record(&self, write: Write, record: &[u8]) -> Result<()> {
        let size = record.len();
        ensure!(size <= MAX_RECORD_BYTES, "it wrote a record of {size} bytes, over the limit of {MAX_RECORD_BYTES}");
        Ok(self.queue(Message::Write(write), record)?)
    }
}

/// Replaces the generated `write`, which would first copy each record out of the plugin's memory.
pub fn write_without_copying(linker: &mut Linker<State>) -> Result<()> {
    let write = |store: StoreContextMut<State>, (output, message): (Resource<Output>, WasmList<u8>)| {
        store.data().write_record(Write { stream: output.rep(), preamble: false }, message.as_le_slice(&store))
    };
    replace(linker, "hiprofiler:plugin/outputs@1.0.0", "[method]output.write", write)
}

impl Host for State {}

impl HostOutput for State {
    fn new(&mut self, name: String) -> Result<Resource<Output>> {
        let Ok((Some(Reply::Handle(stream)), _)) = self.request(Request::OpenOutput(name))? else {
            return unexpected_reply();
        };
        self.new_resource(stream)
    }

    fn write(&mut self, output: Resource<Output>, message: Vec<u8>) -> Result<()> {
        self.write_record(Write { stream: output.rep(), preamble: false }, &message)
    }

    fn write_preamble(&mut self, output: Resource<Output>, message: Vec<u8>) -> Result<()> {
        self.write_record(Write { stream: output.rep(), preamble: true }, &message)
    }

    fn flush(&mut self, _output: Resource<Output>) -> Result<()> {
        Ok(self.channel.lock().flush()?)
    }

    fn drop(&mut self, _output: Resource<Output>) -> Result<()> {
        self.open_handles -= 1;
        Ok(())
    }
}
