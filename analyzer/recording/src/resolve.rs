//! Names addresses: from symfs, from the file's own symbols, or from this machine if it has the very same binary.

use std::cell::OnceCell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hiprofiler_perf_data::{TRUNCATED_FRAME, feature};
use hiprofiler_profile::TRUNCATED;
use hiprofiler_stacks::{Address, Detail, FileId, Location, Mapping, Name, Space, Symbol, SymbolTable};
use hiprofiler_stacks::{Binary as Elf, find_binary, kernel_build_id, own_vdso};
use rustc_hash::FxHashMap;

use crate::embedded::{self, Embedded};
use crate::file::PerfFile;
use crate::{Binary, Place, Recording};

const KERNEL: &str = "[kernel.kallsyms]";

struct Mapped {
    binary: Binary,
    /// Whether the file at its path here has the inode that was mapped.
    is_here: bool,
    is_jit: bool,
    elf: OnceCell<Option<Elf>>,
    jit_map: OnceCell<SymbolTable>,
}

pub struct Resolver<'a> {
    symfs: &'a [PathBuf],
    embedded: FxHashMap<String, Embedded>,
    build_ids: FxHashMap<String, Vec<u8>>,
    is_this_machine: bool,
    /// By [`FileId`].
    mapped: Vec<Mapped>,
    ids: FxHashMap<(Binary, bool), FileId>,
    /// A kernel symbol, and its address during the recording.
    kernel_anchor: Option<(String, u64)>,
    /// With how far the kernel has moved since.
    local_kernel: OnceCell<Option<(SymbolTable, u64)>>,
    places: FxHashMap<(Location, Address), u32>,
}

impl<'a> Resolver<'a> {
    pub fn new(file: &PerfFile, symfs: &'a [PathBuf]) -> Self {
        let mut resolver = Self {
            symfs,
            embedded: embedded::read(file),
            build_ids: file.build_ids(),
            is_this_machine: file
                .text(feature::HOSTNAME)
                .is_none_or(|name| name.as_bytes() == rustix::system::uname().nodename().to_bytes()),
            mapped: Vec::new(),
            ids: FxHashMap::default(),
            kernel_anchor: None,
            local_kernel: OnceCell::new(),
            places: FxHashMap::default(),
        };
        // As `FileId::UNKNOWN` and `FileId::KERNEL`.
        for path in ["[unknown]", KERNEL] {
            resolver.identify(0, &Mapping { path: path.into(), ..Mapping::default() });
        }
        resolver
    }

    /// The location of a mapping's start.
    pub fn identify(&mut self, pid: u32, mapping: &Mapping) -> Location {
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
            |inode: hiprofiler_stacks::Inode| Path::new(&path).metadata().is_ok_and(|it| it.ino() == inode.number);
        let is_here = self.is_this_machine && build_id.is_empty() && mapping.inode.is_some_and(has_inode);
        let file = *self.ids.entry((Binary { path, build_id }, is_here)).or_insert_with_key(|(binary, _)| {
            let (elf, jit_map) = Default::default();
            self.mapped.push(Mapped { binary: binary.clone(), is_here, is_jit, elf, jit_map });
            FileId(self.mapped.len() as u32 - 1)
        });
        Location { file, offset: if is_jit { mapping.start } else { mapping.offset } }
    }

    /// The binary itself, if it can be found.
    pub fn elf(&self, file: FileId) -> Option<&Elf> {
        let Mapped { binary: Binary { path, build_id }, is_here, elf, .. } = &self.mapped[file.0 as usize];
        let vdso = || Elf::from_file(&own_vdso().ok()?).ok().filter(|vdso| vdso.has_build_id(build_id));
        let find = || find_binary(self.symfs, path, build_id, *is_here).or_else(|| (path == "[vdso]").then(vdso)?);
        elf.get_or_init(find).as_ref()
    }

    /// The index of an address among the recording's places.
    pub fn place(&mut self, space: &Space, address: Address, is_kernel: bool, recording: &mut Recording) -> u32 {
        let looked_up = address.for_lookup();
        let elsewhere = Location { file: if is_kernel { FileId::KERNEL } else { FileId::UNKNOWN }, offset: looked_up };
        let location = space.locate(looked_up).unwrap_or(elsewhere);
        if let Some(&place) = self.places.get(&(location, address)) {
            return place;
        }
        let binary = self.mapped[location.file.0 as usize].binary.clone();
        let (binary, name) = match address.raw() {
            TRUNCATED_FRAME => {
                let symbol = Some(Symbol { name: TRUNCATED.into(), ..Symbol::default() });
                (Binary { path: TRUNCATED.into(), build_id: Vec::new() }, Name { symbol, ..Name::default() })
            }
            _ if is_kernel => (binary, self.name_in_kernel(location, looked_up)),
            _ => (binary, self.name(location, looked_up)),
        };
        let offset = location.offset.wrapping_add(address.raw() - looked_up);
        recording.places.push(Place {
            address: address.raw(),
            binary: recording.binaries.number(binary),
            offset,
            name,
        });
        *self.places.entry((location, address)).or_insert(recording.places.len() as u32 - 1)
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
            (found, embedded) => found.or(embedded).unwrap_or(Name { address: offset, ..Name::default() }),
        }
    }

    fn read_jit_map(&self, path: &str) -> SymbolTable {
        let in_symfs = self.symfs.iter().map(|folder| hiprofiler_stacks::cache_path(folder, path, &[]));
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
