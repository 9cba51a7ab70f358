//! The frames and stacks that the probe has given, and the config's choices among them.

use std::ops::Range;
use std::sync::Arc;

use hiprofiler_sdk::heap::{Event, Frame, Reader};
use hiprofiler_sdk::stacks::{self, Binary, FrameKind, Line};
use hiprofiler_upstream::heap::{Frames, Named};
use rustc_hash::{FxHashMap, FxHashSet};

/// The libraries that allocate for others, by how their names begin.
const RUNTIME: [&str; 7] = ["libc.", "libc-", "libc++", "libstdc++", "libgcc", "ld-", "libjemalloc"];

#[derive(Default)]
pub struct Symbols {
    frames: FxHashMap<u32, Named>,
    last_frame: u32,
    /// By path and build id.
    binaries: FxHashMap<(String, Vec<u8>), Arc<Binary>>,
    /// Each with the part of it that is wanted.
    stacks: FxHashMap<u32, (Vec<u32>, Range<usize>)>,
    /// The stacks of the latest batch.
    fresh: Range<u32>,
    /// By pid. No two processes share a stack or a frame.
    owned: FxHashMap<u32, FxHashSet<u32>>,
    /// Only stacks that pass through a file with this in its path are wanted.
    library: String,
    /// Each stack is cut down to the frame that is responsible for it.
    keeps_one_frame: bool,
}

impl Symbols {
    pub fn new(library: String, keeps_one_frame: bool) -> Self {
        Self { library, keeps_one_frame, fresh: 1..1, ..Self::default() }
    }

    pub fn add(&mut self, frames: Vec<Frame>, stacks: Vec<Vec<u32>>, reader: &Reader) {
        // Two files may have one path, so they are told apart by where they are loaded too.
        let mut files = FxHashMap::<(String, u64), Arc<Binary>>::default();
        let places = if frames.is_empty() { Vec::new() } else { reader.places() };
        for (Frame { address, file, file_address, function, function_offset }, place) in frames.into_iter().zip(places)
        {
            self.last_frame += 1;
            let (id, next_binary) = (self.last_frame, self.binaries.len() as u32 + 1);
            let binary = files.entry((file, address.wrapping_sub(file_address))).or_insert_with_key(|(path, _)| {
                let new = |(path, build_id): &(String, Vec<u8>)| {
                    Binary { id: next_binary, path: path.clone(), build_id: build_id.clone() }.into()
                };
                self.binaries.entry((path.clone(), reader.build_id(id))).or_insert_with_key(new).clone()
            });
            let frame = stacks::Frame {
                id,
                kind: FrameKind::Native.into(),
                binary: binary.id,
                offset: place.offset,
                address: file_address.wrapping_sub(1),
                process_address: address.wrapping_sub(1),
                is_call: true,
                function,
                function_offset: function_offset.saturating_sub(1),
                function_size: place.function_size,
                lines: place
                    .lines
                    .into_iter()
                    .map(|it| Line { function: it.function, file: it.file, line: it.line })
                    .collect(),
            };
            self.frames.insert(id, Named { frame, binary: binary.clone() });
        }
        self.fresh = self.fresh.end..self.fresh.end + stacks.len() as u32;
        for (number, stack) in self.fresh.clone().zip(stacks) {
            let is_wanted = stack.iter().any(|&id| self.frame(id).binary.path.contains(&self.library));
            let is_runtime = |id| {
                let name = self.frame(id).binary.path.rsplit('/').next().unwrap_or_default();
                RUNTIME.iter().any(|runtime| name.starts_with(runtime))
            };
            let responsible = || stack.iter().position(|&id| !is_runtime(id)).unwrap_or(0);
            let wanted = match self.keeps_one_frame {
                _ if !is_wanted => 0..0,
                true => responsible()..responsible() + 1,
                false => 0..stack.len(),
            };
            self.stacks.insert(number, (stack, wanted));
        }
    }

    /// Learns which of the latest stacks are a process's, from its events.
    pub fn assign(&mut self, pid: u32, events: &[Event]) {
        if !self.fresh.is_empty() {
            let fresh = events.iter().map(|event| event.stack).filter(|stack| self.fresh.contains(stack));
            self.owned.entry(pid).or_default().extend(fresh);
        }
    }

    pub fn forget(&mut self, pid: u32) {
        let stacks = self.owned.remove(&pid).into_iter().flatten().filter_map(|stack| self.stacks.remove(&stack));
        stacks.flat_map(|(frames, _)| frames).for_each(|frame| drop(self.frames.remove(&frame)));
    }

    #[inline(always)]
    pub fn wants(&self, stack: u32) -> bool {
        self.library.is_empty() || !self.stack(stack).is_empty()
    }
}

impl Frames for Symbols {
    fn stack(&self, id: u32) -> &[u32] {
        self.stacks.get(&id).map_or(&[], |(frames, wanted)| &frames[wanted.clone()])
    }

    fn frame(&self, id: u32) -> &Named {
        &self.frames[&id]
    }
}
