//! The worker's main loop: one call from the daemon at a time.

use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use hiprofiler_confine::{confine, escapes};
use hiprofiler_seam::{Call, Channel, ChannelError, Done, FromWorker, MAX_RECORD_BYTES, MAX_TEXT_BYTES, Write};
use hiprofiler_text::truncated;
use wasmtime::{Result, Store, bail, ensure, format_err};

use crate::engine::{self, EPOCH_TICK_MS};
use crate::guest::{self, Guest, Wake};
use crate::imports::State;

/// The first argument by which any of our programs becomes a worker. It must then call [`worker_main`].
pub const WORKER_FLAG: &str = "--internal-worker";

/// Confines this process, and serves the daemon on the socket that is its standard input.
pub fn worker_main() -> ExitCode {
    let Some(data_bytes) = std::env::args().nth(2).and_then(|bytes| bytes.parse().ok()) else {
        eprintln!("{WORKER_FLAG} is for the daemon's own use");
        return ExitCode::FAILURE;
    };
    // SAFETY: descriptor 0 is open, and nothing else in a worker uses standard input.
    let mut channel = Channel::new(unsafe { UnixStream::from_raw_fd(0) });
    let _ = rustix::thread::set_name(c"hiprofiler-wasm");
    engine::engine();
    if let Err(error) = engine::start_epoch_timer().map_err(Into::into).and_then(|()| confine(data_bytes, &[])) {
        // Taken as the answer to the daemon's first call.
        let done = Done { failure: Some(format!("its worker cannot be confined: {error}")), ..Done::default() };
        let _ = channel.send(&<FromWorker>::Done(done), &[]);
        return ExitCode::FAILURE;
    }
    if matches!(serve(channel), ChannelError::Closed) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Answers calls until the channel fails, which is how a worker is told to end. This is only the first wall: it
/// neither confines the process nor starts the timer that limits a call.
pub fn serve(channel: Channel) -> ChannelError {
    let mut store = Store::new(engine::engine(), State::new(channel));
    store.limiter(|state| &mut state.limiter);
    // Lets a record that is a little too large get as far as our own check, which has the better message.
    store.set_hostcall_fuel(4 * MAX_RECORD_BYTES);
    let mut plugin = None;
    loop {
        if let Err(error) = serve_one(&mut store, &mut plugin) {
            return error;
        }
    }
}

fn serve_one(store: &mut Store<State>, plugin: &mut Option<Guest>) -> Result<(), ChannelError> {
    let (call, bulk) = store.data().receive()?;
    store.data_mut().last_error = None;
    let result = run(store, plugin, call, &bulk);
    let state = store.data_mut();
    let (done, bulk) = match result {
        Ok(bulk) => (Done::default(), bulk),
        Err(error) => (guest::explain(&error, state), Vec::new()),
    };
    let done = Done { peak_memory_bytes: state.limiter.memory_bytes as u64, ..done };
    state.channel.get_mut().send(&<FromWorker>::Done(done), &bulk)
}

/// Returns the bulk of the call's `Done`.
fn run(store: &mut Store<State>, plugin: &mut Option<Guest>, call: Call, bulk: &[u8]) -> Result<Vec<u8>> {
    if let Call::Load(limits) = call {
        store.data_mut().limits = limits;
        store.data_mut().limiter.max_memory_bytes = limits.memory_bytes as usize;
    }
    // One more, since the first tick may come at once.
    store.set_epoch_deadline(u64::from(store.data().limits.call_cpu_ms.div_ceil(EPOCH_TICK_MS)) + 1);

    let callbacks = match (call, &*plugin) {
        (Call::Attach | Call::Unwind | Call::Detach, Some(Guest::Unwinder(unwinder))) => {
            return unwinder.call(store, call, bulk).map(|()| Vec::new());
        }
        (Call::Attach, Some(_)) | (_, Some(Guest::Unwinder(_))) => {
            bail!("its manifest and its code disagree on whether it is an unwinder")
        }
        (_, Some(Guest::Plugin(plugin))) => Some(plugin.hiprofiler_plugin_callbacks()),
        (_, None) => None,
    };
    let answer = match (call, callbacks) {
        (Call::Compile, None) => return guest::compile(bulk),
        (Call::CheckConfinement, _) => {
            let escapes = escapes();
            ensure!(escapes.is_empty(), "a worker can {}", escapes.join(", "));
            Ok(())
        }
        (Call::Load(_), None) => {
            *plugin = Some(guest::instantiate(store, bulk)?);
            Ok(())
        }
        (Call::Start, Some(callbacks)) => callbacks.call_start(&mut *store, bulk)?,
        (Call::Report { woken_by_probe }, Some(callbacks)) => {
            let why = if woken_by_probe { Wake::Probe } else { Wake::Interval };
            match callbacks.call_report(&mut *store, why)? {
                Ok(record) if record.is_empty() => Ok(()),
                Ok(record) => Ok(store.data().write_record(Write::default(), &record)?),
                Err(message) => Err(message),
            }
        }
        (Call::Checkpoint, Some(callbacks)) => callbacks.call_checkpoint(&mut *store)?,
        (Call::Stop, Some(callbacks)) => callbacks.call_stop(&mut *store)?,
        (call, _) => bail!("the daemon's call {call:?} is out of order"),
    };
    answer.map(|()| Vec::new()).map_err(|message| format_err!("{}", truncated(&message, MAX_TEXT_BYTES)))
}
