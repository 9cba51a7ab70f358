//! Where CPython keeps things, on 64-bit machines. From 3.13 on it says so itself, at the start of `_PyRuntime`. The
//! numbers for earlier versions, and the places in that table, are `offsetof` in their headers.

use hiprofiler_sdk::unwinder::{Link, Mark, Memory, Process, number};

#[derive(Default)]
pub struct Layout {
    pub minor: u64,
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    /// From `_PyRuntime` to the thread that holds the GIL, or held it last.
    pub to_running_thread: Vec<Link>,
    /// From a thread to its innermost frame, and from a frame to its caller.
    pub to_frames: Vec<Link>,
    pub frame_code: u64,
    pub frame_instruction: u64,
    /// In 3.11, whether the frame is the first of its call of the interpreter. Later, who owns it.
    pub frame_kind: u64,
    pub code_file: u64,
    /// The qualified one, where there is one.
    pub code_name: u64,
    pub code_plain_name: u64,
    pub code_lines: u64,
    pub code_first_line: u64,
    pub code_instructions: u64,
    pub object_type: u64,
    pub type_name: u64,
    pub bytes_size: u64,
    pub bytes_data: u64,
    pub text_length: u64,
    pub text_state: u64,
    /// Where in that state the size of a character is.
    pub text_kind_bit: u64,
    /// For ASCII, and for any other text.
    pub text_data: [u64; 2],
}

const VERSIONS: &str = "the unwinder knows CPython 3.10 to 3.14";

fn field(offset: u64) -> Link {
    Link { offset: offset as u32, bytes: 8, next: 0 }
}

fn frame(bytes: u64, previous: u64) -> Link {
    Link { offset: 0, bytes: bytes as u16, next: previous as u16 }
}

impl Layout {
    /// `None` while the program is still being loaded.
    pub fn of(process: &Process, memory: &Memory, runtime: u64) -> Result<Option<Self>, String> {
        let version = match (process.symbol("Py_Version"), process.symbol("PyIter_Send")) {
            (Some(version), _) => memory.word(version.address, 0).map(|it| it >> 16),
            (None, Some(_)) => Some(0x30a),
            (None, None) => return Err(format!("it is older than 3.10, and {VERSIONS}")),
        };
        let common = Self {
            next_thread: 8,
            code_file: 112,
            code_name: 128,
            code_plain_name: 120,
            code_lines: 136,
            frame_instruction: 56,
            first_interpreter: 40,
            object_type: 8,
            type_name: 24,
            bytes_size: 16,
            bytes_data: 32,
            text_length: 16,
            text_state: 32,
            text_kind_bit: 2,
            text_data: [48, 72],
            ..Self::default()
        };
        Ok(match version {
            None => None,
            Some(0x30a) => Some(Self {
                minor: 10,
                first_interpreter: 32,
                first_thread: 8,
                to_running_thread: vec![field(360)],
                // With the thread's `cframe`, in the last word.
                to_frames: vec![Link { offset: 24, bytes: 32, next: 0 }, frame(104, 24)],
                frame_code: 32,
                frame_instruction: 96,
                code_file: 104,
                code_name: 112,
                code_plain_name: 112,
                code_lines: 120,
                code_first_line: 40,
                ..common
            }),
            Some(0x30b) => Some(Self {
                minor: 11,
                first_thread: 16,
                to_running_thread: vec![field(368)],
                to_frames: vec![field(56), field(8), frame(72, 48)],
                frame_code: 32,
                frame_kind: 68,
                code_first_line: 72,
                code_instructions: 184,
                ..common
            }),
            Some(0x30c) => Some(Self {
                minor: 12,
                first_thread: 72,
                to_running_thread: vec![field(40), field(384), field(8)],
                to_frames: vec![field(56), field(0), frame(72, 8)],
                frame_kind: 70,
                code_first_line: 68,
                code_instructions: 192,
                text_data: [40, 56],
                ..common
            }),
            Some(version @ (0x30d | 0x30e)) => {
                memory.bytes(runtime, 760).and_then(|table| Self::told(&table, version & 0xff))
            }
            Some(other) => return Err(format!("it is {}.{}, and {VERSIONS}", other >> 8, other & 0xff)),
        })
    }

    /// From a frame to the hash of its function's name. New code often takes the place of code that has just run.
    pub fn mark(&self) -> Mark {
        Mark {
            at: self.frame_code as u16,
            first: self.code_plain_name as u16,
            second: (self.text_length as u16).wrapping_add(8),
        }
    }

    fn told(table: &[u8], minor: u64) -> Option<Self> {
        let at = |in_13: u64, in_14: u64| number(table, if minor == 13 { in_13 } else { in_14 }, 8);
        let (is_free_threaded, owner, ascii_bytes) = (at(16, 16)? != 0, at(264, 288)?, at(560, 640)?);
        let to_running_thread = vec![field(at(40, 40)?), field(at(144, 152)?)];
        table.starts_with(b"xdebugpy").then_some(Self {
            minor,
            first_interpreter: at(40, 40)?,
            next_interpreter: at(64, 64)?,
            first_thread: at(72, 72)?,
            next_thread: at(168, 192)?,
            // With no GIL, the first thread is the best guess.
            to_running_thread: if is_free_threaded {
                vec![field(at(40, 40)?), field(at(72, 72)?)]
            } else {
                to_running_thread
            },
            to_frames: vec![field(at(184, 208)?), frame(owner.clamp(64, 103) + 1, at(232, 256)?.min(56))],
            frame_code: at(240, 264)?,
            frame_instruction: at(248, 272)?,
            frame_kind: owner,
            code_file: at(280, 320)?,
            code_name: at(296, 336)?,
            code_plain_name: at(288, 328)?,
            code_lines: at(304, 344)?,
            code_first_line: at(312, 352)?,
            code_instructions: at(344, 384)?,
            object_type: at(360, 408)?,
            type_name: at(376, 424)?,
            bytes_size: at(520, 600)?,
            bytes_data: at(528, 608)?,
            text_state: at(544, 624)?,
            text_length: at(552, 632)?,
            text_kind_bit: if is_free_threaded && minor == 14 { 8 } else { 2 },
            text_data: [ascii_bytes, ascii_bytes.wrapping_add(16)],
        })
    }
}
