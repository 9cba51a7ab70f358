//! Frames as perf.data has them: an address, a mapping that leads from it to a file, and that file's symbols.

use std::collections::{BTreeMap, HashMap};

use hiprofiler_stack_format::{Binary, Frame, FrameKind, Line};
use rangemap::RangeMap;

use crate::heading::Heading;
use crate::{Dialect, Mapping, Origin, PerfFeature, PerfFile, PerfSource, PerfSourceFrame, PerfSymbol, Record};
use crate::{TRUNCATED_FRAME, feature};

/// hiperf's numbers.
const KERNEL_KIND: u32 = 0;
const ELF_KIND: u32 = 3;
const OTHER_KIND: u32 = 10;

const PAGE_BYTES: u64 = 4096;
/// A reader may take a mapping at zero for none.
const LOWEST_START: u64 = TRUNCATED_FRAME / 2;
const KERNEL: &str = "[kernel.kallsyms]";
/// perf finds how far the kernel has moved since the recording from one symbol, whose name must be unique.
const KERNEL_ANCHORS: [&str; 6] = ["do_syscall_64", "el0_svc", "schedule", "do_idle", "kthread", "handle_mm_fault"];
/// Frames that have only a name get addresses from here on, beyond those of any process.
const MADE_UP_START: u64 = 1 << 60;
const MADE_UP_BYTES: u64 = 16;

/// What a reader looks up for the outermost frame of a stack that is cut.
pub const TRUNCATED: Place =
    Place { file: 0, address: TRUNCATED_FRAME - 1, offset: TRUNCATED_FRAME - 1, is_in_kernel: false };

#[derive(Debug, Clone, Copy)]
pub struct Place {
    file: usize,
    /// In the process.
    pub address: u64,
    offset: u64,
    pub is_in_kernel: bool,
}

#[derive(Debug)]
struct File {
    /// With no symbols.
    table: PerfFile,
    build_id: Vec<u8>,
}

#[derive(Debug)]
pub struct Code {
    dialect: Dialect,
    binaries: HashMap<u32, Binary>,
    files: Vec<File>,
    /// The files that have had each path.
    by_path: HashMap<String, Vec<usize>>,
    made_up: HashMap<(usize, String, Vec<Line>), u64>,
    /// By pid, what a reader believes: each range's file, and its offset less its address.
    mapped: HashMap<u32, RangeMap<u64, (usize, u64)>>,
    /// By file, for the next piece.
    tables: BTreeMap<usize, PerfFile>,
    kernel: Kernel,
}

/// For Linux's dialect: the lowest address, an anchor with its own, and the build id.
type Kernel = (Option<u64>, Option<(u64, String)>, Option<Vec<u8>>);

impl Code {
    pub fn new(dialect: Dialect) -> Self {
        let (binaries, files, by_path, made_up, mapped, tables, kernel) = Default::default();
        let mut code = Self { dialect, binaries, files, by_path, made_up, mapped, tables, kernel };
        let name = hiprofiler_stack_format::TRUNCATED;
        code.file(name, &[], OTHER_KIND, 0);
        let (function_offset, function_size) = (TRUNCATED.address - LOWEST_START, TRUNCATED_FRAME);
        code.name(TRUNCATED, Frame { function_offset, function_size, ..Frame::named(name) });
        code
    }

    pub fn add_binary(&mut self, binary: Binary) {
        self.binaries.insert(binary.id, binary);
    }

    /// Where a frame will be. Its name goes into the next piece.
    pub fn place(&mut self, mut frame: Frame) -> Place {
        let Binary { path, build_id, .. } = self.binaries.get(&frame.binary).cloned().unwrap_or_default();
        let (mut address, mut offset, is_in_kernel) =
            (frame.process_address, frame.offset, frame.kind() == FrameKind::Kernel);
        let file = match frame.kind() {
            FrameKind::Kernel => {
                offset = address;
                self.note_kernel(&frame, &path, &build_id);
                self.file(KERNEL, if path == KERNEL { &build_id } else { &[] }, KERNEL_KIND, 0)
            }
            FrameKind::Native => {
                let kind = if offset == address { OTHER_KIND } else { ELF_KIND };
                self.file(
                    if path.is_empty() { "[unknown]" } else { &path },
                    &build_id,
                    kind,
                    frame.address.wrapping_sub(offset),
                )
            }
            FrameKind::Runtime => {
                let file = self.file(if path.is_empty() { "[runtime]" } else { &path }, &[], OTHER_KIND, 0);
                // Each file has its own pages.
                let next = MADE_UP_START + ((file as u64) << 32) + MADE_UP_BYTES * self.made_up.len() as u64;
                address = *self.made_up.entry((file, frame.function.clone(), frame.lines.clone())).or_insert(next);
                (offset, frame.function_offset, frame.function_size) = (address, 0, MADE_UP_BYTES);
                file
            }
        };
        let place = Place { file, address, offset, is_in_kernel };
        self.name(place, frame);
        place
    }

    /// `bias` is added to an offset in the file to give an address in its own terms.
    fn file(&mut self, path: &str, build_id: &[u8], kind: u32, bias: u64) -> usize {
        let namesakes = self.by_path.entry(path.into()).or_default();
        let is_same = |&&file: &&usize| kind == KERNEL_KIND || self.files[file].build_id == build_id;
        if let Some(&known) = namesakes.iter().find(is_same) {
            return known;
        }
        namesakes.push(self.files.len());
        // Its readers find symbols by path.
        let is_numbered = self.dialect == Dialect::Hiperf && namesakes.len() > 1;
        let path = if is_numbered { format!("{path} ({})", namesakes.len()) } else { path.into() };
        let (text_address, text_offset) = if bias.cast_signed() < 0 { (0, bias.wrapping_neg()) } else { (bias, 0) };
        let table =
            PerfFile { path, kind, text_address, text_offset, build_id: hex::encode(build_id), ..PerfFile::default() };
        self.files.push(File { table, build_id: build_id.into() });
        self.files.len() - 1
    }

    /// Even a file with no names has its build id in the table, by which they can be found later.
    pub fn name(&mut self, place: Place, frame: Frame) {
        if self.dialect == Dialect::Linux {
            return;
        }
        let table = self.tables.entry(place.file).or_insert_with(|| self.files[place.file].table.clone());
        let address = place.offset.wrapping_sub(table.text_offset).wrapping_add(table.text_address);
        if !frame.function.is_empty() {
            let size = frame.function_size.max(frame.function_offset.saturating_add(1)).try_into().unwrap_or(u32::MAX);
            let address = address.wrapping_sub(frame.function_offset);
            table.symbols.push(PerfSymbol { address, size, name: frame.function });
        }
        if !frame.lines.is_empty() {
            let line = |Line { function, file, line }| PerfSourceFrame { function, file, line };
            table.sources.push(PerfSource { address, frames: frame.lines.into_iter().map(line).collect() });
        }
    }

    pub fn take_tables(&mut self) -> Vec<PerfFile> {
        std::mem::take(&mut self.tables).into_values().collect()
    }

    /// Writes a mapping for the place, unless the reader has it. The model has no mappings, so it is the place's page,
    /// with the gaps to the known pages of the same load.
    pub fn map(&mut self, place: &Place, origin: &Origin, records: &mut Vec<u8>) {
        let &Place { file, address, offset, is_in_kernel } = place;
        let (File { table: PerfFile { path, .. }, build_id }, load) =
            (&self.files[file], (file, offset.wrapping_sub(address)));
        if is_in_kernel || address >= u64::MAX - PAGE_BYTES || (self.dialect == Dialect::Linux && path == "[unknown]") {
            return;
        }
        let mapped = self.mapped.entry(origin.pid).or_default();
        if mapped.get(&address) == Some(&load) {
            return;
        }
        let page = address - address % PAGE_BYTES;
        let (mut start, mut end) =
            (page.max(address.saturating_sub(offset)).max(address.min(LOWEST_START)), page + PAGE_BYTES);
        // Generated code lies in many places, with other files between them.
        if offset != address {
            let before = mapped.overlapping(0..start).next_back().filter(|(_, other)| **other == load);
            let after = mapped.overlapping(end..u64::MAX).next().filter(|(_, other)| **other == load);
            (start, end) =
                (before.map_or(start, |it| it.0.end.min(start)), after.map_or(end, |it| it.0.start.max(end)));
        }
        mapped.insert(start..end, load);
        let file_offset = start.wrapping_add(load.1);
        Record::Mapping(Mapping { start, size: end - start, file_offset, path, build_id }).write(origin, records);
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.mapped.remove(&pid);
    }

    fn note_kernel(&mut self, frame: &Frame, path: &str, build_id: &[u8]) {
        let (lowest, anchor, own_id) = &mut self.kernel;
        if self.dialect == Dialect::Linux {
            *lowest = Some(frame.process_address.min(lowest.unwrap_or(u64::MAX)));
            if anchor.is_none() && KERNEL_ANCHORS.contains(&frame.function.as_str()) {
                *anchor = Some((frame.process_address.wrapping_sub(frame.function_offset), frame.function.clone()));
            }
            if path == KERNEL && build_id.len() == 20 {
                *own_id = Some(build_id.into());
            }
        }
    }

    /// Linux's dialect goes by the frames that have been defined so far.
    pub fn map_kernel(&self, records: &mut Vec<u8>) {
        let (pid, start, (file_offset, anchor)) = match (self.dialect, &self.kernel) {
            (Dialect::Hiperf, _) => (0, 1 << 63, (1 << 63, String::new())),
            (Dialect::Linux, (Some(lowest), anchor, _)) => {
                (u32::MAX, *lowest, anchor.clone().unwrap_or((0, "_text".into())))
            }
            (Dialect::Linux, _) => return,
        };
        let mapping =
            Mapping { start, size: u64::MAX - start, file_offset, path: &format!("{KERNEL}{anchor}"), build_id: &[] };
        Record::KernelMapping(mapping).write(&Origin { pid, id: Heading::FIRST_ID, ..Origin::default() }, records);
    }

    /// Mappings carry the other build ids.
    pub fn take_kernel_build_id(&mut self) -> Option<PerfFeature> {
        let (in_kernel, size, no_pid) = (1_u16.to_le_bytes(), 100_u16, u32::MAX.to_le_bytes());
        let build_id = self.kernel.2.take()?;
        let mut content =
            [&[0; 4][..], &in_kernel, &size.to_le_bytes(), &no_pid, &build_id, &[0; 4], KERNEL.as_bytes()].concat();
        content.resize(size.into(), 0);
        Some(PerfFeature { number: feature::BUILD_IDS, content })
    }
}
