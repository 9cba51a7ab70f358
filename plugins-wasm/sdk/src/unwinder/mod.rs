//! Write an unwinder: implement [`Unwinder`], and name it in [`export_unwinder!`](crate::export_unwinder).
//!
//! A sample is read some milliseconds after it was taken. So take frames only from the [`Sample`], which is of that
//! moment, and from [`Memory`] only what seldom changes, such as names. Keep those in a [`Cache`].

#[doc(hidden)]
#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit/plugin", "../../wit/unwinder"],
        world: "hiprofiler:unwinder/unwinder",
        with: { "hiprofiler:plugin/types@1.0.0": crate::bindings::hiprofiler::plugin::types },
        pub_export_macro: true,
        default_bindings_module: "::hiprofiler_sdk::unwinder::bindings",
    });
}
#[doc(hidden)]
pub mod export;
mod memory;

use std::collections::HashMap;
use std::rc::Rc;

pub use bindings::hiprofiler::unwinder::unwinding::{
    Caller, Code, Ending, Link, Mark, NativeFrame, Piece, Process, Sample, Symbol, Watch,
};
use bindings::hiprofiler::unwinder::unwinding::{Frame, Step};
pub use memory::{Cache, Memory, number};

/// One value of it lives as long as a process of its runtime.
pub trait Unwinder: Sized + 'static {
    /// `None` while the runtime is still starting. The user is told an error once, as for an unknown version.
    fn attach(process: &Process, memory: &Memory) -> Result<Option<Self>, String>;

    /// Adds a sample's frames to `stack`, innermost first. `None` is [`Ending::Raced`] with none of them.
    fn unwind(&mut self, sample: &Sample, memory: &Memory, stack: &mut Stack) -> Option<Ending>;
}

/// A function of the runtime's language.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Function {
    /// As its user knows it.
    pub name: String,
    /// Its source.
    pub file: String,
}

/// The frames of one sample, so far.
#[derive(Debug, Default)]
pub struct Stack {
    steps: Vec<Step>,
    /// Of the whole batch. Each function is held, so that no other can get its address.
    frames: Vec<Frame>,
    indexes: HashMap<(*const Function, u32), (u32, Rc<Function>)>,
}

impl Stack {
    /// Keeps some of the sample's own frames.
    pub fn add_native(&mut self, indexes: std::ops::Range<usize>) {
        self.steps.extend(indexes.map(|index| Step::Native(index as u32)));
    }

    /// Adds a frame of the runtime's. A line of zero is not known.
    pub fn add(&mut self, function: &Rc<Function>, line: u32) {
        let (index, _) = self.indexes.entry((Rc::as_ptr(function), line)).or_insert_with(|| {
            self.frames.push(Frame { function: function.name.clone(), file: function.file.clone(), line });
            (self.frames.len() as u32 - 1, function.clone())
        });
        self.steps.push(Step::Runtime(*index));
    }
}

impl Process {
    /// The symbol of that name, if the manifest names it and the binary has it.
    pub fn symbol(&self, name: &str) -> Option<&Symbol> {
        self.symbols.iter().find(|symbol| symbol.name == name)
    }
}

impl Sample {
    /// The word at an address of its stack.
    pub fn word(&self, address: u64) -> Option<u64> {
        number(&self.stack, address.checked_sub(self.frames.first()?.sp)?, 8)
    }
}
