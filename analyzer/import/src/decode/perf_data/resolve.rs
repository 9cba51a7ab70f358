//! Names addresses: from symfs, from the file's own symbols, or from this machine if it has the very same binary.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hiprofiler_perf_data::feature;
use hiprofiler_portable::{IS_LINUX, Identity};
use hiprofiler_stack_format::{Frame, FrameKind};
use hiprofiler_symbols::{Address, Detail, FileId, Location, Mapping, Name, Space, Symbol, SymbolTable};
use hiprofiler_symbols::{Binary as Elf, find_binary, kernel_build_id, own_vdso};
use rustc_hash::FxHashMap;

use super::embedded::{self, Embedded};
use super::framing::Framed;
use crate::decode::stacks::{StackTables, named};

const KERNEL: &str = "[kernel.kallsyms]";

#[derive(Clone, PartialEq, Eq, Hash)]
struct Binary {
    path: String,
    build_id: Vec<u8>,
}

struct Mapped {
    binary: Binary,
    /// Whether the file at its path here has the inode that was mapped.
    is_here: bool,
    is_jit: bool,
    /// The file offset up to which it was mapped for execution.
    code_end: u64,
    elf: OnceCell<Option<Elf>>,
    jit_map: OnceCell<SymbolTable>,
}

pub struct Resolver<'a> {
    symfs: &'a [PathBuf],
    embedded: FxHashMap<String, Embedded>,
    build_ids: HashMap<String, Vec<u8>>,
    is_this_machine: bool,
    /// By [`FileId`].
    mapped: Vec<Mapped>,
    ids: FxHashMap<(Binary, bool), FileId>,
    /// A kernel symbol, and its address during the recording.
    kernel_anchor: Option<(String, u64)>,
    /// With how far the kernel has moved since.
    local_kernel: OnceCell<Option<(SymbolTable, u64)>>,
    frames: FxHashMap<(Location, Address), u32>,
    pub warnings: RefCell<Vec<String>>,
}

impl<'a> Resolver<'a> {
    pub fn new(file: &Framed, symfs: &'a [PathBuf]) -> Self {
        let mut resolver = Self {
            symfs,
            embedded: embedded::read(file),
            build_ids: file.build_ids(),
            is_this_machine: IS_LINUX && file.text(feature::HOSTNAME).is_none_or(|name| is_own_hostname(&name)),
            mapped: Vec::new(),
            ids: FxHashMap::default(),
            kernel_anchor: None,
            local_kernel: OnceCell::new(),
            frames: FxHashMap::default(),
            warnings: RefCell::default(),
        };
        // As `FileId::UNKNOWN` and `FileId::KERNEL`.
        for path in ["[unknown]", KERNEL] {
            resolver.identify(0, &Mapping { path: path.into(), ..Mapping::default() }, false);
        }
        resolver
    }

    /// The location of a mapping's start.
    pub fn identify(&mut self, pid: i32, mapping: &Mapping, is_code: bool) -> Location {
        let mut path = mapping.original_path().to_string_lossy().into_owned();
        if let Some(anchor) = path.strip_prefix(KERNEL).filter(|_| !self.mapped.is_empty() && mapping.end != 0) {
            self.kernel_anchor = Some((anchor.into(), mapping.offset));
            return Location { file: FileId::KERNEL, offset: mapping.start };
        }
        self.embedded.get_mut(&path).into_iter().for_each(|embedded| embedded.note_mapping(mapping.offset));
        let is_jit = mapping.is_anonymous() && !self.embedded.contains_key(&path);
        if is_jit {
            path = format!("/tmp/perf-{pid}.map");
        }
        let known =
            [Some(&mapping.build_id), self.build_ids.get(&path), self.embedded.get(&path).map(|it| &it.build_id)];
        let build_id =
            known.into_iter().flatten().find(|id| id.iter().any(|&byte| byte != 0)).cloned().unwrap_or_default();
        let has_inode =
            |inode: hiprofiler_symbols::Inode| Identity::at(Path::new(&path)).is_ok_and(|it| it.inode == inode.number);
        let is_here = self.is_this_machine && build_id.is_empty() && mapping.inode.is_some_and(has_inode);
        let file = *self.ids.entry((Binary { path, build_id }, is_here)).or_insert_with_key(|(binary, _)| {
            let (elf, jit_map) = Default::default();
            self.mapped.push(Mapped { binary: binary.clone(), is_here, is_jit, code_end: 0, elf, jit_map });
            FileId(self.mapped.len() as u32 - 1)
        });
        let (code_end, size) = (&mut self.mapped[file.0 as usize].code_end, mapping.end - mapping.start);
        *code_end = if is_code { mapping.offset.saturating_add(size).max(*code_end) } else { *code_end };
        Location { file, offset: if is_jit { mapping.start } else { mapping.offset } }
    }

    /// The binary itself, if it can be found.
    pub fn elf(&self, file: FileId) -> Option<&Elf> {
        let Mapped { binary: Binary { path, build_id }, is_here, elf, .. } = &self.mapped[file.0 as usize];
        let vdso = || Elf::parse(own_vdso()?).ok().filter(|vdso| vdso.has_build_id(build_id));
        let find = || find_binary(self.symfs, path, build_id, *is_here).or_else(|| (path == "[vdso]").then(vdso)?);
        let is_sure = *is_here || !build_id.is_empty();
        elf.get_or_init(|| find().filter(|found| is_sure || self.may_be(&self.mapped[file.0 as usize], found))).as_ref()
    }

    /// With no build id, only its functions and the size of its code can tell another build.
    fn may_be(&self, Mapped { binary: Binary { path, .. }, code_end, .. }: &Mapped, found: &Elf) -> bool {
        let ends = found.segments().iter().filter(|it| it.is_executable).map(|it| it.offset.saturating_add(it.size));
        let ends_alike =
            |end: u64| [4, 16, 64].iter().any(|kib| end.checked_next_multiple_of(kib << 10) == Some(*code_end));
        let (is_taken, why) = match self.embedded.get(path).and_then(|embedded| embedded.agrees_with(found)) {
            Some(true) => return true,
            Some(false) => (false, "has other functions, so it gives no names"),
            // Where the code comes first, a loader maps the whole image as code before it maps the rest over that.
            None if ends.max().into_iter().chain([found.image_bytes()]).any(ends_alike) => {
                (true, "could only be checked by the size of its code")
            }
            None => (false, "has code of another size, so it gives no names"),
        };
        let path = hiprofiler_text::for_terminal(path);
        self.warnings.borrow_mut().push(format!("{path} was recorded with no build id, and the file in --symfs {why}"));
        is_taken
    }

    /// The number of the frame at an address.
    pub fn frame(&mut self, space: &Space, address: Address, is_kernel: bool, tables: &mut StackTables) -> u32 {
        let process_address = address.for_lookup();
        let file = if is_kernel { FileId::KERNEL } else { FileId::UNKNOWN };
        let location = space.locate(process_address).unwrap_or(Location { file, offset: process_address });
        if let Some(&frame) = self.frames.get(&(location, address)) {
            return frame;
        }
        let Binary { path, build_id } = &self.mapped[location.file.0 as usize].binary;
        let (kind, name) = match is_kernel {
            true => (FrameKind::Kernel, self.name_in_kernel(location, process_address)),
            false => (FrameKind::Native, self.name(location, process_address)),
        };
        let (binary, is_call) = (tables.binary(path, build_id), matches!(address, Address::Return(_)));
        let frame =
            Frame { kind: kind.into(), binary, offset: location.offset, process_address, is_call, ..Frame::default() };
        *self.frames.entry((location, address)).or_insert(tables.frame(named(frame, name)))
    }

    fn name(&self, Location { file, offset }: Location, address: u64) -> Name {
        let mapped = &self.mapped[file.0 as usize];
        let embedded = self.embedded.get(&mapped.binary.path).map(|embedded| embedded.name(offset, address));
        if mapped.is_jit && embedded.is_none() {
            let symbol = mapped.jit_map.get_or_init(|| self.read_jit_map(&mapped.binary.path)).find(address);
            return Name { address, symbol, lines: Vec::new() };
        }
        let is_wanted = file != FileId::UNKNOWN && (embedded.is_none() || !self.symfs.is_empty());
        match (is_wanted.then(|| self.elf(file)).flatten().map(|elf| elf.name(offset, Detail::Lines)), embedded) {
            (Some(found), Some(embedded)) if found.symbol.is_none() || found.lines.len() < embedded.lines.len() => {
                embedded
            }
            (Some(Name { symbol: None, .. }), None) if let Some(elf) = self.elf(file) => {
                elf.name_or_start(offset, Detail::Lines, mapped.binary.path.rsplit('/').next().unwrap_or_default())
            }
            (found, embedded) => found.or(embedded).unwrap_or(Name { address: offset, ..Name::default() }),
        }
    }

    fn read_jit_map(&self, path: &str) -> SymbolTable {
        let in_symfs = self.symfs.iter().map(|folder| hiprofiler_symbols::cache_path(folder, path, &[]));
        let mut places = in_symfs.chain(self.is_this_machine.then(|| path.into())).filter(|place| place.is_file());
        let text = places.find_map(|place| std::fs::read(place).ok()).unwrap_or_default();
        SymbolTable::from_perf_map(&String::from_utf8_lossy(&text))
    }

    fn name_in_kernel(&self, location: Location, address: u64) -> Name {
        let tables = [&*self.mapped[location.file.0 as usize].binary.path, KERNEL].map(|path| self.embedded.get(path));
        let embedded = tables.iter().flatten().find_map(|embedded| embedded.name_at(address).symbol);
        let local = || {
            let (table, moved) = self.local_kernel.get_or_init(|| self.read_local_kernel()).as_ref()?;
            // After a reboot the kernel has moved as a whole, and its modules anywhere.
            let symbol =
                table.find(address.wrapping_add(*moved)).filter(|_| *moved == 0 || location.file == FileId::KERNEL)?;
            Some(Symbol { address: symbol.address.wrapping_sub(*moved), ..symbol })
        };
        Name { address, symbol: embedded.or_else(local), lines: Vec::new() }
    }

    fn read_local_kernel(&self) -> Option<(SymbolTable, u64)> {
        let (anchor, then) = self.kernel_anchor.as_ref().filter(|(anchor, then)| !anchor.is_empty() && *then != 0)?;
        kernel_build_id().filter(|id| self.mapped[FileId::KERNEL.0 as usize].binary.build_id.starts_with(id))?;
        let text = std::fs::read_to_string("/proc/kallsyms").ok()?;
        let line = text.lines().find(|line| line.rsplit(' ').next() == Some(anchor))?;
        let now = u64::from_str_radix(line.split(' ').next()?, 16).ok()?;
        Some((SymbolTable::from_kallsyms(&text), now.wrapping_sub(*then)))
    }
}

fn is_own_hostname(name: &str) -> bool {
    std::fs::read("/proc/sys/kernel/hostname").is_ok_and(|own| own.strip_suffix(b"\n") == Some(name.as_bytes()))
}
