//! Reads a sleeping thread's registers, by the rules that keep a stop for the hook harmless.

use hiprofiler_stacks::Registers;

use super::calls::{Call, Effect};
use super::stopped::Stopped;
use super::threads::{Sight, sleeping_call};
use super::tracee::on_tracer_thread;
use super::{arch, confinement};
use crate::abi::Abi;
use crate::target::Target;

/// `None` unless the thread sleeps in a call that a stop is known to leave as it is.
pub fn registers_of_sleeper(pid: u32, tid: u32) -> Option<Registers> {
    let target = Target::open(pid).ok().filter(|target| target.abi() != Abi::X86 && !cfg!(target_arch = "arm"))?;
    let (call, arguments) = sleeping_call(&target, tid)?;
    let is_safe = call.effect_of_a_stop(&arguments) == Effect::Unnoticed || waits_for_ever(call, &arguments);
    if !is_safe || !Sight::of(&target, tid)?.is_interruptible || confinement::is_possible(&target, tid) {
        return None;
    }
    on_tracer_thread(|| arch::general_registers(Stopped::one(&target, tid)?.first()?)).ok()
}

/// Such a call is made again, and has no timeout that would begin again with it.
fn waits_for_ever(call: Call, arguments: &[u64]) -> bool {
    matches!(call, Call::epoll_wait | Call::epoll_pwait)
        && arguments.get(3).is_some_and(|&timeout| (timeout as i32) < 0)
}
