//! Real-time priority, for the moments in which a process waits for us or runs unwatched.

/// While it lives, this thread and those that it starts run before ordinary ones, if the daemon may ask for that.
pub struct Haste(());

impl Haste {
    pub fn new() -> Self {
        set_policy(libc::SCHED_FIFO, 1);
        Self(())
    }
}

impl Drop for Haste {
    fn drop(&mut self) {
        set_policy(libc::SCHED_OTHER, 0);
    }
}

fn set_policy(policy: i32, priority: i32) {
    // SAFETY: the kernel's `sched_param` is one integer, which lives through the call.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &priority) };
}
