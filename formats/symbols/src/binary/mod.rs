//! One ELF file, with its separate debug files. Each part is parsed when it is first needed.

pub(crate) mod data;
mod exports;
pub(crate) mod go;
mod lines;
mod parts;
pub(crate) mod plt;
pub(crate) mod symbols;

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

use bytes::Bytes;
use object::{Object, ObjectSection, ObjectSegment};
use sha2::{Digest, Sha256};

use self::go::GoTable;
pub use self::parts::Part;
use crate::unwind::{CallFrames, arm};
use crate::{Detail, Name, Segment, Symbol, SymbolTable};

/// Begins the id of a file that has no build id.
const DIGEST_MARK: &[u8] = b"code";
/// With its mark, that id is too long for perf.data's mappings, where perf would refuse the file for lacking it.
const DIGEST_BYTES: usize = 20;

/// Why a file is of no use.
#[derive(Debug, thiserror::Error)]
pub enum BinaryError {
    /// It cannot be mapped.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It is damaged, or of another format.
    #[error("it is not a valid ELF file: {0}")]
    NotElf(#[from] object::Error),
    /// It is a zip file without the library.
    #[error("the archive has no uncompressed library there")]
    NoMember,
}

/// An executable or a library, of any little-endian architecture.
pub struct Binary {
    bytes: Bytes,
    build_id: Vec<u8>,
    segments: Vec<Segment>,
    has_code: bool,
    /// The debug file's name and checksum.
    debug_link: Option<(String, u32)>,
    companions: Vec<Binary>,
    symbols: OnceCell<SymbolTable>,
    lines: OnceCell<Option<lines::Lines>>,
    parts: parts::Parts,
    go: OnceCell<Option<GoTable>>,
    call_frames: OnceCell<CallFrames>,
}

impl Binary {
    /// From a whole file's bytes.
    pub fn parse(bytes: impl Into<Bytes>) -> Result<Self, BinaryError> {
        let bytes = bytes.into();
        let file = object::File::parse(&*bytes)?;
        let segments = file.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            Segment { address: segment.address(), offset, size, is_executable: segment.permissions().executable() }
        });
        let link = file.gnu_debuglink().ok().flatten();
        let has_code = file.section_by_name(".text").is_none_or(|text| text.file_range().is_some());
        let build_id = file.build_id().ok().flatten().map(<[u8]>::to_vec);
        Ok(Self {
            build_id: build_id.or_else(|| has_code.then(|| digest_of_loaded(&file))?).unwrap_or_default(),
            segments: segments.collect(),
            has_code,
            debug_link: link.map(|(name, checksum)| (String::from_utf8_lossy(name).into(), checksum)),
            companions: Vec::new(),
            symbols: OnceCell::new(),
            lines: OnceCell::new(),
            parts: parts::Parts::default(),
            go: OnceCell::new(),
            call_frames: OnceCell::new(),
            bytes: bytes.clone(),
        })
    }

    /// From an open file, which is mapped and must not change.
    pub fn from_file(file: &File) -> Result<Self, BinaryError> {
        Self::parse(data::map(file)?)
    }

    /// From a library inside a zip file or an APK.
    pub fn from_archive_member(file: &File, member: &str) -> Result<Self, BinaryError> {
        let bytes = data::map(file)?;
        let (_, range) = data::archive_member(&bytes, |name, _| name == member).ok_or(BinaryError::NoMember)?;
        Self::parse(bytes.slice(range))
    }

    /// From a file that a process mapped at `offset`. For an archive, also gives the member's name and place.
    pub fn from_mapped(file: &File, offset: u64) -> Result<(Self, String, Range<usize>), BinaryError> {
        let bytes = data::map(file)?;
        let (member, range) = match bytes.starts_with(b"PK") {
            true => data::archive_member(&bytes, |_, range| range.contains(&offset)).ok_or(BinaryError::NoMember)?,
            false => (String::new(), 0..bytes.len()),
        };
        Ok((Self::parse(bytes.slice(range.clone()))?, member, range))
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where the linker gave it none, a digest of what it loads, which stripping leaves alone. Empty if it has neither.
    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    /// Whether it has this build id. perf.data pads a short one with zeros, and cuts a long one to 20 bytes.
    pub fn has_build_id(&self, wanted: &[u8]) -> bool {
        let padded = |id: &[u8]| std::array::from_fn::<u8, 20, _>(|index| id.get(index).copied().unwrap_or(0));
        !self.build_id.is_empty() && padded(&self.build_id) == padded(wanted)
    }

    /// The parts that are loaded.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// From the first byte that is loaded to the last.
    pub fn image_bytes(&self) -> u64 {
        let Some((_, file)) = self.files().next() else { return 0 };
        let end = file.segments().map(|segment| segment.address().saturating_add(segment.size())).max();
        end.unwrap_or(0).saturating_sub(self.segments.first().map_or(0, |first| first.address))
    }

    /// False for a file that holds debug info alone.
    pub fn has_code(&self) -> bool {
        self.has_code
    }

    /// The name of its separate debug file, or nothing.
    pub fn debug_link(&self) -> &str {
        self.debug_link.as_ref().map_or("", |(name, _)| name)
    }

    /// The debug files and unstripped copies that were attached.
    pub fn companions(&self) -> &[Binary] {
        &self.companions
    }

    /// Adds a debug file or an unstripped copy, if it has the same build id or the checksum in the debug link.
    pub fn attach(&mut self, companion: Binary) {
        let has_checksum = |&(_, wanted): &(String, u32)| {
            let mut checksum = flate2::Crc::new();
            checksum.update(&companion.bytes);
            checksum.sum() == wanted
        };
        let belongs = match companion.build_id.is_empty() {
            true => self.debug_link.as_ref().is_some_and(has_checksum),
            false => self.build_id == companion.build_id,
        };
        if belongs {
            self.companions.push(companion);
            (self.symbols, self.lines, self.call_frames) = Default::default();
        }
    }

    /// The files that the latest answers lacked. Ask again once each has been [given](Self::give_part).
    pub fn take_wanted_parts(&self) -> Vec<Part> {
        self.parts.wanted.take().into_iter().collect()
    }

    /// With no file, it is not asked for again.
    pub fn give_part(&self, part: Part, file: Option<&File>) {
        self.parts.known.borrow_mut().insert(part, file.and_then(|file| data::map(file).ok()));
    }

    pub(crate) fn open_parts_with(&mut self, open: impl Fn(&Part) -> Option<File> + 'static) {
        self.parts.opener = Some(Box::new(move |part| data::map(&open(part)?).ok()));
    }

    /// The file's own virtual address for a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| offset.wrapping_sub(segment.offset) < segment.size)?;
        segment.address.checked_add(offset - segment.offset)
    }

    /// What is at a file offset.
    pub fn name(&self, offset: u64, detail: Detail) -> Name {
        let Some(address) = self.address_of(offset) else { return Name { address: offset, ..Name::default() } };
        let symbol = self.symbol_at(address);
        let lines = (detail == Detail::Lines).then(|| self.debug_info()).flatten();
        let mut lines = lines.map(|lines| lines::find(lines, address, &self.parts)).unwrap_or_default();
        if lines.is_empty() && detail == Detail::Lines {
            lines = self.go().map(|go| go.lines(address)).unwrap_or_default();
        }
        // Debug info may give a bare name, or none, where the symbol has the full one.
        if let (Some(outermost), Some(symbol)) = (lines.last_mut(), &symbol) {
            outermost.function.clone_from(&symbol.name);
        }
        Name { address, symbol, lines }
    }

    /// The same, and a function that has no symbol is called after `file_name` and its start, if its unwind rules say
    /// where that is.
    pub fn name_or_start(&self, offset: u64, detail: Detail, file_name: &str) -> Name {
        let name = self.name(offset, detail);
        let is_unnamed = name.symbol.is_none() && name.lines.is_empty() && self.address_of(offset).is_some();
        let Some(range) = is_unnamed.then(|| self.call_frames().function_at(name.address)).flatten() else {
            return name;
        };
        let (address, size) = (range.start, range.end - range.start);
        Name { symbol: Some(Symbol { name: format!("{file_name}+{address:#x}"), address, size }), ..name }
    }

    /// By its header.
    pub fn is_32_bit_arm(&self) -> bool {
        self.bytes.get(18..20) == Some(&[40, 0])
    }

    /// Whether the code at one of its own addresses is 32-bit Arm's Thumb code.
    pub fn is_thumb(&self, address: u64) -> bool {
        self.call_frames().arm.as_ref().is_some_and(|code| code.is_thumb(address))
    }

    /// The file offset of an address in the file's own terms.
    pub(crate) fn offset_of(&self, address: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.size)?;
        segment.offset.checked_add(address - segment.address)
    }

    pub(crate) fn symbol_at(&self, address: u64) -> Option<Symbol> {
        self.symbols.get_or_init(|| symbols::read(self.files())).find(address).or_else(|| self.go()?.symbol(address))
    }

    fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| self.files().next().and_then(|(bytes, file)| GoTable::read(bytes, &file))).as_ref()
    }

    /// The unit of debug info that has an address.
    pub(crate) fn unit_at(&self, address: u64) -> Option<gimli::UnitRef<'_, data::Reader>> {
        lines::finish(self.debug_info()?.find_dwarf_and_unit(address), &self.parts).ok()?
    }

    fn debug_info(&self) -> Option<&addr2line::Context<data::Reader>> {
        if self.lines.get().is_none() {
            let holder = self.files().find(|(_, file)| file.section_by_name(".debug_info").is_some());
            _ = self.lines.set(holder.map_or(Ok(None), |(bytes, file)| lines::read(bytes, &file, &self.parts)).ok()?);
        }
        self.lines.get()?.as_ref()
    }

    pub(crate) fn call_frames(&self) -> &CallFrames {
        self.call_frames.get_or_init(|| {
            let section = |name: &str| {
                let (address, bytes) = self.files().find_map(|(bytes, file)| data::section(bytes, &file, name))?;
                Some((address, data::reader(bytes)))
            };
            let file = self.files().next().map(|(_, file)| file);
            let arm = file.as_ref().filter(|file| file.architecture() == object::Architecture::Arm);
            CallFrames::new(
                section,
                file.as_ref().is_some_and(|file| file.architecture() == object::Architecture::X86_64),
                file.iter().flat_map(symbols::start_code).collect(),
                file.iter().flat_map(plt::ranges).collect(),
                self.go().cloned(),
                arm.and_then(|file| arm::Code::new(section, symbols::arm_functions(self.files()), file.entry())),
            )
        })
    }

    /// This file, then its companions.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&Bytes, object::File<'_>)> {
        let all = std::iter::once(self).chain(&self.companions);
        all.filter_map(|binary| Some((&binary.bytes, object::File::parse(&*binary.bytes).ok()?)))
    }
}

fn digest_of_loaded(file: &object::File) -> Option<Vec<u8>> {
    let mut digest = None;
    // A damaged file could name the same bytes in every section.
    let mut end = 0;
    for section in file.sections().filter(|section| section.address() != 0) {
        if let (Some((offset, size)), Ok(bytes)) = (section.file_range(), section.data())
            && offset >= end
        {
            end = offset + size;
            let digest = digest.get_or_insert_with(Sha256::new);
            digest.update(section.address().to_le_bytes());
            digest.update(bytes);
        }
    }
    Some([DIGEST_MARK, &digest?.finalize()[..DIGEST_BYTES]].concat())
}
