//! What a stop does to the system call that a thread is in.

use libc::*;

/// The kernel's own codes for a call that is to be made again.
pub const RESTART: [i64; 3] = [-512, -513, RESTART_UNLESS_HANDLED];
pub const RESTART_UNLESS_HANDLED: i64 = -514;
pub const RESTART_BLOCK: i64 = -516;

/// What /proc shows for a thread that sleeps outside any call, as in a page fault.
const NO_CALL: i64 = -1;
const UNNOTICED: &[i64] = &[
    NO_CALL,
    SYS_futex,
    SYS_futex_waitv,
    SYS_nanosleep,
    SYS_clock_nanosleep,
    SYS_restart_syscall,
    SYS_ppoll,
    SYS_pselect6,
    SYS_rt_sigsuspend,
    SYS_wait4,
    SYS_waitid,
    SYS_flock,
    SYS_fcntl,
    SYS_msgrcv,
    SYS_msgsnd,
    SYS_mq_timedreceive,
    SYS_mq_timedsend,
    SYS_clone,
    SYS_clone3,
    SYS_execve,
    SYS_execveat,
    SYS_exit,
    SYS_exit_group,
    SYS_brk,
    SYS_mmap,
    SYS_munmap,
    SYS_mremap,
    SYS_mprotect,
    SYS_madvise,
    #[cfg(target_arch = "x86_64")]
    SYS_pause,
    #[cfg(target_arch = "x86_64")]
    SYS_poll,
    #[cfg(target_arch = "x86_64")]
    SYS_select,
    #[cfg(target_arch = "x86_64")]
    SYS_fork,
    #[cfg(target_arch = "x86_64")]
    SYS_vfork,
];
/// These wait for the first of something, so they have done nothing while they sleep.
const WAITS: &[i64] = &[
    SYS_epoll_pwait,
    SYS_epoll_pwait2,
    SYS_rt_sigtimedwait,
    SYS_semop,
    SYS_semtimedop,
    SYS_read,
    SYS_readv,
    SYS_accept,
    SYS_accept4,
    SYS_openat,
    #[cfg(target_arch = "x86_64")]
    SYS_epoll_wait,
    #[cfg(target_arch = "x86_64")]
    SYS_open,
];
/// These may sleep with a part of their work done, and then return that part.
const TRANSFERS: &[i64] = &[
    SYS_io_getevents,
    SYS_io_uring_enter,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_recvmmsg,
    SYS_connect,
    SYS_write,
    SYS_writev,
    SYS_sendto,
    SYS_sendmsg,
    SYS_sendmmsg,
    SYS_splice,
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
    #[cfg(target_arch = "x86_64")]
    SYS_pause,
    #[cfg(target_arch = "x86_64")]
    SYS_poll,
    #[cfg(target_arch = "x86_64")]
    SYS_select,
    #[cfg(target_arch = "x86_64")]
    SYS_epoll_wait,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The call goes on, and ends when it would have.
    Unnoticed,
    /// The call is made again, with the whole of its timeout.
    BeginsAgain,
    /// It might fail, or return with a part of its work done. So it is with any call that is not known to be safe.
    Unknown,
}

pub fn effect_of_a_stop(call: i64, arguments: &[u64]) -> Effect {
    let argument = |index: usize| arguments.get(index).map_or(u32::MAX, |&word| word as u32);
    let has_flag = |index, flag: i32| argument(index) & flag as u32 != 0;
    let has_done_nothing = match call {
        _ if UNNOTICED.contains(&call) => return Effect::Unnoticed,
        self::SYS_recvfrom => !has_flag(3, MSG_WAITALL),
        self::SYS_recvmsg => !has_flag(2, MSG_WAITALL),
        self::SYS_recvmmsg => !has_flag(3, MSG_WAITALL) && (argument(2) <= 1 || has_flag(3, MSG_WAITFORONE)),
        self::SYS_io_getevents => argument(1) <= 1,
        // One that has submitted something returns how much, without waiting.
        self::SYS_io_uring_enter => argument(1) == 0 && argument(2) <= 1,
        _ => WAITS.contains(&call),
    };
    if has_done_nothing { Effect::BeginsAgain } else { Effect::Unknown }
}

/// Whether the call has done nothing when it fails with EINTR.
pub fn is_repeatable(call: i64) -> bool {
    WAITS.contains(&call) || TRANSFERS.contains(&call)
}

/// Whether no allocator makes the call while it holds a lock.
pub fn is_idle(call: i64) -> bool {
    IDLE.contains(&call)
}
