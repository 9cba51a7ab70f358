//! Compiles and instantiates a plugin, and puts its traps into words.

use hiprofiler_seam::{Done, MAX_TEXT_BYTES};
use hiprofiler_text::truncated;
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Error, FrameInfo, Result, Store, Trap, WasmBacktrace, bail, format_err};

use crate::engine::engine;
use crate::imports::{self, State};
use crate::unwinder::{self, Unwinder};
pub use bindings::exports::hiprofiler::plugin::callbacks::Wake;
use bindings::{Plugin, PluginPre};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit/plugin",
        inline: "package hiprofiler:worker; world plugin { export hiprofiler:plugin/callbacks@1.0.0; }",
    });
}

const MAX_FRAME_NAME_BYTES: usize = 256;

pub enum Guest {
    Plugin(Plugin),
    Unwinder(Unwinder),
}

enum Linked {
    Plugin(PluginPre<State>),
    Unwinder(InstancePre<State>, wasmtime::component::ComponentExportIndex),
}

/// Makes machine code from a plugin's file, and checks that it could be linked. No guest code runs.
pub fn compile(file: &[u8]) -> Result<Vec<u8>> {
    let component = Component::from_binary(engine(), file)
        .map_err(|error| format_err!("it is not a valid component: {error:#}"))?;
    link(&component)?;
    component.serialize()
}

/// Runs the guest's initialisation.
pub fn instantiate(store: &mut Store<State>, machine_code: &[u8]) -> Result<Guest> {
    // SAFETY: the daemon sends only what `compile` made, from a folder that nobody else can write.
    let component = unsafe { Component::deserialize(engine(), machine_code) }?;
    Ok(match link(&component)? {
        Linked::Plugin(plugin) => Guest::Plugin(plugin.instantiate(store)?),
        Linked::Unwinder(linked, hooks) => Guest::Unwinder(Unwinder { instance: linked.instantiate(store)?, hooks }),
    })
}

fn link(component: &Component) -> Result<Linked> {
    let shape = component.component_type();
    if let Some((name, _)) = shape.imports(engine()).find(|(name, _)| !name.starts_with("hiprofiler:")) {
        bail!(
            "it imports {name}, but a plugin has no WASI, files, clock or standard output: it may import only \
             hiprofiler's interfaces. Build Rust for wasm32-unknown-unknown, and in C leave out stdio"
        );
    }
    let mut linker = Linker::new(engine());
    imports::link(&mut linker)?;
    let by_kind = |linked: InstancePre<State>| match (
        PluginPre::new(linked.clone()),
        component.get_export_index(None, unwinder::INTERFACE),
    ) {
        (Err(_), Some(hooks)) => Ok(Linked::Unwinder(linked, hooks)),
        (plugin, _) => plugin.map(Linked::Plugin),
    };
    linker.instantiate_pre(component).and_then(by_kind).map_err(|error| {
        format_err!(
            "its interfaces are not those of hiprofiler {}: {error:#}. If it was built for a later release, upgrade \
             hiprofiler",
            env!("CARGO_PKG_VERSION")
        )
    })
}

/// The account of a call that trapped or could not be made.
pub fn explain(error: &Error, state: &State) -> Done {
    let failure = match (error.downcast_ref::<Trap>(), &state.last_error) {
        (Some(Trap::Interrupt), _) => {
            format!("it used more than its limit of {} ms of CPU time in one call", state.limits.call_cpu_ms)
        }
        (Some(Trap::StackOverflow), _) => "it exhausted its stack".into(),
        // A panic or a failed assertion logs its text, and then executes `unreachable`.
        (Some(Trap::UnreachableCodeReached), Some(logged)) => logged.clone(),
        _ => error.root_cause().to_string(),
    };
    let frames = error.downcast_ref::<WasmBacktrace>().map(WasmBacktrace::frames).unwrap_or_default();
    let name = |frame: &FrameInfo| match frame.func_name() {
        // The alternate form leaves out Rust's hashes.
        Some(name) => format!("{:#}", rustc_demangle::demangle(truncated(name, MAX_TEXT_BYTES))),
        None => format!("<wasm function {}>", frame.func_index()),
    };
    Done {
        failure: Some(truncated(&failure, MAX_TEXT_BYTES).to_owned()),
        backtrace: frames.iter().map(|frame| truncated(&name(frame), MAX_FRAME_NAME_BYTES).to_owned()).collect(),
        ..Done::default()
    }
}
