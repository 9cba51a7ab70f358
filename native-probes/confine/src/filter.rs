//! The system calls that are left. Any other fails, and one by another architecture's numbers kills.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

/// The socket that is already open, memory, and the signals that wasmtime's traps and epochs use.
const ALLOWED: &[c_long] = &[
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_sendmsg,
    libc::SYS_close,
    libc::SYS_brk,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_membarrier,
    libc::SYS_futex,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_restart_syscall,
    libc::SYS_clock_gettime,
    libc::SYS_getrandom,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// `AUDIT_ARCH_*`, and the calls of that architecture alone. 403 is `clock_gettime64`, and 422 `futex_time64`.
const ARCH: (u32, &[c_long]) = cfg_select! {
    target_arch = "x86_64" => (0xc000_003e, &[libc::SYS_mmap]),
    target_arch = "aarch64" => (0xc000_00b7, &[libc::SYS_mmap]),
    target_arch = "arm" => (0x4000_0028, &[libc::SYS_mmap2, libc::SYS_recv, libc::SYS_sigreturn, 403, 422]),
};

pub fn allow_only(more_calls: &[c_long]) -> io::Result<()> {
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let answer = |action| step(BPF_RET, action, 0, 0);
    let mut steps = vec![
        load(std::mem::offset_of!(libc::seccomp_data, arch)),
        step(BPF_JMP | BPF_JEQ, ARCH.0, 1, 0),
        answer(libc::SECCOMP_RET_KILL_PROCESS),
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
    ];
    for &call in ALLOWED.iter().chain(ARCH.1).chain(more_calls) {
        steps.extend([step(BPF_JMP | BPF_JEQ, call as u32, 0, 1), answer(libc::SECCOMP_RET_ALLOW)]);
    }
    steps.push(answer(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel only reads the program, which lives through the call.
    let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
