//! Numbers the frames and stacks of all targets, and names the frames.

use hiprofiler_stacks::{Detail, FileId, Location, Stacks};
use rustc_hash::FxHashMap;

use crate::{Batch, Frame, Line, Place};

/// Together they bound the daemon's memory at about 300 MiB, whatever the targets write. All but `MAX_FRAMES_EVER` are
/// for the programs that are running.
const MAX_FRAMES: usize = 1 << 20;
const MAX_FRAMES_EVER: usize = 32 << 20;
const MAX_STACK_WORDS: usize = 32 << 20;
const WORDS_OF_AN_ENTRY: usize = 12;
const MAX_NAME_BYTES: usize = 2048;
/// Of the lines of one batch, so that they fit in a reply.
const MAX_LINE_BYTES: usize = 2 << 20;

/// The numbers of one program's frames and stacks.
#[derive(Default)]
struct Numbers {
    frames: FxHashMap<(u64, Location), u32>,
    stacks: FxHashMap<Box<[u32]>, u32>,
}

#[derive(Default)]
pub struct Names {
    /// By pid.
    programs: FxHashMap<u32, Numbers>,
    frame_count: usize,
    last_stack: u32,
    stack_words: usize,
    /// Each with whether it needs its lines.
    unnamed: Vec<(u64, Location, bool)>,
    pub places: Vec<Place>,
    /// The file of each frame, by its number less one.
    files: Vec<FileId>,
}

impl Names {
    /// The stack's number, or zero when there are too many. Each location is that of the byte before its address.
    pub fn stack(
        &mut self,
        pid: u32,
        needs_lines: bool,
        frames: impl Iterator<Item = (u64, Location)>,
        batch: &mut Batch,
    ) -> u32 {
        let Numbers { frames: known, stacks } = self.programs.entry(pid).or_default();
        let number = |frame: (u64, Location)| {
            if !known.contains_key(&frame) && self.frame_count < MAX_FRAMES && self.files.len() < MAX_FRAMES_EVER {
                self.frame_count += 1;
                self.unnamed.push((frame.0, frame.1, needs_lines));
                self.files.push(frame.1.file);
                known.insert(frame, self.files.len() as u32);
            }
            known.get(&frame).copied()
        };
        match frames.map(number).collect::<Option<Vec<u32>>>() {
            Some(ids) if stacks.contains_key(&ids[..]) => stacks[&ids[..]],
            Some(ids) if self.stack_words < MAX_STACK_WORDS && self.last_stack < u32::MAX => {
                self.stack_words += ids.len() + WORDS_OF_AN_ENTRY;
                self.last_stack += 1;
                stacks.insert(ids[..].into(), self.last_stack);
                batch.stacks.push(ids);
                self.last_stack
            }
            _ => {
                batch.lose("there were too many different stacks", "stacks", 1);
                0
            }
        }
    }

    /// Frees the room of a program that has ended. Its numbers are not given again.
    pub fn forget(&mut self, pid: u32) {
        let Numbers { frames, stacks } = self.programs.remove(&pid).unwrap_or_default();
        self.frame_count -= frames.len();
        self.stack_words -= stacks.keys().map(|ids| ids.len() + WORDS_OF_AN_ENTRY).sum::<usize>();
    }

    pub fn file_of(&self, frame: u32) -> Option<FileId> {
        self.files.get((frame as usize).checked_sub(1)?).copied()
    }

    /// Takes room for a reader's own table from the same budget. False if there is none.
    pub fn make_room(&mut self, words: usize) -> bool {
        let fits = self.stack_words + words <= MAX_STACK_WORDS;
        self.stack_words += if fits { words } else { 0 };
        fits
    }

    pub fn give_back_room(&mut self, words: usize) {
        self.stack_words -= words;
    }

    pub fn unnamed_count(&self) -> usize {
        self.unnamed.len()
    }

    pub fn name_new_frames(&mut self, stacks: &mut Stacks, batch: &mut Batch) {
        let mut names = [(false, Detail::Symbols), (true, Detail::Lines)].map(|(needs_lines, detail)| {
            let locations = Vec::from_iter(self.unnamed.iter().filter(|it| it.2 == needs_lines).map(|it| it.1));
            stacks.names(&locations, detail).into_iter()
        });
        let named = self.unnamed.drain(..).filter_map(|it| Some((it.0, it.1, names[usize::from(it.2)].next()?)));
        let mut line_bytes = 0;
        self.places.clear();
        for (address, location, name) in named {
            line_bytes += name.lines.iter().map(|line| line.function.len() + line.file.len() + 16).sum::<usize>();
            let lines = name.lines.into_iter().filter(|_| line_bytes < MAX_LINE_BYTES);
            let lines = lines.map(|it| Line { function: it.function, file: it.file, line: it.line }).collect();
            let function_size = name.symbol.as_ref().map_or(0, |symbol| symbol.size);
            self.places.push(Place { offset: location.offset, function_size, lines });
            let (file_address, symbol) = (name.address.wrapping_add(1), name.symbol);
            let function_offset = symbol.as_ref().map_or(0, |symbol| file_address.wrapping_sub(symbol.address));
            let mut function = symbol.map(|symbol| symbol.name).unwrap_or_default();
            function.truncate(function.floor_char_boundary(MAX_NAME_BYTES));
            let file = stacks.file(location.file).path.clone();
            batch.frames.push(Frame { address, file, file_address, function, function_offset });
        }
        batch.warnings.extend(stacks.take_warnings());
    }
}

#[test]
fn programs_that_have_ended_leave_room_for_more() {
    let (mut names, mut batch) = (Names::default(), Batch::default());
    let frames = |count| (0..count).map(|offset| (offset, Location { file: FileId::UNKNOWN, offset }));
    assert_eq!(names.stack(1, false, frames(MAX_FRAMES as u64), &mut batch), 1);
    assert_eq!(names.stack(2, false, frames(1), &mut batch), 0);
    names.forget(1);
    assert_eq!(names.stack(2, false, frames(1), &mut batch), 2);
    assert_eq!(batch.stacks[1], [MAX_FRAMES as u32 + 1]);
}
