//! Joins an [`Unwinder`] to the component's exports.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;

pub use super::bindings::exports::hiprofiler::unwinder::hooks::Guest;
use super::bindings::hiprofiler::unwinder::unwinding::{self, Attached, Unwound};
use super::{Ending, Memory, Process, Sample, Stack, Unwinder};

/// Makes an [`Unwinder`] the one that this crate exports.
#[macro_export]
macro_rules! export_unwinder {
    ($unwinder:ty) => {
        const _: () = {
            type Exported = $crate::unwinder::export::Hooks<$unwinder>;
            #[cfg(target_arch = "wasm32")]
    $crate::unwinder::bindings::export!(Exported with_types_in $crate::unwinder::bindings);
            let _ = <Exported as $crate::unwinder::export::Guest>::detach;
        };
    };
}

thread_local! {
    static ATTACHED: RefCell<BTreeMap<u32, Box<dyn Any>>> = const { RefCell::new(BTreeMap::new()) };
}

pub struct Hooks<U>(PhantomData<U>);

impl<U: Unwinder> Guest for Hooks<U> {
    fn attach(process: Process) -> Attached {
        crate::export::log_panics();
        let memory = Memory::of(process.pid);
        match U::attach(&process, &memory) {
            Ok(Some(unwinder)) => {
                ATTACHED.with_borrow_mut(|all| all.insert(process.pid, Box::new(unwinder)));
                Attached::Ready(memory.into_watches())
            }
            Ok(None) => Attached::NotYet,
            Err(why) => Attached::Unknown(why),
        }
    }

    fn unwind(pid: u32, samples: Vec<Sample>) -> Unwound {
        let (memory, mut stack) = (Memory::of(pid), Stack::default());
        let mut one = |sample: &Sample| {
            let ending = ATTACHED
                .with_borrow_mut(|all| all.get_mut(&pid)?.downcast_mut::<U>()?.unwind(sample, &memory, &mut stack));
            let steps = std::mem::take(&mut stack.steps);
            let lost = unwinding::Stack { steps: Vec::new(), ending: Ending::Raced };
            ending.map_or(lost, |ending| unwinding::Stack { steps, ending })
        };
        let mut pass = || {
            let mut stacks = Vec::from_iter(samples.iter().map(&mut one));
            // A later sample is fresher, and may have named what an earlier one could not.
            for (stack, sample) in stacks.iter_mut().zip(&samples) {
                if matches!(stack.ending, Ending::Raced) && !stack.steps.is_empty() {
                    *stack = one(sample);
                }
            }
            stacks
        };
        let mut stacks = pass();
        if !memory.question_witnesses() {
            stacks = pass();
        }
        Unwound { frames: stack.frames, stacks, watches: memory.into_watches() }
    }

    fn detach(pid: u32) {
        ATTACHED.with_borrow_mut(|all| all.remove(&pid));
    }
}
