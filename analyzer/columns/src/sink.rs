//! The file that is being written.

use std::cell::RefCell;
use std::fs::File;
use std::io;

use hiprofiler_portable::FileExt;

use crate::room::check_room;

const BUFFER_SIZE: usize = 256 << 10;

/// Appends through a buffer. The first failure is kept for [`Sink::check`], so that pushing a row needs no `Result`.
#[derive(Debug)]
pub struct Sink(RefCell<State>);

#[derive(Debug)]
struct State {
    file: File,
    flushed: u64,
    buffer: Vec<u8>,
    failure: Option<io::Error>,
}

impl Sink {
    /// Goes on after what the file holds.
    pub fn new(file: File) -> Self {
        let flushed = file.metadata().map_or(0, |metadata| metadata.len());
        Self(RefCell::new(State { file, flushed, buffer: Vec::new(), failure: None }))
    }

    /// Appends `size` bytes that `fill` writes, and returns where they are.
    pub fn append_with(&self, size: usize, fill: impl FnOnce(&mut [u8])) -> u64 {
        let state = &mut *self.0.borrow_mut();
        let start = state.make_room(size);
        state.buffer.resize(start + size, 0);
        fill(&mut state.buffer[start..]);
        state.flushed + start as u64
    }

    #[inline]
    pub fn append(&self, bytes: &[u8]) -> u64 {
        let state = &mut *self.0.borrow_mut();
        let start = state.make_room(bytes.len());
        state.buffer.extend_from_slice(bytes);
        state.flushed + start as u64
    }

    /// Replaces part of what one call appended.
    pub fn overwrite(&self, offset: u64, bytes: &[u8]) {
        let state = &mut *self.0.borrow_mut();
        match offset.checked_sub(state.flushed) {
            Some(at) => state.buffer[at as usize..][..bytes.len()].copy_from_slice(bytes),
            None if state.failure.is_some() => {}
            None => state.note(state.file.write_all_at(bytes, offset)),
        }
    }

    /// Reads back part of what one call appended.
    pub fn read(&self, offset: u64, to: &mut [u8]) {
        let state = &mut *self.0.borrow_mut();
        match offset.checked_sub(state.flushed) {
            Some(at) => to.copy_from_slice(&state.buffer[at as usize..][..to.len()]),
            None => state.note(state.file.read_exact_at(to, offset)),
        }
    }

    pub fn flush(&self) -> io::Result<()> {
        self.0.borrow_mut().flush();
        self.check()
    }

    pub fn check(&self) -> io::Result<()> {
        match &self.0.borrow().failure {
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
            None => Ok(()),
        }
    }
}

impl State {
    /// Returns where in the buffer the next bytes go.
    #[inline]
    fn make_room(&mut self, size: usize) -> usize {
        if self.buffer.len() + size > BUFFER_SIZE {
            self.flush();
        }
        self.buffer.len()
    }

    fn flush(&mut self) {
        if self.failure.is_none() {
            let more = self.buffer.len() as u64;
            let room = check_room(&self.file, more, self.flushed + more);
            self.note(room.and_then(|()| self.file.write_all_at(&self.buffer, self.flushed)));
        }
        self.flushed += self.buffer.len() as u64;
        self.buffer.clear();
    }

    fn note(&mut self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.failure.get_or_insert(error);
        }
    }
}
