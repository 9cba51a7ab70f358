//! The helper's side: it parses what it is handed, and can open nothing.

use std::cell::Cell;
use std::convert::Infallible;
use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use hiprofiler_channel::{Channel, ChannelError};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Resource, Rlimit};
use rustix::time::{ClockId, clock_gettime};

use super::wire::{self, LoadRequest, Loaded, MAX_FRAME_BYTES, NameRequest, Reply, Request, UnwindRequest};
use crate::target::{Stamp, nanoseconds};
use crate::{Binary, Detail, JitDump, Name, Registers, Space, SymbolTable};

/// Mapped files do not count: this is for tables and for debug info that was compressed.
const DATA_BYTES: u64 = 2 << 30;
const MAX_JIT_MAP_BYTES: u64 = 256 << 20;
const MORE_CALLS: &[libc::c_long] = &[libc::SYS_recvmsg, FSTAT, libc::SYS_pread64, libc::SYS_madvise];
const FSTAT: libc::c_long = cfg_select! {
    target_arch = "arm" => libc::SYS_fstat64,
    _ => libc::SYS_fstat,
};

/// Confines this process, and serves the daemon on standard input until that closes.
pub fn helper_main() -> ExitCode {
    // SAFETY: the daemon passes the socket as standard input, and nothing else in this process uses that.
    let mut channel = Channel::new(unsafe { UnixStream::from_raw_fd(0) });
    // Or `top` and our own reports would call it `exe`.
    let _ = rustix::thread::set_name(c"hiprofiler-stacks");
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    if let Err(error) = hiprofiler_confine::confine(DATA_BYTES, MORE_CALLS) {
        let _ = channel.send(&Reply { failure: format!("it cannot be confined: {error}"), ..Reply::default() }, &[]);
        return ExitCode::FAILURE;
    }
    if matches!(serve(channel), Err(ChannelError::Closed)) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Answers until the channel fails, which is how a helper is told to end.
pub(super) fn serve(mut channel: Channel) -> Result<Infallible, ChannelError> {
    let (mut library, mut bulk, mut reply) = (Library::default(), Vec::new(), Reply::default());
    loop {
        reply.cpu_time_ns = nanoseconds(clock_gettime(ClockId::ThreadCPUTime));
        channel.send(&reply, &[])?;
        let file = channel.receive_file()?;
        let (request, size) = channel.receive(MAX_FRAME_BYTES)?;
        bulk.clear();
        channel.read(size, &mut bulk)?;
        let answer = library.answer(request, &bulk, file.map(File::from));
        reply = answer.unwrap_or_else(|error| Reply { failure: error.to_string(), ..Reply::default() });
    }
}

/// Why a request failed, as a phrase for the user.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("too many files are open: raise `ulimit -Hn`")]
    NoDescriptor,
    #[error("the binary is not loaded")]
    NotLoaded,
    #[error("the samples are damaged")]
    DamagedSamples,
    #[error("another file has taken its place")]
    Replaced,
    #[error("it was overwritten during the capture")]
    Overwritten,
    #[error(transparent)]
    Binary(#[from] crate::BinaryError),
    #[error(transparent)]
    Probing(#[from] crate::probing::ProbingError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

#[derive(Default)]
struct Library {
    binaries: FxHashMap<u32, Watched>,
    jit_maps: FxHashMap<u32, SymbolTable>,
    jit_dumps: FxHashMap<u32, JitDump>,
}

/// A mapping shows a file as it is now, so one that was overwritten in place must no longer be read.
struct Watched {
    binary: Binary,
    files: Vec<(File, Stamp)>,
    /// Whether it has been read since its pages were released.
    is_touched: Cell<bool>,
}

impl Watched {
    fn is_intact(&self) -> bool {
        self.is_touched.set(true);
        self.files.iter().all(|(file, stamp)| Stamp::of(file).is_ok_and(|now| now == *stamp))
    }

    /// Most pages are read once, to make a table. They stay in the kernel's cache.
    fn release_pages(&self) {
        for bytes in std::iter::once(&self.binary).chain(self.binary.companions()).map(Binary::bytes) {
            let start = bytes.as_ptr().cast_mut().cast();
            // SAFETY: every binary here is a mapping of a file that we never write to, so its pages come back the same.
            _ = unsafe { rustix::mm::madvise(start, bytes.len(), rustix::mm::Advice::LinuxDontNeed) };
        }
    }
}

impl Library {
    fn answer(&mut self, request: Request, bulk: &[u8], file: Option<File>) -> Result<Reply, Failure> {
        let file = file.ok_or(Failure::NoDescriptor);
        let mut reply = Reply::default();
        let asked = if let Request::Name(NameRequest { file, .. }) | Request::Probe { file, .. } = request {
            Some(file)
        } else {
            None
        };
        match request {
            Request::GivePart(id, part) => {
                self.binaries.get(&id).ok_or(Failure::NotLoaded)?.binary.give_part(part, file.as_ref().ok())
            }
            Request::Load(request) => reply.loaded = Some(self.load(&request, file?)?),
            Request::Attach(id) => {
                let (file, watched) = (file?, self.binaries.get_mut(&id).ok_or(Failure::NotLoaded)?);
                let (stamp, before) = (Stamp::of(&file)?, watched.binary.companions().len());
                watched.binary.attach(Binary::from_file(&file)?);
                if watched.binary.companions().len() > before {
                    watched.files.push((file, stamp));
                }
            }
            Request::LoadJitMap(id) => {
                let file = file?;
                let mut text = vec![0; Stamp::of(&file)?.size.min(MAX_JIT_MAP_BYTES) as usize];
                file.read_exact_at(&mut text, 0)?;
                self.jit_maps.insert(id, SymbolTable::from_perf_map(&String::from_utf8_lossy(&text)));
            }
            Request::FollowJitDump(id) => {
                let file = file?;
                let read = |offset, most| {
                    let mut bytes = vec![0; most];
                    let count = file.read_at(&mut bytes, offset).unwrap_or(0);
                    bytes.truncate(count);
                    bytes
                };
                reply.reuses = self.jit_dumps.entry(id).or_default().follow(Stamp::of(&file)?.size, read);
            }
            Request::Unload(ids) => {
                self.binaries.values().filter(|it| it.is_touched.replace(false)).for_each(Watched::release_pages);
                for id in ids {
                    _ = (self.binaries.remove(&id), self.jit_maps.remove(&id), self.jit_dumps.remove(&id));
                }
                hiprofiler_access::allocator::return_freed_memory();
            }
            Request::Unwind(request) => reply.stacks = self.unwind(&request, bulk).ok_or(Failure::DamagedSamples)?,
            Request::Name(request) => reply.names = self.names(&request)?,
            Request::ArmRule(file, offset, was_interrupted, is_thumb) => {
                let watched = self.binaries.get(&file).filter(|watched| watched.is_intact());
                reply.arm_rule =
                    watched.map(|it| it.binary.arm_rule(offset, was_interrupted, is_thumb)).unwrap_or_default();
            }
            Request::RuntimeSymbols(file, lists) => {
                let binary = &self.binaries.get(&file).ok_or(Failure::NotLoaded)?.binary;
                reply.symbols = lists.iter().map(|names| binary.runtime_symbols(names)).collect();
            }
            Request::Probe { file, is_usdt, pattern } => {
                let binary = &self.binaries.get(&file).ok_or(Failure::NotLoaded)?.binary;
                reply.found = if is_usdt { binary.usdt(&pattern) } else { binary.functions(&pattern) }?;
            }
        }
        reply.wanted =
            asked.and_then(|id| self.binaries.get(&id)).map_or(Vec::new(), |it| it.binary.take_wanted_parts());
        Ok(reply)
    }

    fn load(&mut self, request: &LoadRequest, file: File) -> Result<Loaded, Failure> {
        let stamp = Stamp::of(&file)?;
        let (binary, member, range) = Binary::from_mapped(&file, request.offset)?;
        if !request.build_id.is_empty() && !binary.has_build_id(&request.build_id) {
            return Err(Failure::Replaced);
        }
        let loaded = Loaded {
            build_id: binary.build_id().into(),
            segments: binary.segments().into(),
            debug_link: binary.debug_link().into(),
            member,
            start: range.start as u64,
            end: range.end as u64,
        };
        self.binaries.insert(request.file, Watched { binary, files: vec![(file, stamp)], is_touched: true.into() });
        Ok(loaded)
    }

    fn unwind(&self, request: &UnwindRequest, mut bulk: &[u8]) -> Option<Vec<wire::Stack>> {
        let spaces: Vec<Space> = request.spaces.iter().map(Space::from).collect();
        let mut checked = FxHashSet::default();
        let mut unwind = |sample: &wire::Sample| {
            let (space, stack) = (spaces.get(sample.space as usize)?, bulk.split_off(..sample.stack_bytes as usize)?);
            let code_at = |address| {
                let location = space.locate(address)?;
                let id = location.file.0;
                let is_intact = |watched: &&Watched| checked.contains(&id) || watched.is_intact() && checked.insert(id);
                Some(self.binaries.get(&id).filter(is_intact).map(|watched| (&watched.binary, location.offset)))
            };
            let more = sample.more.iter().map(|&(address, size)| Some((address, bulk.split_off(..size as usize)?)));
            let (more, registers) = (more.collect::<Option<Vec<_>>>()?, Registers::from_words(&sample.registers)?);
            Some(wire::Stack::new(crate::unwind(registers, stack, &more, code_at)))
        };
        request.samples.iter().map(&mut unwind).collect()
    }

    fn names(&self, request: &NameRequest) -> Result<Vec<Name>, Failure> {
        let offsets = request.offsets.iter().copied();
        let (map, dump) = (self.jit_maps.get(&request.file), self.jit_dumps.get(&request.file));
        if map.is_some() || dump.is_some() {
            let find =
                |address| dump.and_then(|it| it.find(request.generation, address)).or_else(|| map?.find(address));
            return Ok(offsets.map(|address| Name { address, symbol: find(address), lines: Vec::new() }).collect());
        }
        let Some(watched) = self.binaries.get(&request.file) else { return Ok(Vec::new()) };
        if !watched.is_intact() {
            return Err(Failure::Overwritten);
        }
        let detail = if request.wants_lines { Detail::Lines } else { Detail::Symbols };
        let names = offsets.map(|offset| watched.binary.name_or_start(offset, detail, &request.file_name)).collect();
        watched.is_intact().then_some(names).ok_or(Failure::Overwritten)
    }
}
