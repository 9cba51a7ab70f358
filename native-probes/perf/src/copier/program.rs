//! The BPF program that copies, at each sample, what a thread's [`Recipe`] names. It is the same for every runtime, and
//! unwinds nothing.

use std::os::fd::{AsRawFd, OwnedFd};

/// A piece is its address, its size, room for this many bytes, and its mark.
pub const PIECE_BYTES: usize = 104;
pub const SLOT_BYTES: usize = HEADER_BYTES + PIECE_BYTES + 8;
const _: () = assert!(SLOT_BYTES.is_power_of_two());
pub const HEADER_BYTES: usize = 16;
pub const MOST_PIECES: usize = 256;
pub const MOST_LINKS: usize = 6;
pub const MOST_PAGES: usize = 8;
pub const PAGE_BYTES: usize = 4096;
pub const SCRATCH_BYTES: usize = MOST_PIECES * SLOT_BYTES;

/// A chain's start, its links, the addresses of pages, of which a zero is the last, and its mark.
pub type Recipe = [u64; 1 + MOST_LINKS + MOST_PAGES + 1];
const MARK: i16 = size_of::<Recipe>() as i16 - 8;

pub struct Maps<'a> {
    /// By pid and tid, or by pid and zero.
    pub recipes: &'a OwnedFd,
    pub scratch: &'a OwnedFd,
    /// A perf event for each CPU.
    pub outputs: &'a OwnedFd,
}

// From <linux/bpf.h>. An operation takes a constant, or with `REGISTER` a register.
const REGISTER: u8 = 0x08;
const ADD: u8 = 0x07;
const AND: u8 = 0x57;
const SHIFT_RIGHT: u8 = 0x77;
const MOVE: u8 = 0xb7;
const MOVE_32: u8 = 0xb4;
const LOAD_CONSTANT: u8 = 0x18;
const LOAD_16: u8 = 0x69;
const LOAD_32: u8 = 0x61;
const LOAD_64: u8 = 0x79;
const STORE_64: u8 = 0x7b;
const STORE_CONSTANT_32: u8 = 0x62;
const STORE_CONSTANT_64: u8 = 0x7a;
const IF_EQUAL: u8 = 0x15;
const IF_UNEQUAL: u8 = 0x55;
const IF_ABOVE: u8 = 0x25;
const IF_BELOW: u8 = 0xa5;
/// Jumps once the program has looped for too long. From Linux 6.9.
const IF_EXHAUSTED: u8 = 0xe5;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const LOOK_UP: i32 = 1;
const GET_IDS: i32 = 14;
const OUTPUT: i32 = 25;
const READ_USER: i32 = 112;
const GET_IDS_IN_NAMESPACE: i32 = 120;

const POINTER: u8 = 6;
const LINK: u8 = 7;
const SCRATCH: u8 = 8;
const FILLED: u8 = 9;
const FRAME: u8 = 10;
/// Places in its own frame.
const KEY: i16 = -8;
const INDEX: i16 = -16;
const CONTEXT: i16 = -24;
const RECIPE: i16 = -32;

#[derive(Default)]
struct Code(Vec<u64>);

impl Code {
    fn emit(&mut self, operation: u8, to: u8, from: u8, offset: i16, constant: i32) -> usize {
        let (registers, offset) = (u64::from(from << 4 | to), u64::from(offset.cast_unsigned()));
        self.0.push(u64::from(operation) | registers << 8 | offset << 16 | u64::from(constant.cast_unsigned()) << 32);
        self.0.len() - 1
    }

    fn with(&mut self, operation: u8, to: u8, constant: i32) -> usize {
        self.emit(operation, to, 0, 0, constant)
    }

    /// `to = from + constant`
    fn sum(&mut self, to: u8, from: u8, constant: i32) {
        self.emit(MOVE | REGISTER, to, from, 0, 0);
        self.with(ADD, to, constant);
    }

    fn constant(&mut self, to: u8, is_map: bool, value: u64) {
        self.emit(LOAD_CONSTANT, to, is_map.into(), 0, value as i32);
        self.with(0, 0, (value >> 32) as i32);
    }

    fn look_up(&mut self, map: &OwnedFd, key: i16) {
        self.constant(1, true, map.as_raw_fd() as u64);
        self.sum(2, FRAME, key.into());
        self.with(CALL, 0, LOOK_UP);
    }

    /// Sends as much of the scratch as register 5 says.
    fn output(&mut self, outputs: &OwnedFd) {
        self.emit(LOAD_64, 1, FRAME, CONTEXT, 0);
        self.constant(2, true, outputs.as_raw_fd() as u64);
        self.with(MOVE_32, 3, -1);
        self.sum(4, SCRATCH, 0);
        self.with(CALL, 0, OUTPUT);
    }

    /// Has earlier jumps lead here.
    fn land(&mut self, jumps: &[usize]) {
        jumps.iter().for_each(|&at| self.0[at] |= ((self.0.len() - at - 1) as u64) << 16);
    }
}

/// `namespace` is the device and the inode of the pid namespace whose ids the recipes have, unless it is the first.
/// Programs that can interrupt each other need different values of `scratch_index`.
/// The verifier follows every turn of a plain loop, which takes it 40 ms, and only two turns of an open one.
pub fn assemble(maps: &Maps, scratch_index: i32, namespace: Option<(u64, u64)>, has_open_loop: bool) -> Vec<u64> {
    let (mut code, stride) = (Code::default(), SLOT_BYTES as i32);
    code.emit(STORE_64, FRAME, 1, CONTEXT, 0);
    if let Some((device, inode)) = namespace {
        code.constant(1, false, device);
        code.constant(2, false, inode);
        code.sum(3, FRAME, KEY.into());
        code.with(MOVE, 4, 8);
        code.with(CALL, 0, GET_IDS_IN_NAMESPACE);
    } else {
        code.with(CALL, 0, GET_IDS);
        code.emit(STORE_64, FRAME, 0, KEY, 0);
    }
    code.look_up(maps.recipes, KEY);
    let has_own = code.with(IF_UNEQUAL, 0, 0);
    code.emit(STORE_CONSTANT_32, FRAME, 0, KEY, 0);
    code.look_up(maps.recipes, KEY);
    let mut to_end = vec![code.with(IF_EQUAL, 0, 0)];
    code.land(&[has_own]);
    code.emit(STORE_64, FRAME, 0, RECIPE, 0);
    code.emit(LOAD_64, POINTER, 0, 0, 0);
    code.emit(STORE_CONSTANT_32, FRAME, 0, INDEX, scratch_index);
    code.look_up(maps.scratch, INDEX);
    to_end.push(code.with(IF_EQUAL, 0, 0));
    code.sum(SCRATCH, 0, 0);
    code.with(MOVE, FILLED, 0);
    let last_slot = SCRATCH_BYTES as i32 - stride;
    if has_open_loop {
        // By way of memory, so that the verifier does not know the count.
        code.emit(STORE_64, SCRATCH, FILLED, 0, 0);
        code.emit(LOAD_64, FILLED, SCRATCH, 0, 0);
        to_end.push(code.with(IF_ABOVE, FILLED, last_slot));
    }

    let next_piece = code.0.len();
    let mut to_output = Vec::from_iter(has_open_loop.then(|| code.with(IF_EXHAUSTED, 0, 0)));
    to_output.push(code.with(IF_EQUAL, POINTER, 0));
    // Each piece has its link, and the last link serves all further ones.
    code.sum(1, FILLED, 0);
    code.with(SHIFT_RIGHT, 1, (SLOT_BYTES / 8).ilog2() as i32);
    code.emit(IF_BELOW, 1, 0, 1, 8 * (MOST_LINKS as i32 - 1));
    code.with(MOVE, 1, 8 * (MOST_LINKS as i32 - 1));
    code.emit(LOAD_64, LINK, FRAME, RECIPE, 0);
    code.emit(ADD | REGISTER, LINK, 1, 0, 0);
    code.with(ADD, LINK, 8);
    code.emit(LOAD_32, 3, LINK, 0, 0);
    code.emit(ADD | REGISTER, 3, POINTER, 0, 0);
    code.emit(LOAD_16, 2, LINK, 4, 0);
    to_output.push(code.with(IF_ABOVE, 2, PIECE_BYTES as i32));
    code.sum(1, SCRATCH, HEADER_BYTES as i32);
    code.emit(ADD | REGISTER, 1, FILLED, 0, 0);
    code.emit(STORE_64, 1, 3, -16, 0);
    code.emit(STORE_64, 1, 2, -8, 0);
    code.sum(POINTER, 1, 0);
    code.with(CALL, 0, READ_USER);
    to_output.push(code.with(IF_UNEQUAL, 0, 0));
    code.emit(STORE_CONSTANT_64, POINTER, 0, PIECE_BYTES as i16, 0);
    code.emit(LOAD_64, 1, FRAME, RECIPE, 0);
    code.emit(LOAD_16, 3, 1, MARK, 0);
    let has_no_mark = code.with(IF_ABOVE, 3, PIECE_BYTES as i32 - 8);
    code.emit(ADD | REGISTER, 3, POINTER, 0, 0);
    code.emit(LOAD_64, 3, 3, 0, 0);
    code.with(AND, 3, !3);
    // A read that fails leaves zero.
    for offset in [MARK + 2, MARK + 4] {
        code.emit(LOAD_64, 1, FRAME, RECIPE, 0);
        code.emit(LOAD_16, 2, 1, offset, 0);
        code.emit(ADD | REGISTER, 3, 2, 0, 0);
        code.sum(1, POINTER, PIECE_BYTES as i32);
        code.with(MOVE, 2, 8);
        code.with(CALL, 0, READ_USER);
        code.emit(LOAD_64, 3, POINTER, PIECE_BYTES as i16, 0);
    }
    code.land(&[has_no_mark]);
    code.emit(LOAD_16, 1, LINK, 6, 0);
    to_output.push(code.with(IF_ABOVE, 1, PIECE_BYTES as i32 - 8));
    code.emit(ADD | REGISTER, POINTER, 1, 0, 0);
    code.emit(LOAD_64, POINTER, POINTER, 0, 0);
    code.with(ADD, FILLED, stride);
    code.emit(IF_BELOW, FILLED, 0, next_piece as i16 - code.0.len() as i16 - 1, last_slot + 1);
    code.land(&to_output);
    code.sum(5, FILLED, 0);
    code.output(maps.outputs);

    code.emit(LOAD_64, LINK, FRAME, RECIPE, 0);
    for page in 0..MOST_PAGES {
        code.emit(LOAD_64, 3, LINK, 8 * (1 + MOST_LINKS + page) as i16, 0);
        to_end.push(code.with(IF_EQUAL, 3, 0));
        code.emit(STORE_64, SCRATCH, 3, 0, 0);
        code.emit(STORE_CONSTANT_64, SCRATCH, 0, 8, PAGE_BYTES as i32);
        code.sum(1, SCRATCH, HEADER_BYTES as i32);
        code.with(MOVE, 2, PAGE_BYTES as i32);
        code.with(CALL, 0, READ_USER);
        let is_absent = code.with(IF_UNEQUAL, 0, 0);
        code.with(MOVE, 5, (HEADER_BYTES + PAGE_BYTES) as i32);
        code.output(maps.outputs);
        code.land(&[is_absent]);
    }
    code.land(&to_end);
    // Anything but zero lets the sample be taken.
    code.with(MOVE, 0, 1);
    code.with(EXIT, 0, 0);
    code.0
}
