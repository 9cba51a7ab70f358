//! What the probes use of <linux/perf_event.h>, under its names. The crates that have it all leave out 32-bit Arm.
#![expect(missing_docs, reason = "perf_event_open(2) documents these names")]

mod numbers;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{_IO, _IOR, _IOW, c_long};
use rustix::io::Errno;

pub use numbers::*;

/// As of Linux 4.8. A later kernel takes the rest for zero.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct perf_event_attr {
    pub type_: u32,
    pub size: u32,
    pub config: u64,
    /// Or the frequency.
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup_watermark: u32,
    pub bp_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub reserved: u16,
}

macro_rules! flags {
    ($($setter:ident $bit:literal,)*) => {
        $(pub fn $setter(&mut self, value: u64) {
            self.flags = self.flags & !(1 << $bit) | (value & 1) << $bit;
        })*
    };
}

impl perf_event_attr {
    flags! {
        set_disabled 0, set_inherit 1, set_exclude_user 4, set_exclude_kernel 5, set_exclude_hv 6, set_mmap 8, set_comm 9,
        set_freq 10, set_enable_on_exec 12, set_task 13, set_watermark 14, set_sample_id_all 18,
        set_exclude_callchain_kernel 21, set_exclude_callchain_user 22, set_mmap2 23, set_comm_exec 24, set_use_clockid 25,
        set_context_switch 26, set_inherit_thread 35,
    }

    pub fn exclude_kernel(&self) -> u64 {
        self.flags >> 5 & 1
    }
}

/// The first page of a ring.
#[repr(C)]
pub struct perf_event_mmap_page {
    unused: [u64; 128],
    pub data_head: u64,
    pub data_tail: u64,
}

/// The result of a call that sets `errno`.
pub fn checked(result: c_long) -> Result<i32, Errno> {
    let last = || Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO);
    if result < 0 { Err(last()) } else { Ok(result as i32) }
}

/// -1 stands for any process, or any CPU.
pub fn open(
    mut attributes: perf_event_attr,
    pid: i32,
    cpu: i32,
    leader: Option<BorrowedFd<'_>>,
) -> Result<OwnedFd, Errno> {
    const CLOSE_ON_EXEC: c_long = 8;
    attributes.size = size_of_val(&attributes) as u32;
    let leader = leader.map_or(-1, |leader| leader.as_raw_fd());
    // SAFETY: the attributes are as large as they say, and nothing else owns the descriptor that comes back.
    unsafe {
        let opened = libc::syscall(libc::SYS_perf_event_open, &raw mut attributes, pid, cpu, leader, CLOSE_ON_EXEC);
        Ok(OwnedFd::from_raw_fd(checked(opened)?))
    }
}

/// What can be asked of an event.
pub enum Request<'a> {
    /// Both reach its inherited copies too.
    Enable,
    Disable,
    /// Sends its records to another event's ring.
    WriteTo(BorrowedFd<'a>),
    /// Gives the id in its records.
    Id(&'a mut u64),
    /// Runs a BPF program before each of its samples.
    Run(BorrowedFd<'a>),
}

pub fn ask(event: BorrowedFd<'_>, request: Request<'_>) -> Result<(), Errno> {
    const KIND: u32 = b'$' as u32;
    let (number, argument) = match request {
        Request::Enable => (_IO(KIND, 0), 0),
        Request::Disable => (_IO(KIND, 1), 0),
        Request::WriteTo(ring) => (_IO(KIND, 5), ring.as_raw_fd() as usize),
        Request::Id(id) => (_IOR::<*mut u64>(KIND, 7), std::ptr::from_mut(id).expose_provenance()),
        Request::Run(program) => (_IOW::<u32>(KIND, 8), program.as_raw_fd() as usize),
    };
    // SAFETY: only perf events know these requests, and the one that takes a pointer writes one `u64` there.
    checked(unsafe { libc::ioctl(event.as_raw_fd(), number, argument) }.into()).map(drop)
}
