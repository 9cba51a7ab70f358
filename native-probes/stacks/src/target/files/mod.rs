//! Gives each version of each mapped file an id, and hands it to the helper.

mod jit_dumps;
mod vdso;

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use hiprofiler_access::clock::boot_ns;
use rustc_hash::FxHashMap;

pub(crate) use self::jit_dumps::is_dump;
use super::Stamp;
use super::kernel_names::KernelNames;
use super::link::{Link, Unanswered};
use super::rights::Rights;
use super::viewpoint::Viewpoint;
use crate::helper::wire::{LoadRequest, Loaded, NameRequest, Reply, Request};
use crate::probing::Found;
use crate::{FileId, FileInfo, FileKind, Location, Mapping, Name, Options};
use crate::{kernel_build_id, search};

const VDSO: &str = "[vdso]";

/// An archive holds several binaries, each in its range of the file.
type Members = Vec<(Range<u64>, FileId)>;

pub(crate) struct Files {
    entries: FxHashMap<FileId, Entry>,
    count: u32,
    /// By process, for those whose JIT writes one.
    dumps: FxHashMap<u32, jit_dumps::Dump>,
    by_stamp: FxHashMap<(Stamp, PathBuf), Members>,
    /// Each process's compiled code, with when the process started.
    by_process: FxHashMap<u32, (u64, FileId)>,
    /// The vDSO, and files that could not be opened.
    by_path: FxHashMap<(PathBuf, Vec<u8>), FileId>,
    kernel: KernelNames,
    symfs: Vec<PathBuf>,
    injected: &'static [(&'static str, &'static [u8])],
    pub(super) callers_rights: Rights,
    link: Link,
}

struct Entry {
    info: FileInfo,
    source: Source,
    /// When a process was last seen to have it mapped.
    used_ns: u64,
}

/// How to find a file again. No descriptor is kept, since a machine has more binaries than a process may hold open.
#[derive(Clone)]
enum Source {
    /// With the reason, which is told only if a name is asked for.
    Nothing(Option<String>),
    /// The vDSO, or code that we have injected.
    Own(&'static [u8]),
    Mapped {
        viewpoint: Viewpoint,
        time_ns: u64,
        mapping: Mapping,
    },
    /// With the version of the map that the helper has.
    Jit(Viewpoint, Option<Stamp>),
    /// A JIT's code in a place that has been reused so often.
    Reused(FileId, u32),
}

impl Files {
    pub(crate) fn new(options: Options) -> Self {
        let (uid, gid) = options.guest.map_or((0, 0), |guest| (guest.uid, guest.gid));
        let mut files = Self {
            entries: FxHashMap::default(),
            count: 0,
            dumps: FxHashMap::default(),
            by_stamp: FxHashMap::default(),
            by_process: FxHashMap::default(),
            by_path: FxHashMap::default(),
            kernel: KernelNames::default(),
            symfs: options.symfs,
            injected: options.injected,
            callers_rights: Rights { uid, gid, groups: Vec::new() },
            link: Link::new(options.helper),
        };
        files.add("[unknown]".into(), FileKind::Unreadable, Source::Nothing(None));
        let kernel = files.add("[kernel.kallsyms]".into(), FileKind::Kernel, Source::Nothing(None));
        files.entry(kernel).info.build_id = kernel_build_id().unwrap_or_default();
        files
    }

    fn add(&mut self, path: String, kind: FileKind, source: Source) -> FileId {
        let (file, info) = (FileId(self.count), FileInfo { path, kind, build_id: Vec::new(), segments: Vec::new() });
        self.count += 1;
        self.entries.insert(file, Entry { info, source, used_ns: boot_ns() });
        file
    }

    fn entry(&mut self, file: FileId) -> &mut Entry {
        let file = if self.entries.contains_key(&file) { file } else { FileId::UNKNOWN };
        self.entries.get_mut(&file).expect("the unknown file is never evicted")
    }

    pub(crate) fn info(&self, file: FileId) -> &FileInfo {
        &self.entries.get(&file).unwrap_or(&self.entries[&FileId::UNKNOWN]).info
    }

    /// Forgets the files that have been out of use for longest. The latest may yet be asked for lines, or run again.
    pub(crate) fn evict(&mut self, in_use: impl Iterator<Item = FileId>) {
        const MOST_UNUSED: usize = 128;
        let now_ns = boot_ns();
        for file in in_use
            .chain([FileId::UNKNOWN, FileId::KERNEL])
            .chain(self.dumps.values().map(|it| it.file).collect::<Vec<_>>())
        {
            self.entry(file).used_ns = now_ns;
        }
        let mut unused =
            Vec::from_iter(self.entries.iter().map(|(&file, it)| (it.used_ns, file)).filter(|it| it.0 < now_ns));
        unused.sort_unstable();
        unused.truncate(unused.len().saturating_sub(MOST_UNUSED));
        unused.iter().for_each(|(_, file)| _ = self.entries.remove(file));
        let is_kept = |file: &FileId| self.entries.contains_key(file);
        self.by_stamp.values_mut().for_each(|members| members.retain(|(_, file)| is_kept(file)));
        self.by_stamp.retain(|_, members| !members.is_empty());
        self.by_process.retain(|_, (_, file)| is_kept(file));
        self.by_path.retain(|_, file| is_kept(file));
        _ = self.link.ask(&Request::Unload(unused.iter().map(|(_, file)| file.0).collect()), &[], None);
    }

    /// The location of a mapping's start.
    pub(crate) fn identify(&mut self, viewpoint: &Viewpoint, time_ns: u64, mapping: &Mapping) -> Location {
        self.revive();
        if mapping.is_anonymous() {
            let known = self.by_process.get(&viewpoint.pid).filter(|known| known.0 == viewpoint.started_ns);
            let file = known.map(|known| known.1).unwrap_or_else(|| {
                self.add(
                    format!("/tmp/perf-{}.map", viewpoint.pid),
                    FileKind::Jit,
                    Source::Jit(viewpoint.clone(), None),
                )
            });
            self.by_process.insert(viewpoint.pid, (viewpoint.started_ns, file));
            return Location { file, offset: mapping.start };
        }
        if is_dump(mapping) {
            return self.note_dump(viewpoint, time_ns, mapping);
        }
        if mapping.path == Path::new(VDSO) {
            let source = vdso::of(viewpoint.pid, mapping).map_or(Source::Nothing(None), Source::Own);
            return Location { file: self.by_path(Path::new(VDSO), &[], source), offset: 0 };
        }
        let memfd = mapping.path.to_str().and_then(|path| path.strip_prefix("/memfd:")).unwrap_or_default();
        if let Some(&(name, image)) = self.injected.iter().find(|(name, _)| memfd.starts_with(name)) {
            let file = self.by_path(Path::new(&format!("[{name}]")), &[], Source::Own(image));
            return Location { file, offset: mapping.offset };
        }
        let opened = viewpoint.open_mapped(time_ns, mapping).and_then(|file| Ok((Stamp::of(&file)?, file)));
        let (stamp, opened) = match opened {
            Ok(opened) => opened,
            Err(error) => return self.unreadable(mapping, error.to_string()),
        };
        // A JIT may write its code through one mapping of a memfd, and run it through another.
        let mut start = [0; 4];
        if !memfd.is_empty() && opened.read_exact_at(&mut start, 0).is_ok() && start != *b"\x7fELF" {
            return self.identify(
                viewpoint,
                time_ns,
                &Mapping { start: mapping.start, end: mapping.end, ..Mapping::default() },
            );
        }
        let key = (stamp, mapping.original_path().to_owned());
        let is_wanted = |info: &FileInfo| {
            mapping.build_id.is_empty() || !info.build_id.is_empty() && mapping.build_id.starts_with(&info.build_id)
        };
        let mut known = self.by_stamp.get(&key).into_iter().flatten();
        let (range, file) =
            match known.find(|(range, file)| range.contains(&mapping.offset) && is_wanted(self.info(*file))) {
                Some(known) => known.clone(),
                None => {
                    let source = Source::Mapped { viewpoint: viewpoint.clone(), time_ns, mapping: mapping.clone() };
                    let file = self.add(key.1.to_string_lossy().into(), FileKind::Unreadable, source);
                    let range = self.load(file, &opened).unwrap_or(0..u64::MAX);
                    self.by_stamp.entry(key).or_default().push((range.clone(), file));
                    (range, file)
                }
            };
        Location { file, offset: mapping.offset.saturating_sub(range.start) }
    }

    /// The next program of a process compiles other code, perhaps to the same addresses.
    pub(crate) fn forget_compiled(&mut self, pid: u32) {
        self.by_process.remove(&pid);
        self.dumps.remove(&pid);
    }

    fn unreadable(&mut self, mapping: &Mapping, reason: String) -> Location {
        let has_build_id = |entry: &Entry| entry.info.kind == FileKind::Elf && entry.info.build_id == mapping.build_id;
        let file = match self.entries.iter().find(|(_, entry)| !mapping.build_id.is_empty() && has_build_id(entry)) {
            Some((&file, _)) => file,
            None => {
                let source = Source::Nothing(mapping.path.is_absolute().then_some(reason));
                self.by_path(mapping.original_path(), &mapping.build_id, source)
            }
        };
        Location { file, offset: mapping.offset }
    }

    fn by_path(&mut self, path: &Path, build_id: &[u8], source: Source) -> FileId {
        // There is more than one vDSO.
        let image = if let Source::Own(image) = source { Some(image.as_ptr().addr().to_ne_bytes()) } else { None };
        let key = (path.to_owned(), image.map_or_else(|| build_id.to_vec(), Vec::from));
        if let Some(&file) = self.by_path.get(&key) {
            return file;
        }
        let file = self.add(path.to_string_lossy().into(), FileKind::Unreadable, source);
        self.entry(file).info.build_id = build_id.into();
        self.by_path.insert(key, file);
        self.reload(file);
        file
    }

    /// Has the helper read a file and its debug files, and returns the binary's range in it.
    fn load(&mut self, file: FileId, opened: &File) -> Option<Range<u64>> {
        // Until this succeeds, the file is not offered to another helper: it may be what kills them.
        let source = std::mem::replace(&mut self.entry(file).source, Source::Nothing(None));
        let (viewpoint, mapping) = match &source {
            Source::Mapped { viewpoint, mapping, .. } => (Some(viewpoint), mapping.clone()),
            _ => (None, Mapping::default()),
        };
        let request = LoadRequest { file: file.0, offset: mapping.offset, build_id: mapping.build_id.clone() };
        let Loaded { build_id, segments, debug_link, member, start, end } =
            match self.link.ask(&Request::Load(request), &[], Some(opened)) {
                Ok(reply) => reply.loaded?,
                Err(reason) => {
                    self.entry(file).source = Source::Nothing(Some(reason.to_string()));
                    return None;
                }
            };
        let mut path = self.info(file).path.clone();
        if !member.is_empty() {
            path = format!("{}!/{member}", mapping.original_path().display());
        }
        let installed = search::installed(Path::new(&path), &build_id, &debug_link).into_iter();
        let installed = installed.filter_map(|place| viewpoint?.open(&place, |_| true).ok());
        let given = search::in_symfs(&self.symfs, Path::new(&path), &build_id).into_iter();
        for companion in
            given.filter_map(|place| self.callers_rights.open(None, &place, |_| true).ok()).chain(installed)
        {
            // What is not a debug file for this binary is simply not used.
            let _ = self.link.ask(&Request::Attach(file.0), &[], Some(&companion));
        }
        let source = if self.link.is_alive() { source } else { Source::Nothing(None) };
        *self.entry(file) =
            Entry { info: FileInfo { path, kind: FileKind::Elf, build_id, segments }, source, used_ns: boot_ns() };
        Some(start..end)
    }

    fn reload(&mut self, file: FileId) {
        let opened = match &mut self.entry(file).source {
            Source::Nothing(_) | Source::Reused(..) => return,
            Source::Jit(_, stamp) => return *stamp = None,
            Source::Own(image) => in_memory(image),
            Source::Mapped { viewpoint, time_ns, mapping } => viewpoint.open_mapped(*time_ns, mapping),
        };
        match opened {
            Ok(opened) => drop(self.load(file, &opened)),
            Err(error) => self.entry(file).source = Source::Nothing(Some(error.to_string())),
        }
    }

    fn revive(&mut self) {
        while self.link.revive() {
            self.dumps.values_mut().for_each(|dump| dump.stamp = None);
            for file in std::collections::BTreeSet::from_iter(self.entries.keys().copied()) {
                if self.link.is_alive() {
                    self.reload(file);
                }
            }
        }
    }

    pub(crate) fn ask(&mut self, request: &Request, bulk: &[&[u8]]) -> Option<Reply> {
        self.revive();
        self.link.ask(request, bulk, None).ok()
    }

    /// Asks again for as long as the helper wants further parts of the file's debug info.
    fn ask_with_parts(&mut self, file: FileId, request: &Request) -> Result<Reply, Unanswered> {
        /// A supplement, a package, and the units.
        const ROUNDS: usize = 3;
        const MOST_PARTS: usize = 1024;
        let mut reply = self.link.ask(request, &[], None)?;
        for _ in 0..ROUNDS {
            if reply.wanted.is_empty() {
                break;
            }
            for part in reply.wanted.into_iter().take(MOST_PARTS) {
                let Entry { info, source, .. } = &self.entries[&file];
                let places = |symfs| search::places_of_part(symfs, Path::new(&info.path), &part).into_iter();
                let given = places(&self.symfs).filter(|place| self.symfs.iter().any(|it| place.starts_with(it)));
                let mut given = given.filter(|place| !place.components().any(|it| it == Component::ParentDir));
                let opened =
                    given.find_map(|place| self.callers_rights.open(None, &place, |_| true).ok()).or_else(|| {
                        let Source::Mapped { viewpoint, .. } = source else { return None };
                        places(&[]).find_map(|place| viewpoint.open(&place, |_| true).ok())
                    });
                self.link.ask(&Request::GivePart(file.0, part), &[], opened.as_ref())?;
            }
            reply = self.link.ask(request, &[], None)?;
        }
        Ok(reply)
    }

    /// Has the helper read a file, with its debug files, and find what matches a pattern.
    pub(super) fn probe(
        &mut self,
        viewpoint: &Viewpoint,
        mapping: Mapping,
        opened: &File,
        is_usdt: bool,
        pattern: &str,
    ) -> Result<Found, Unanswered> {
        self.revive();
        let path = mapping.original_path().to_string_lossy().into();
        let source = Source::Mapped { viewpoint: viewpoint.clone(), time_ns: boot_ns(), mapping };
        let file = self.add(path, FileKind::Unreadable, source);
        match (self.load(file, opened), &self.entry(file).source) {
            (Some(Range { start: 1.., .. }), _) => Err(Unanswered::Failed("it is inside an archive".into())),
            (None, Source::Nothing(Some(reason))) => Err(Unanswered::Failed(reason.clone())),
            _ => {
                Ok(self.ask_with_parts(file, &Request::Probe { file: file.0, is_usdt, pattern: pattern.into() })?.found)
            }
        }
    }

    pub(crate) fn name_without_helper(&mut self, location: Location) -> Name {
        let symbol = (location.file == FileId::KERNEL).then(|| self.kernel.find(location.offset));
        if symbol == Some(None) && self.kernel.are_hidden() {
            let remedy = "it shows them only with CAP_SYSLOG, and the sysctl kernel.kptr_restrict below 2";
            self.link.warn(format!("kernel functions have no names, as /proc/kallsyms hides addresses: {remedy}"));
        }
        Name { address: location.offset, symbol: symbol.flatten(), lines: Vec::new() }
    }

    /// Empty if the file gives no names.
    pub(crate) fn names(&mut self, mut request: NameRequest) -> Vec<Name> {
        if let Source::Reused(first, generation) = self.entry(FileId(request.file)).source {
            (request.file, request.generation) = (first.0, generation);
        }
        let file = FileId(request.file);
        // Debug info is the likeliest cause of a death, so the second try leaves it out.
        for is_last_try in [false, true] {
            self.revive();
            match self.entries.get_mut(&file).map(|entry| &mut entry.source) {
                None | Some(Source::Nothing(None)) => break,
                Some(Source::Nothing(Some(reason))) => {
                    let reason = reason.clone();
                    self.link.warn(format!("{} gives no names: {reason}", self.info(file).path));
                    break;
                }
                Some(Source::Jit(viewpoint, stamp)) => {
                    if let Ok(map) = viewpoint.open_jit_map()
                        && std::mem::replace(stamp, Stamp::of(&map).ok()) != *stamp
                    {
                        let _ = self.link.ask(&Request::LoadJitMap(file.0), &[], Some(&map));
                    }
                }
                Some(_) => {}
            }
            match self.ask_with_parts(file, &Request::Name(request.clone())) {
                Ok(reply) => return reply.names,
                Err(reason) if is_last_try || self.link.is_alive() => {
                    self.link.warn(format!("{} gives no names: {reason}", self.info(file).path));
                    self.entry(file).source = Source::Nothing(None);
                }
                Err(_) => request.wants_lines = false,
            }
        }
        Vec::new()
    }

    pub(crate) fn take_warnings(&mut self) -> Vec<String> {
        self.link.take_warnings()
    }

    pub(crate) fn helper_pid(&self) -> Option<u32> {
        self.link.pid()
    }

    pub(crate) fn helper_cpu_time(&self) -> Duration {
        self.link.cpu_time()
    }
}

/// A file with these bytes, for the helper.
fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let mut copy = File::from(rustix::fs::memfd_create("code", rustix::fs::MemfdFlags::CLOEXEC)?);
    copy.write_all(bytes).map(|()| copy)
}
