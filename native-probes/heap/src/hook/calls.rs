//! What a stop does to the system call that a thread is in.

use libc::*;

use super::arch::{OLD_IDLE, OLD_REPEATABLE};

/// The kernel's own codes for a call that is to be made again.
pub const RESTART: [i64; 3] = [-512, -513, RESTART_UNLESS_HANDLED];
pub const RESTART_UNLESS_HANDLED: i64 = -514;
pub const RESTART_BLOCK: i64 = -516;

const REPEATABLE: &[i64] = &[
    SYS_epoll_pwait,
    SYS_epoll_pwait2,
    SYS_rt_sigtimedwait,
    SYS_semop,
    SYS_semtimedop,
    SYS_io_getevents,
    SYS_io_uring_enter,
    SYS_read,
    SYS_readv,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_recvmmsg,
    SYS_accept,
    SYS_accept4,
    SYS_connect,
    SYS_write,
    SYS_writev,
    SYS_sendto,
    SYS_sendmsg,
    SYS_sendmmsg,
];
const IDLE: &[i64] = &[
    SYS_nanosleep,
    SYS_clock_nanosleep,
    SYS_ppoll,
    SYS_pselect6,
    SYS_epoll_pwait,
    SYS_read,
    SYS_accept,
    SYS_accept4,
    SYS_wait4,
    SYS_rt_sigsuspend,
    SYS_restart_syscall,
];

/// Whether the call can fail with EINTR after any stop, having done nothing.
pub fn is_repeatable(call: i64) -> bool {
    REPEATABLE.contains(&call) || OLD_REPEATABLE.contains(&call)
}

/// Whether no allocator makes the call while it holds a lock.
pub fn is_idle(call: i64) -> bool {
    IDLE.contains(&call) || OLD_IDLE.contains(&call)
}
