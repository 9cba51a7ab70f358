//! The functions that return nothing. They go one way, with no reply to wait for, and many share a system call.

use hiprofiler_seam::{FromWorker, Log, Loss, MAX_RECORD_BYTES, MAX_TEXT_BYTES, Write};
use hiprofiler_text::truncated;
use wasmtime::component::{Resource, WasmList};
use wasmtime::{Result, StoreContextMut, ensure};

use super::State;
use super::generated::host::Level;
use super::generated::outputs::Output;

type Store<'a> = StoreContextMut<'a, State>;

impl State {
    pub fn write_record(&self, write: Write, record: &[u8]) -> Result<()> {
        let size = record.len();
        ensure!(size <= MAX_RECORD_BYTES, "it wrote a record of {size} bytes, over the limit of {MAX_RECORD_BYTES}");
        self.queue(FromWorker::Write(write), record)
    }

    fn queue(&self, notice: FromWorker, bulk: &[u8]) -> Result<()> {
        Ok(self.channel.borrow_mut().queue(&notice, bulk)?)
    }
}

pub fn log(mut store: Store, (level, text): (Level, String)) -> Result<()> {
    let text = shortened(&text);
    if let Level::Error = level {
        store.data_mut().last_error = Some(text.clone());
    }
    // The receipt's levels count from one.
    store.data().queue(FromWorker::Log(Log { level: level as i32 + 1, text }), &[])
}

pub fn count_loss(store: Store, (cause, unit, count): (String, String, u64)) -> Result<()> {
    store.data().queue(FromWorker::Loss(Loss { cause: shortened(&cause), unit: shortened(&unit), count }), &[])
}

/// The record is sent from the plugin's own memory.
pub fn output_write(store: Store, (output, record): (Resource<Output>, WasmList<u8>)) -> Result<()> {
    store.data().write_record(Write { stream: output.rep(), preamble: false }, record.as_le_slice(&store))
}

pub fn output_write_preamble(store: Store, (output, record): (Resource<Output>, WasmList<u8>)) -> Result<()> {
    store.data().write_record(Write { stream: output.rep(), preamble: true }, record.as_le_slice(&store))
}

pub fn output_flush(store: Store, _: (Resource<Output>,)) -> Result<()> {
    Ok(store.data().channel.borrow_mut().flush()?)
}

fn shortened(text: &str) -> String {
    truncated(text, MAX_TEXT_BYTES).to_owned()
}
