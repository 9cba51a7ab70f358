//! Interns binaries, frames, stacks and measures, and writes their tables at the end.

use std::collections::BTreeMap;
use std::ops::Range;

use hiprofiler_columns::{NULL, TableWriter, Word, Writer};
use hiprofiler_stack_format::{Frame, FrameKind, Meaning, Measure, TRUNCATED, Unit};
use indexmap::{IndexMap, IndexSet};
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::declare::begin;
use crate::tables;

const MOST_INLINED: usize = 256;
/// The libraries that allocate for others, by how their names begin.
const RUNTIME: [&str; 7] = ["libc.", "libc-", "libc++", "libstdc++", "libgcc", "ld-", "libjemalloc"];

#[derive(Debug, Default, Clone, Copy)]
struct Uses {
    is_sampled: bool,
    is_allocating: bool,
}

#[derive(Debug, Default)]
pub struct StackTables {
    binaries: IndexSet<(String, Vec<u8>), FxBuildHasher>,
    /// By all that tells two apart. Their `binary` is a number in `binaries`.
    frames: IndexMap<Vec<u8>, Frame, FxBuildHasher>,
    /// A frame with the link of its caller, so that stacks share their outer parts.
    links: IndexSet<(Option<u32>, u32), FxBuildHasher>,
    /// By the innermost link, and why it is cut.
    stacks: IndexMap<(Option<u32>, Box<str>), Uses, FxBuildHasher>,
    /// By the plugin, and all that tells two apart.
    measures: IndexMap<(String, Vec<u8>), Measure, FxBuildHasher>,
    details: IndexSet<(String, String), FxBuildHasher>,
    /// The last name of each sampled thread, by tid and pid.
    pub(super) threads: BTreeMap<(Word, Word), Word>,
    /// The rows of `perf_gap`.
    pub(super) gaps: Vec<[Word; 5]>,
}

impl StackTables {
    pub fn binary(&mut self, path: &str, build_id: &[u8]) -> u32 {
        self.binaries.insert_full((path.into(), build_id.into())).0 as u32
    }

    /// The path and the build id.
    pub(super) fn binary_of(&self, number: u32) -> &(String, Vec<u8>) {
        &self.binaries[number as usize]
    }

    pub fn frame(&mut self, mut frame: Frame) -> u32 {
        frame.id = 0;
        frame.lines.drain(..frame.lines.len().saturating_sub(MOST_INLINED));
        // Machine code is the same place before and after its lines are found.
        let lines = if frame.kind() == FrameKind::Runtime { Vec::new() } else { std::mem::take(&mut frame.lines) };
        let entry = self.frames.entry(frame.encode_to_vec());
        let (number, known) = (entry.index(), entry.or_insert(frame));
        if !lines.is_empty() {
            known.lines = lines;
        }
        number as u32
    }

    pub(super) fn name_frame(&mut self, number: u32, mut named: Frame) {
        let known = &mut self.frames[number as usize];
        named.lines.drain(..named.lines.len().saturating_sub(MOST_INLINED));
        *known = Frame { binary: known.binary, kind: known.kind, ..named };
    }

    /// From frames, innermost first. `cut_because` is empty for a whole stack.
    pub fn stack(&mut self, frames: &[u32], cut_because: &str) -> u32 {
        let mark = (!cut_because.is_empty()).then(|| {
            // Where perf.data has it.
            let (offset, is_call) = (hiprofiler_perf_data::TRUNCATED_FRAME - 1, true);
            let binary = self.binary(TRUNCATED, &[]);
            self.frame(Frame { binary, offset, process_address: offset, is_call, ..Frame::named(TRUNCATED) })
        });
        let outermost_first = mark.iter().chain(frames.iter().rev());
        let link = outermost_first.fold(None, |caller, &frame| Some(self.links.insert_full((caller, frame)).0 as u32));
        let entry = self.stacks.entry((link, cut_because.into()));
        let number = entry.index() as u32;
        entry.or_default();
        number
    }

    pub(super) fn note_sampled(&mut self, stack: u32) {
        self.stacks[stack as usize].is_sampled = true;
    }

    pub fn note_allocating(&mut self, stack: u32) {
        self.stacks[stack as usize].is_allocating = true;
    }

    pub fn measure(&mut self, plugin: &str, mut measure: Measure) -> u32 {
        measure.id = 0;
        // Each part of a split capture reads the clocks anew.
        measure.perf_event.iter_mut().for_each(|event| event.clock_offset_ns = 0);
        self.measures.insert_full((plugin.into(), measure.encode_to_vec()), measure).0 as u32
    }

    pub(super) fn measure_of(&self, number: u32) -> &Measure {
        &self.measures[number as usize]
    }

    pub fn detail(&mut self, name: &str, value: &str) {
        // These are only for perf.data's header.
        if !matches!(name, "cpus" | "online_cpus" | "memory_kib") {
            self.details.insert((name.into(), value.into()));
        }
    }

    /// Innermost first.
    fn frames_of(&self, link: Option<u32>) -> impl Iterator<Item = usize> {
        let link_of = |link: u32| self.links[link as usize];
        std::iter::successors(link.map(link_of), move |(caller, _)| caller.map(link_of)).map(|link| link.1 as usize)
    }

    pub fn finish(mut self, writer: &Writer) {
        self.write_stacks(&self.write_frames(writer), writer);

        let mut table = begin::<tables::StackBinary>(writer);
        for (path, build_id) in &self.binaries {
            table.push(&[writer.text(path), writer.text(hex::encode(build_id)), writer.text(path)]);
        }
        let mut table = begin::<tables::StackMeasure>(writer);
        for ((plugin, _), measure) in &self.measures {
            let texts = [&measure.name, unit_name(measure.unit()), meaning_name(measure.meaning()), plugin];
            let event = measure.perf_event.map(|it| [it.r#type.into(), it.config, it.frequency, it.period]);
            table.push_parts(
                &texts.map(|text| writer.text(text)),
                &event.map_or([NULL; 4], |it| it.map(u64::cast_signed)),
            );
        }
        let mut table = begin::<tables::StackDetail>(writer);
        // In perf.data's order, so that a trace has the same rows in either format.
        let order = ["cmdline", "workload_cmd", "arch", "hostname", "os_release", "cpu"];
        let mut details = Vec::from_iter(&self.details);
        details.sort_by_key(|(name, _)| order.iter().position(|known| known == name).unwrap_or(order.len()));
        details.iter().for_each(|(name, value)| _ = table.push(&[writer.text(name), writer.text(value)]));

        let mut table = begin::<tables::PerfThread>(writer);
        self.threads.iter().for_each(|(&(tid, pid), &name)| _ = table.push(&[tid, pid, name]));
        self.gaps.sort_unstable();
        let mut table = begin::<tables::PerfGap>(writer);
        self.gaps.iter().for_each(|row| _ = table.push(row));
    }

    /// For each frame, its rows from the outermost function to the innermost inlined one, and the first one's name.
    fn write_frames(&self, writer: &Writer) -> Vec<(Range<usize>, Word)> {
        let mut is_sampled = vec![false; self.frames.len()];
        for (&(link, _), _) in self.stacks.iter().filter(|(_, uses)| uses.is_sampled) {
            self.frames_of(link).for_each(|frame| is_sampled[frame] = true);
        }
        let mut table = begin::<tables::StackFrame>(writer);
        let mut symbols = SymbolNumbers::new(writer, self.binaries.len());
        let write = |(frame, is_sampled): (&Frame, bool)| {
            let (path, place) = (&self.binaries[frame.binary as usize].0, table.rows());
            let symbol = writer.text(match (&*frame.function, path.rsplit('/').next().unwrap_or_default()) {
                ("", "") => "[unknown]".into(),
                ("", file) => format!("{file}+{:#x}", frame.address),
                (function, _) => function.into(),
            });
            let kind = writer.text(["runtime", "native", "kernel"][frame.kind() as usize]);
            let [offset, address, process_address] =
                [frame.offset, frame.address, frame.process_address].map(u64::cast_signed);
            let in_function = if frame.function.is_empty() { NULL } else { frame.function_offset.cast_signed() };
            let (lines, mut outermost) = (&frame.lines, symbol);
            for (depth, line) in lines.iter().rev().map(Some).chain(lines.is_empty().then_some(None)).enumerate() {
                let naming = line.filter(|line| !line.function.is_empty() && (depth > 0 || frame.function.is_empty()));
                let function = naming.map_or(symbol, |line| writer.text(&line.function));
                let source = line.filter(|line| !line.file.is_empty()).map_or(NULL, |line| writer.text(&line.file));
                let number = line.filter(|line| line.line != 0).map_or(NULL, |line| line.line.into());
                let serial = if is_sampled { symbols.number(frame.binary, writer.text(path), function) } else { NULL };
                let in_place = line.map_or([NULL; 2], |_| [place as Word, (lines.len() - 1 - depth) as Word]);
                let [binary, is_call, is_inlined] = [frame.binary.into(), frame.is_call.into(), (depth > 0).into()];
                table.push_parts(
                    &[kind, function, source, number, binary, offset, address, process_address, in_function],
                    &[is_call, is_inlined, function, source, serial, in_place[0], in_place[1]],
                );
                outermost = if depth == 0 { function } else { outermost };
            }
            (place..table.rows(), outermost)
        };
        self.frames.values().zip(is_sampled).map(write).collect()
    }

    fn write_stacks(&self, rows: &[(Range<usize>, Word)], writer: &Writer) {
        let (mut stacks, mut links) = (begin::<tables::Stack>(writer), begin::<tables::StackLink>(writer));
        let is_runtime = |(path, _): &(String, _)| {
            RUNTIME.iter().any(|name| path.rsplit('/').next().unwrap_or_default().starts_with(name))
        };
        let binaries: Vec<_> = self.binaries.iter().map(|it| (writer.text(&it.0), is_runtime(it))).collect();
        for (id, ((link, cut_because), uses)) in (0..).zip(&self.stacks) {
            let (frames, is_cut) = (Vec::from_iter(self.frames_of(*link)), !cut_because.is_empty());
            let (first, mut responsible) = (links.rows(), [NULL; 2]);
            for (call_depth, &frame) in (-Word::from(is_cut)..).zip(frames.iter().rev()) {
                for row in rows[frame].0.clone() {
                    let is_call = call_depth >= 0 && row == rows[frame].0.start;
                    links.push(&[
                        id,
                        (links.rows() - first) as Word,
                        row as Word,
                        if is_call { call_depth } else { NULL },
                    ]);
                }
                let (path, is_runtime) = binaries[self.frames[frame].binary as usize];
                if call_depth == 0 || (call_depth > 0 && !is_runtime) {
                    responsible = [path, rows[frame].1];
                }
            }
            let cut_because = if is_cut { writer.text(&**cut_because) } else { NULL };
            stacks.push_parts(&[cut_because, uses.is_sampled.into(), uses.is_allocating.into()], &responsible);
        }
    }
}

/// SmartPerf numbers the sampled functions of each binary, in `perf_files`.
struct SymbolNumbers {
    table: TableWriter,
    by_binary: Vec<FxHashMap<Word, Word>>,
}

impl SymbolNumbers {
    fn new(writer: &Writer, binaries: usize) -> Self {
        Self { table: begin::<tables::PerfFiles>(writer), by_binary: vec![FxHashMap::default(); binaries] }
    }

    fn number(&mut self, binary: u32, path: Word, function: Word) -> Word {
        let numbers = &mut self.by_binary[binary as usize];
        let next = numbers.len() as Word;
        *numbers.entry(function).or_insert_with(|| {
            self.table.push(&[binary.into(), next, function, path]);
            next
        })
    }
}

fn unit_name(unit: Unit) -> &'static str {
    ["count", "nanoseconds", "bytes"][unit as usize]
}

fn meaning_name(meaning: Meaning) -> &'static str {
    ["other", "running", "waiting", "leaving"][meaning as usize]
}
