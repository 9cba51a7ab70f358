//! Maps the hook and a ring into a stopped target. Only system calls run there, so no lock of the target matters, and
//! neither does its view of the file system.

use std::fs::File;
use std::io::{self, Write};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE};
use rustix::fs::OFlags;

use super::calls::Call;
use super::image::ALIGNMENT;
use super::remote::Remote;
use crate::layout::{Settings, state};
use crate::ring::Ring;
use crate::target::{Area, Memory, Target};

const RING_NAME: &str = "hiprofiler-heap-ring";
const NO_FILE: u64 = u64::MAX;

pub fn is_memfd(area: &Area, name: &str) -> bool {
    area.path.strip_prefix("/memfd:").is_some_and(|rest| rest.starts_with(name))
}

fn map(remote: &mut Remote, address: u64, size: u64, rights: i32, flags: i32, file: u64) -> io::Result<u64> {
    remote.call(Call::mmap, [address, size, rights as u64, flags as u64, file, 0])
}

/// Has the target make a memfd, which is open there only while its threads are stopped.
fn with_memfd<T>(
    target: &Target,
    remote: &mut Remote,
    name: &str,
    work: impl FnOnce(&mut Remote, u64, File) -> io::Result<T>,
) -> io::Result<T> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    let theirs = remote.call(Call::memfd_create, [remote.string(name)?, flags.into(), 0, 0, 0, 0])?;
    let result = open_memfd(target, theirs).and_then(|ours| work(remote, theirs, ours));
    remote.call(Call::close, [theirs, 0, 0, 0, 0, 0]).and(result)
}

/// A process that shares the target's descriptors could have put any file at that number, for us to write to.
fn open_memfd(target: &Target, number: u64) -> io::Result<File> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    let pinned = target.file(&target.of_program(&format!("fd/{number}")), OFlags::PATH)?;
    let found = pinned.metadata()?;
    let memfds = File::from(rustix::fs::memfd_create("sample", rustix::fs::MemfdFlags::CLOEXEC)?).metadata()?.dev();
    if found.dev() != memfds || found.len() != 0 {
        return Err(io::Error::other("the memory that it made for us was replaced"));
    }
    File::options().read(true).write(true).open(format!("/proc/self/fd/{}", pinned.as_raw_fd()))
}

/// Returns the image's address. Its code is mapped last, so an image that can be found is whole.
pub fn image(target: &Target, remote: &mut Remote) -> io::Result<u64> {
    let (hook, flags) = (remote.memory.image(), MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
    let base =
        map(remote, 0, hook.size + ALIGNMENT, PROT_READ | PROT_WRITE, flags, NO_FILE)?.next_multiple_of(ALIGNMENT);
    let (state, size) = (base + hook.offset("state"), hook.state_size);
    remote.call(Call::madvise, [state, size, libc::MADV_WIPEONFORK as u64, 0, 0, 0])?;
    // The tables are sparse. This fails on a kernel with no huge pages.
    let _ = remote.call(Call::madvise, [base, hook.size, libc::MADV_NOHUGEPAGE as u64, 0, 0, 0]);
    with_memfd(target, remote, &hook.name, |remote, theirs, mut ours| {
        ours.write_all(&hook.code)?;
        map(remote, base, hook.code.len() as u64, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, theirs)
    })
}

/// Returns the ring and its address in the target.
pub fn ring(target: &Target, remote: &mut Remote, bytes: u64) -> io::Result<(Ring, u64)> {
    with_memfd(target, remote, RING_NAME, |remote, theirs, ours| {
        let ring = Ring::new(ours, bytes)?;
        map(remote, 0, ring.size(), PROT_READ | PROT_WRITE, MAP_SHARED, theirs).map(|address| (ring, address))
    })
}

pub fn switch_on(memory: &Memory, base: u64, settings: &Settings, follows_children: bool) -> io::Result<()> {
    let hook = memory.image();
    memory.set_word(base + hook.offset("family_ring"), if follows_children { settings.ring & !4095 } else { 0 })?;
    memory.set(base + hook.offset("state") + state::LAST_STACK_ID, 0)?;
    memory.write(base + hook.offset("state"), bytemuck::bytes_of(settings))
}

/// Unmaps the rings of earlier captures, unless a thread is in the hook, and so might still use one.
pub fn remove_old_rings(remote: &mut Remote, memory: &Memory, areas: &[Area], state: u64) -> io::Result<()> {
    for slot in 0..state::THREAD_COUNT {
        if memory.value::<u64>(state + state::THREADS + slot * state::THREAD_BYTES)? & 1 == 1 {
            return Ok(());
        }
    }
    // A child of fork would look there.
    memory.set_word(state - memory.image().offset("state") + memory.image().offset("family_ring"), 0)?;
    remove_rings(remote, areas.iter())
}

pub fn remove_rings<'a>(remote: &mut Remote, areas: impl Iterator<Item = &'a Area>) -> io::Result<()> {
    let mut rings = areas.filter(|area| is_memfd(area, RING_NAME));
    rings.try_for_each(|area| remote.call(Call::munmap, [area.start, area.end - area.start, 0, 0, 0, 0]).map(drop))
}
