//! Copies more of a thread's memory than its stack, at the very moment of a sample.
//!
//! An interpreter's frames, and the far end of a long stack, have changed by the time that a sample is read. A BPF
//! program on the sampling event writes them into the ring just before the sample.

mod program;
mod watches;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use hiprofiler_access::task;
use hiprofiler_contract::unwinding::Piece;
use hiprofiler_perf_abi::checked;
use procfs::KernelVersion;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::kernel::Descriptor;
use program::{HEADER_BYTES, Maps, PIECE_BYTES, Recipe, SCRATCH_BYTES, SLOT_BYTES};
pub use program::{MOST_PAGES, PAGE_BYTES};
pub use watches::Watches;

const MOST_RECIPES: u32 = 1 << 16;
const MOST_CPUS: u32 = 1024;

/// What was copied for one sample.
#[derive(Debug, Default)]
pub struct Copied {
    pub chain: Vec<Piece>,
    pub pages: Vec<(u64, Vec<u8>)>,
}

impl Copied {
    /// From a record of the program's. The chain comes first, and then each page.
    pub fn add(&mut self, record: &[u8]) {
        let piece = |slot: &[u8]| {
            let ([address, size], bytes) = (*slot.as_chunks().0.first_chunk()?, slot.get(HEADER_BYTES..)?);
            let bytes = bytes.get(..u64::from_ne_bytes(size) as usize)?.to_vec();
            let mark = u64::from_ne_bytes(*slot.get(..SLOT_BYTES)?.last_chunk()?);
            Some(Piece { address: u64::from_ne_bytes(address), bytes, mark })
        };
        match piece(record).filter(|it| it.bytes.len() == PAGE_BYTES) {
            Some(Piece { address, bytes, .. }) => self.pages.push((address, bytes)),
            None => {
                let chain = record.chunks_exact(SLOT_BYTES).filter_map(piece).collect();
                *self = Self { chain, pages: Vec::new() };
            }
        }
    }

    pub fn size(&self) -> usize {
        self.chain.len() * (size_of::<Piece>() + PIECE_BYTES) + self.pages.len() * PAGE_BYTES
    }
}

/// The kernel's numbers for the types of program, of which each sort of event takes one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hook {
    DynamicProbe = 2,
    Tracepoint = 5,
    Counter = 7,
}

pub struct Copier {
    recipes: OwnedFd,
    scratch: OwnedFd,
    /// By the number of the ring's channel.
    outputs: BTreeMap<usize, OwnedFd>,
    programs: BTreeMap<(usize, Hook), OwnedFd>,
}

impl Copier {
    pub fn new() -> Result<Self, Errno> {
        const HASH: u32 = 1;
        const ARRAY_FOR_EACH_CPU: u32 = 6;
        const GROWS: u32 = 1;
        // Earlier kernels let a sample's program use only a map that is allocated in full.
        let may_grow = KernelVersion::current().is_ok_and(|it| it >= KernelVersion::new(6, 1, 0));
        let (most, flags) = if may_grow { (MOST_RECIPES, GROWS) } else { (MOST_RECIPES / 8, 0) };
        Ok(Self {
            recipes: create_map([HASH, 8, size_of::<Recipe>() as u32, most, flags])?,
            scratch: create_map([ARRAY_FOR_EACH_CPU, 4, SCRATCH_BYTES as u32, 2, 0])?,
            outputs: BTreeMap::new(),
            programs: BTreeMap::new(),
        })
    }

    /// Has an event, and those that inherit it from now on, copy into a channel's rings.
    pub fn equip(&mut self, event: &Descriptor, channel: usize, hook: Hook) -> Result<(), Errno> {
        const LOAD: u32 = 5;
        /// The kernel lets only a program with such terms read user memory.
        const LICENCE: &std::ffi::CStr = c"Dual MIT/GPL";
        const ARRAY_OF_EVENTS: u32 = 4;
        let outputs = match self.outputs.entry(channel) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(create_map([ARRAY_OF_EVENTS, 4, 4, MOST_CPUS, 0])?),
        };
        let program = match self.programs.entry((channel, hook)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let namespace = std::fs::metadata("/proc/self/ns/pid").ok().filter(|_| !task::proc_has_kernel_ids());
                let maps = Maps { recipes: &self.recipes, scratch: &self.scratch, outputs };
                let load = |has_open_loop| {
                    let namespace = namespace.as_ref().map(|it| (it.dev(), it.ino()));
                    let code = program::assemble(&maps, (hook == Hook::DynamicProbe).into(), namespace, has_open_loop);
                    let request =
                        [hook as u64 | (code.len() as u64) << 32, code.as_ptr() as u64, LICENCE.as_ptr() as u64];
                    // SAFETY: both pointers are to live data of the stated size, and the result is a new descriptor.
                    unsafe { bpf(LOAD, &request).map(|program| OwnedFd::from_raw_fd(program)) }
                };
                unknown.insert(load(true).or_else(|_| load(false))?)
            }
        };
        event.set_program(program.as_fd())
    }

    /// `event` takes the copies of a channel on one CPU.
    pub fn set_output(&self, channel: usize, cpu: u32, event: &Descriptor) -> Result<(), Errno> {
        self.outputs.get(&channel).map_or(Ok(()), |outputs| update(outputs, &cpu, Some(&event.as_fd().as_raw_fd())))
    }

    /// Gives the kernel the watches that have changed.
    pub fn follow(&self, watches: &mut Watches) {
        for ((pid, tid), recipe) in watches.take_changes() {
            // With no room, the thread's samples come without copies, and are marked.
            _ = update(&self.recipes, &(u64::from(pid) << 32 | u64::from(tid)), recipe.as_ref());
        }
    }
}

/// From its type, the sizes of its keys and values, how many it holds, and its flags.
fn create_map(request: [u32; 5]) -> Result<OwnedFd, Errno> {
    const CREATE: u32 = 0;
    // SAFETY: the request holds no pointer, and the result is a new descriptor.
    unsafe { bpf(CREATE, &request).map(|map| OwnedFd::from_raw_fd(map)) }
}

/// The types must be those that the map was made with.
fn update<K, V>(map: &OwnedFd, key: &K, value: Option<&V>) -> Result<(), Errno> {
    const UPDATE: u32 = 2;
    const DELETE: u32 = 3;
    let (command, value) = value.map_or((DELETE, 0), |value| (UPDATE, &raw const *value as u64));
    // SAFETY: the kernel only reads through the two pointers, and checks them as it does.
    unsafe { bpf(command, &[map.as_raw_fd() as u64, &raw const *key as u64, value]) }.map(drop)
}

/// # Safety
/// The command must write through no pointer in the request.
unsafe fn bpf<T>(command: u32, request: &T) -> Result<i32, Errno> {
    // SAFETY: the request is as large as is said, and the caller vouches for the rest.
    let call = || checked(unsafe { libc::syscall(libc::SYS_bpf, command, &raw const *request, size_of::<T>()) });
    match call() {
        // Before Linux 5.11, maps and programs count as locked memory, even root's, of which 64 KiB is usual.
        Err(Errno::PERM) if setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None }).is_ok() => call(),
        result => result,
    }
}
