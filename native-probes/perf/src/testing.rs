//! What the tests of the counters and of the sampler share.

use hiprofiler_access::Access;
use hiprofiler_manifest::Capabilities;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::Target;

pub fn access() -> Access {
    let granted =
        Capabilities::from_toml("counters = true\nsamples = true\nprocesses = ['all']\ntracepoints = ['*/*']").unwrap();
    Access { granted, guest: None }
}

pub fn own_tid() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

pub fn this_thread() -> Target {
    Target::Threads(vec![own_tid()])
}

pub fn move_to(cpu: usize) {
    let mut only = rustix::thread::CpuSet::new();
    only.set(cpu);
    rustix::thread::sched_setaffinity(None, &only).unwrap();
}

/// Moves this thread to a CPU, and takes so many page faults there.
pub fn fault_on(cpu: usize, count: usize) {
    move_to(cpu);
    for _ in 0..count {
        // SAFETY: the page is new, and nothing else knows of it.
        unsafe {
            let page = mmap_anonymous(std::ptr::null_mut(), 1, ProtFlags::WRITE, MapFlags::PRIVATE).unwrap();
            page.cast::<u8>().write_volatile(1);
            munmap(page, 1).unwrap();
        }
    }
}
