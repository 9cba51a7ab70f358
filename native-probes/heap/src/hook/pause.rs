//! Reads a sleeping thread's registers, by the rules that keep a stop for the hook harmless.

use hiprofiler_stacks::{Arch, Registers};

use super::calls::{Effect, effect_of_a_stop};
use super::stopped::Stopped;
use super::threads::{Sight, sleeping_call};
use super::tracee::on_tracer_thread;
use super::{arch, confinement};
use crate::target::Target;

/// `None` unless the thread sleeps in a call that a stop is known to leave as it is.
pub fn registers_of_sleeper(pid: u32, tid: u32) -> Option<Registers> {
    let target = Target::open(pid).ok()?;
    let (call, arguments) = sleeping_call(&target, tid)?;
    let is_safe = effect_of_a_stop(call, &arguments) == Effect::Unnoticed || waits_for_ever(call, &arguments);
    if !is_safe || !Sight::of(&target, tid)?.is_interruptible || confinement::is_possible(&target, tid) {
        return None;
    }
    let words = on_tracer_thread(|| arch::general_registers(Stopped::one(&target, tid)?.first()?)).ok()?;
    Some(Registers::from_perf(Arch::HOST, Arch::HOST.perf_register_mask(), words))
}

/// Such a call is made again, and has no timeout that would begin again with it.
fn waits_for_ever(call: i64, arguments: &[u64]) -> bool {
    let is_epoll = call == libc::SYS_epoll_pwait;
    #[cfg(target_arch = "x86_64")]
    let is_epoll = is_epoll || call == libc::SYS_epoll_wait;
    is_epoll && arguments.get(3).is_some_and(|&timeout| (timeout as i32) < 0)
}
