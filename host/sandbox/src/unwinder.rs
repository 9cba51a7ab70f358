//! Calls an unwinder's exports.

use hiprofiler_seam::{Call, Write};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmtime::component::{ComponentExportIndex, ComponentNamedList, Instance, Lift, Lower};
use wasmtime::{Result, Store, format_err};

use crate::imports::State;
use crate::imports::unwinding::{Attached, Process, Sample, Unwound};

pub const INTERFACE: &str = "hiprofiler:unwinder/hooks@1.0.0";

pub struct Unwinder {
    pub instance: Instance,
    pub hooks: ComponentExportIndex,
}

impl Unwinder {
    pub fn call(&self, store: &mut Store<State>, call: Call, arguments: &[u8]) -> Result<()> {
        match call {
            Call::Attach => self.forward::<(Process,), (Attached,)>(store, "attach", arguments),
            Call::Unwind => self.forward::<(u32, Vec<Sample>), (Unwound,)>(store, "unwind", arguments),
            _ => self.forward::<(u32,), ()>(store, "detach", arguments),
        }
    }

    fn forward<P, R>(&self, store: &mut Store<State>, name: &str, arguments: &[u8]) -> Result<()>
    where
        P: ComponentNamedList + Lower + DeserializeOwned,
        R: ComponentNamedList + Lift + Serialize,
    {
        let index = self.instance.get_export_index(&mut *store, Some(&self.hooks), name);
        let index = index.ok_or_else(|| format_err!("it has no function {name}"))?;
        let function = self.instance.get_typed_func::<P, R>(&mut *store, &index)?;
        let returned = function.call(&mut *store, hiprofiler_channel::decode(arguments)?)?;
        store.data().write_record(Write::default(), &hiprofiler_channel::encode(&returned))
    }
}
