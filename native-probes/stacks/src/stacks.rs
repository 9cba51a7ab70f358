//! The daemon's side: it decides which files may be read, and parses none of them.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use hiprofiler_access::{Guest, ProbeError};
use rustc_hash::FxHashMap;

use crate::helper::Placement;
use crate::helper::wire::{self, NameRequest, Request, UnwindRequest};
use crate::history::History;
use crate::target::{Files, Viewpoints, is_dump, moved, proc_path};
use crate::tops::StackTops;
use crate::{
    Address, Call, Cut, Detail, FileId, FileInfo, FileKind, Frame, Location, Mapping, Name, Probed, RawSample, Region,
    Space, Stack, Symbol,
};

const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_NAMES: usize = 1024;
const MOST_PUT_OFF: usize = 256;

/// How a [`Stacks`] works.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Where the helper runs.
    pub helper: Placement,
    /// Folders with unstripped copies or debug files. Only a file with the right build id is used.
    pub symfs: Vec<PathBuf>,
    /// The caller, if not root or the daemon's owner. `symfs` is read with their rights.
    pub guest: Option<Guest>,
    /// Code that hiprofiler itself puts into processes, where it is no ELF file: how the name of its memfd begins, and
    /// the file that it was made from.
    pub injected: &'static [(&'static str, &'static [u8])],
}

/// Unwinds and names for one capture. It checks no grant: give it only processes that the plugin may see, and kernel
/// addresses only if it may see those.
///
/// The helper starts at first use, and ends with this value or with the thread that started it.
pub struct Stacks {
    history: History,
    /// By process, the mappings that are yet to be added to its history, with their times.
    put_off: FxHashMap<u32, Vec<(u64, Mapping)>>,
    viewpoints: Viewpoints,
    files: Files,
    tops: StackTops,
}

impl Stacks {
    /// Knows no process yet.
    pub fn new(options: Options) -> Self {
        let (history, put_off, viewpoints, tops) = Default::default();
        Self { history, put_off, viewpoints, files: Files::new(options), tops }
    }

    /// Reads what a running process has mapped for execution, and returns each mapping with the location of its start.
    ///
    /// The first call for a process holds for all earlier times too. A later one replaces its mappings from now on.
    pub fn seed(&mut self, pid: u32) -> io::Result<Vec<(Mapping, Location)>> {
        let maps = std::fs::read(proc_path(pid, "maps"))?;
        let now_ns = hiprofiler_access::clock::boot_ns();
        self.catch_up(pid);
        let viewpoint = self.viewpoints.refresh(pid);
        let mut space = Space::default();
        let mut located = Vec::new();
        for mapping in Mapping::parse_maps(&maps) {
            let original = mapping.is_anonymous().then(|| moved::original_of(&viewpoint, now_ns, &mapping, &maps));
            let mapping = original.flatten().unwrap_or(mapping);
            let location = self.files.identify(&viewpoint, now_ns, &mapping);
            space.insert(Region { start: mapping.start, end: mapping.end, location });
            located.push((mapping, location));
        }
        self.history.replace(pid, if self.history.knows(pid) { now_ns } else { 0 }, space);
        Ok(located)
    }

    /// Notes a new executable mapping, which hides whatever was there, and returns the location of its start.
    pub fn map(&mut self, pid: u32, time_ns: u64, mapping: &Mapping) -> Location {
        self.catch_up(pid);
        let (viewpoint, earlier) =
            (self.viewpoints.get(pid), self.locate(pid, time_ns, Address::Instruction(mapping.start)));
        let maps = (mapping.is_anonymous() && self.file(earlier.file).kind == FileKind::Elf)
            .then(|| std::fs::read(proc_path(pid, "maps")));
        let original = maps.and_then(|maps| moved::original_of(&viewpoint, time_ns, mapping, &maps.ok()?));
        let location = self.files.identify(&viewpoint, time_ns, original.as_ref().unwrap_or(mapping));
        self.history.map(pid, time_ns, Region { start: mapping.start, end: mapping.end, location });
        location
    }

    /// The same, but nothing is read or opened until [`catch_up`](Self::catch_up), which most processes never need.
    pub fn map_later(&mut self, pid: u32, time_ns: u64, mapping: Mapping) {
        // A child must not inherit its parent's dump.
        if is_dump(&mapping) {
            self.map(pid, time_ns, &mapping);
            return;
        }
        self.viewpoints.put_off(pid);
        let mappings = self.put_off.entry(pid).or_default();
        mappings.push((time_ns, mapping));
        if mappings.len() >= MOST_PUT_OFF {
            self.catch_up(pid);
        }
    }

    /// Call it before anything is asked about a process that has had [`map_later`](Self::map_later).
    pub fn catch_up(&mut self, pid: u32) {
        for (time_ns, mapping) in self.put_off.remove(&pid).unwrap_or_default() {
            self.map(pid, time_ns, &mapping);
        }
    }

    /// Notes a new process. A new thread, whose `child` is its `parent`, changes nothing.
    pub fn fork(&mut self, parent: u32, child: u32, time_ns: u64) {
        if parent == child {
            return;
        }
        self.history.fork(parent, child, time_ns);
        self.put_off.remove(&child);
        let put_off = self.put_off.get(&parent).cloned();
        self.viewpoints.fork(parent, child, time_ns, put_off.is_none());
        // From here on the two compile different code into the same memory, and each writes a map of its own.
        let regions = self.history.at(child, time_ns).map_or(&[][..], Space::regions).iter();
        let compiled = regions.filter(|region| self.file(region.location.file).kind == FileKind::Jit);
        for Region { start, end, .. } in compiled.copied().collect::<Vec<_>>() {
            self.map(child, time_ns, &Mapping { start, end, ..Mapping::default() });
        }
        self.put_off.extend(put_off.map(|mappings| (child, mappings)));
    }

    /// Notes that a process began another program.
    pub fn exec(&mut self, pid: u32, time_ns: u64) {
        self.history.replace(pid, time_ns, Space::default());
        self.put_off.remove(&pid);
        self.viewpoints.exec(pid);
        self.files.forget_compiled(pid);
    }

    /// Notes that a process's main thread ended. It is forgotten once the whole process is gone.
    pub fn exit(&mut self, pid: u32, time_ns: u64) {
        self.viewpoints.exit(pid, time_ns);
    }

    /// Frees what only an earlier time would need. Locations stay good. Returns the processes that are now forgotten.
    pub fn forget_before(&mut self, time_ns: u64) -> Vec<u32> {
        self.history.forget_before(time_ns);
        let ended = self.viewpoints.take_ended_before(time_ns);
        for &pid in &ended {
            self.history.remove(pid);
            self.put_off.remove(&pid);
            self.files.forget_compiled(pid);
        }
        ended
    }

    /// Forgets all but the latest of the files that no process has any longer. Their locations then have no names.
    pub fn evict_files(&mut self) {
        self.files.evict(self.history.files());
    }

    /// Notes where JITs have reused addresses, by their dumps. Call it before each batch is located.
    pub fn follow_jit_dumps(&mut self) {
        self.files.follow_dumps().into_iter().for_each(|(pid, time_ns, region)| self.history.map(pid, time_ns, region));
    }

    /// Where an address of a process, or of the kernel, was at that time.
    pub fn locate(&self, pid: u32, time_ns: u64, address: Address) -> Location {
        locate(self.history.at(pid, time_ns), address)
    }

    /// What a location's file is.
    pub fn file(&self, file: FileId) -> &FileInfo {
        self.files.info(file)
    }

    /// One stack for each sample. If the helper has died, each has only its innermost frame.
    pub fn unwind(&mut self, samples: &[RawSample]) -> Vec<Stack> {
        let cut: Vec<RawSample> = samples.iter().map(|sample| self.tops.cut(sample)).collect();
        let mut stacks = self.unwind_as_given(&cut);
        let needs_more = |&index: &usize| {
            matches!(stacks[index].cut, Some(Cut::NotCopied(_))) && cut[index].stack.len() < samples[index].stack.len()
        };
        let again: Vec<usize> = (0..samples.len()).filter(needs_more).collect();
        let uncut: Vec<RawSample> = again.iter().map(|&index| samples[index].clone()).collect();
        for (index, stack) in again.into_iter().zip(self.unwind_as_given(&uncut)) {
            stacks[index] = stack;
        }
        stacks
    }

    fn unwind_as_given(&mut self, samples: &[RawSample]) -> Vec<Stack> {
        let mut stacks = Vec::with_capacity(samples.len());
        while stacks.len() < samples.len() {
            let rest = &samples[stacks.len()..];
            let mut bytes = 0;
            let fits = |sample: &&RawSample| {
                bytes += size_of_val(&sample.registers) + sample.pieces().map(<[u8]>::len).sum::<usize>();
                bytes <= MAX_BATCH_BYTES
            };
            self.unwind_batch(&rest[..rest.iter().take_while(fits).count().max(1)], &mut stacks);
        }
        stacks
    }

    fn unwind_batch(&mut self, samples: &[RawSample], stacks: &mut Vec<Stack>) {
        let mut request = UnwindRequest::default();
        let mut indexes = FxHashMap::<Option<*const Space>, u32>::default();
        for sample in samples {
            let space = self.history.at(sample.pid, sample.time_ns);
            let index = *indexes.entry(space.map(std::ptr::from_ref)).or_insert_with(|| {
                request.spaces.push(space.map(wire::Space::from).unwrap_or_default());
                request.spaces.len() as u32 - 1
            });
            let registers = sample.registers.to_words();
            let more = sample.more.iter().map(|(address, bytes)| (*address, bytes.len() as u32)).collect();
            request.samples.push(wire::Sample {
                space: index,
                registers,
                stack_bytes: sample.stack.len() as u32,
                more,
            });
        }
        let bulk: Vec<&[u8]> = samples.iter().flat_map(RawSample::pieces).collect();
        let reply = self.files.ask(&Request::Unwind(request), &bulk);
        let mut unwound = reply.unwrap_or_default().stacks.into_iter();
        for sample in samples {
            let (registers, space) = (&sample.registers, self.history.at(sample.pid, sample.time_ns));
            let frame = |Call { address, sp, fp }| Frame { address, location: locate(space, address), sp, fp };
            let stack = match unwound.next() {
                Some(stack) => Stack { frames: stack.calls().map(frame).collect(), cut: stack.cut },
                None => {
                    let first = Call { address: registers.address(), sp: registers.sp(), fp: registers.fp() };
                    Stack { frames: vec![frame(first)], cut: Some(Cut::NoHelper) }
                }
            };
            if let (Some(outermost), None) = (stack.frames.last(), stack.cut) {
                self.tops.learn(sample, outermost.sp);
            }
            stacks.push(stack);
        }
    }

    /// See [`crate::Binary::arm_rule`].
    pub fn arm_rule(
        &mut self,
        Location { file, offset }: Location,
        was_interrupted: bool,
        is_thumb: bool,
    ) -> crate::ArmRule {
        self.files.ask(&Request::ArmRule(file.0, offset, was_interrupted, is_thumb), &[]).unwrap_or_default().arm_rule
    }

    /// What a process has mapped for execution now.
    pub fn regions(&self, pid: u32) -> &[Region] {
        self.history.at(pid, u64::MAX).map_or(&[], Space::regions)
    }

    /// For each list of names, what [`crate::Binary::runtime_symbols`] finds in a file.
    pub fn runtime_symbols(&mut self, file: FileId, lists: Vec<Vec<String>>) -> Vec<Vec<Symbol>> {
        self.files.ask(&Request::RuntimeSymbols(file.0, lists), &[]).unwrap_or_default().symbols
    }

    /// One name for each location. A name that cannot be found has no symbol.
    ///
    /// A JIT may write its map late, so a location in [`FileKind::Jit`] that has no symbol now
    /// may have one later.
    pub fn names(&mut self, locations: &[Location], detail: Detail) -> Vec<Name> {
        let mut names: Vec<Name> = locations.iter().map(|&location| self.files.name_without_helper(location)).collect();
        self.follow_jit_dumps();
        let mut by_file = FxHashMap::<FileId, Vec<usize>>::default();
        for (index, location) in locations.iter().enumerate() {
            by_file.entry(location.file).or_default().push(index);
        }
        // A file at a time, so that one which kills the helper costs only its own names.
        for (file, indexes) in by_file {
            for indexes in indexes.chunks(MAX_BATCH_NAMES) {
                let offsets = indexes.iter().map(|&index| locations[index].offset).collect();
                let file_name = self.file(file).path.rsplit('/').next().unwrap_or_default().into();
                let request = NameRequest {
                    file: file.0,
                    offsets,
                    generation: 0,
                    wants_lines: detail == Detail::Lines,
                    file_name,
                };
                for (&index, name) in indexes.iter().zip(self.files.names(request)) {
                    names[index] = name;
                }
            }
        }
        names
    }

    /// The binaries that a path or a file's name stands for in these processes, with what matches `pattern` in each.
    /// With `has_roots`, also those in their roots that they have yet to load.
    pub fn probe(
        &mut self,
        (pids, has_roots): (&[u32], bool),
        wanted: &str,
        is_usdt: bool,
        pattern: &str,
    ) -> Result<Vec<Probed>, ProbeError> {
        let viewpoints = Vec::from_iter(pids.iter().map(|&pid| self.viewpoints.refresh(pid)));
        let own = self.viewpoints.refresh(std::process::id());
        crate::target::binaries::probe(&mut self.files, (&viewpoints, has_roots, &own), wanted, is_usdt, pattern)
    }

    /// Why names or stacks are missing, as sentences for the user. Each is given once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.files.take_warnings()
    }

    /// The helper's process, if it is running in one.
    pub fn helper_pid(&self) -> Option<u32> {
        self.files.helper_pid()
    }

    /// The CPU time that the helper has used, by its own account.
    pub fn helper_cpu_time(&self) -> Duration {
        self.files.helper_cpu_time()
    }
}

impl<'a> RawSample<'a> {
    fn pieces(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        std::iter::once(self.stack).chain(self.more.iter().map(|(_, bytes)| &bytes[..]))
    }
}

fn locate(space: Option<&Space>, address: Address) -> Location {
    let address = address.for_lookup();
    let is_kernel = address >> 63 == 1;
    let elsewhere = Location { file: if is_kernel { FileId::KERNEL } else { FileId::UNKNOWN }, offset: address };
    space.and_then(|space| space.locate(address)).unwrap_or(elsewhere)
}
