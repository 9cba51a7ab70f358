//! Turns a sampler's frames into the stack model's.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::perf::{self, FileKind, Location, NAMES_PER_CALL, Sample, Sampler, Symbol};
use crate::stacks::{Binary, Frame, FrameKind, Line, StackWriter};
use crate::{ProbeError, host};

/// How long a checkpoint may spend on debug information.
const LINES_PATIENCE_NS: u64 = 2_000_000_000;

/// A file, an offset in it, an address in the process, and whether a call is there.
type Key = (u32, u64, u64, bool);

#[derive(Debug)]
struct File {
    binary: Binary,
    kind: FileKind,
    /// Added to an offset, it gives an address in the file's own terms.
    bias: u64,
    /// How many frames of samples it has had.
    heat: u64,
    /// By offset, the frames that may yet gain lines or, in generated code, a name.
    incomplete: BTreeMap<u64, Vec<u32>>,
}

/// Remembers the id that a [`StackWriter`] has for each frame of one [`Sampler`].
#[derive(Debug, Default)]
pub struct Frames {
    files: BTreeMap<u32, File>,
    /// How many files have had each path and build id.
    namesakes: BTreeMap<(String, Vec<u8>), u32>,
    ids: HashMap<Key, u32>,
    /// By offset, why stacks were cut.
    reasons: HashMap<u64, String>,
    has_warned: bool,
    pub(super) skips_lines: bool,
}

impl Frames {
    /// Names the new frames of a batch, with few calls. They have no lines until [`complete`](Self::complete).
    pub fn learn<'a>(
        &mut self,
        sampler: &Sampler,
        samples: impl IntoIterator<Item = &'a Sample>,
        writer: &StackWriter,
    ) -> Result<(), ProbeError> {
        let mut new = BTreeSet::from_iter(samples.into_iter().flat_map(keys).filter(|key| !self.ids.contains_key(key)));
        self.learn_runtime_frames(
            sampler,
            &Vec::from_iter(new.split_off(&(Location::RUNTIME_FILE, 0, 0, false))),
            writer,
        )?;
        let locations = Vec::from_iter(new.iter().map(|&(file, offset, ..)| Location { file, offset }));
        for (key, symbol) in new.into_iter().zip(sampler.symbols(&locations)?) {
            let (number, offset, process_address, is_call) = key;
            let (wants_lines, file) = (!self.skips_lines, self.file(sampler, number)?);
            let kind = if file.kind == FileKind::Kernel { FrameKind::Kernel } else { FrameKind::Native }.into();
            let (binary, address) = (writer.encoder().binary(file.binary.clone()), offset.wrapping_add(file.bias));
            let mut frame = Frame { kind, binary, offset, address, process_address, is_call, ..Frame::default() };
            // A JIT may write its map after the code has run.
            let is_incomplete =
                (file.kind == FileKind::Elf && wants_lines) || (file.kind == FileKind::Jit && symbol.is_none());
            name(&mut frame, symbol);
            let id = writer.encoder().frame(frame);
            if is_incomplete {
                file.incomplete.entry(offset).or_default().push(id);
            }
            self.ids.insert(key, id);
        }
        Ok(())
    }

    /// Each has its source file for a binary, which keeps functions of one name apart.
    fn learn_runtime_frames(&mut self, sampler: &Sampler, new: &[Key], writer: &StackWriter) -> Result<(), ProbeError> {
        for keys in new.chunks(NAMES_PER_CALL) {
            let locations = Vec::from_iter(keys.iter().map(|&(file, offset, ..)| Location { file, offset }));
            for (&key, name) in keys.iter().zip(sampler.names(&locations, true)?) {
                let Some(perf::Line { function, file, line }) = name.lines.into_iter().next() else { continue };
                if key.0 == Location::REASON_FILE {
                    self.reasons.insert(key.1, function);
                    self.ids.insert(key, 0);
                    continue;
                }
                let binary = writer.encoder().binary(Binary { path: file.clone(), ..Binary::default() });
                let lines = vec![Line { function: function.clone(), file, line }];
                self.ids.insert(key, writer.encoder().frame(Frame { binary, function, lines, ..Frame::default() }));
            }
        }
        Ok(())
    }

    /// The id of the stack of a sample that has been learned. `cut_because` is empty if it is whole, and gives way to
    /// the sample's own reason.
    pub fn stack(&mut self, sample: &Sample, cut_because: &str, writer: &StackWriter) -> u32 {
        for frame in &sample.frames {
            self.files.entry(frame.location.file).and_modify(|file| file.heat += 1);
        }
        let reason = sample.frames.last().filter(|it| it.location.file == Location::REASON_FILE);
        let cut_because =
            reason.and_then(|it| self.reasons.get(&it.location.offset)).map_or(cut_because, String::as_str);
        let frames = keys(sample).filter_map(|key| self.ids.get(&key).copied()).filter(|&id| id != 0);
        writer.encoder().stack(frames.collect(), cut_because)
    }

    /// Finds the lines and the late names of the frames so far, in the hottest files first.
    pub fn complete(&mut self, sampler: &Sampler, writer: &StackWriter) -> Result<(), ProbeError> {
        let mut files = Vec::from_iter(self.files.iter_mut());
        files.sort_by_key(|(_, file)| (file.kind != FileKind::Jit, std::cmp::Reverse(file.heat)));
        let began_ns = host::now().boot;
        for (&number, file) in files {
            let locations = Vec::from_iter(file.incomplete.keys().map(|&offset| Location { file: number, offset }));
            for locations in locations.chunks(NAMES_PER_CALL) {
                if host::now().boot - began_ns > LINES_PATIENCE_NS {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        crate::warn!(
                            "debug information was slow to read, so the colder files lack lines and inlined frames"
                        );
                    }
                    return Ok(());
                }
                let is_jit = file.kind == FileKind::Jit;
                for (location, found) in locations.iter().zip(sampler.names(locations, !is_jit)?) {
                    if is_jit && found.symbol.is_none() {
                        continue;
                    }
                    let line = |perf::Line { function, file, line }| Line { function, file, line };
                    let lines = Vec::from_iter(found.lines.into_iter().map(line));
                    let ids = file.incomplete.remove(&location.offset).filter(|_| is_jit || !lines.is_empty());
                    for id in ids.into_iter().flatten() {
                        writer.name_frame(id, |frame| {
                            name(frame, found.symbol.clone());
                            frame.lines.clone_from(&lines);
                        });
                    }
                }
            }
        }
        Ok(())
    }

    /// Call it with [`StackWriter::forget`].
    pub fn forget(&mut self) {
        *self = Self { has_warned: self.has_warned, skips_lines: self.skips_lines, ..Self::default() };
    }

    fn file(&mut self, sampler: &Sampler, number: u32) -> Result<&mut File, ProbeError> {
        Ok(match self.files.entry(number) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let perf::File { mut path, kind, build_id, text_address, text_offset } = sampler.get_file(number)?;
                // As when each program of a process has compiled code of its own.
                let count = self.namesakes.entry((path.clone(), build_id.clone())).or_default();
                *count += 1;
                if *count > 1 && build_id.is_empty() {
                    path += &format!(" ({count})");
                }
                let (binary, bias) = (Binary { id: 0, path, build_id }, text_address.wrapping_sub(text_offset));
                unknown.insert(File { binary, kind, bias, heat: 0, incomplete: BTreeMap::new() })
            }
        })
    }
}

/// Every frame is a call but the first in the kernel and the first in user space.
fn keys(sample: &Sample) -> impl Iterator<Item = Key> {
    let mut was_in_kernel = None;
    sample.frames.iter().map(move |&perf::Frame { address, location }| {
        let is_in_kernel = location.file == Location::KERNEL_FILE;
        (location.file, location.offset, address, was_in_kernel.replace(is_in_kernel) == Some(is_in_kernel))
    })
}

fn name(frame: &mut Frame, symbol: Option<Symbol>) {
    if let Some(Symbol { name, offset, size }) = symbol {
        (frame.function, frame.function_offset, frame.function_size) = (name, offset, size);
    }
}
