//! The frames and stacks that the probe has given, and the config's choices among them.

use std::ops::Range;
use std::rc::Rc;

use hiprofiler_sdk::heap::{Event, Frame, Reader};
use rustc_hash::{FxHashMap, FxHashSet};

/// The libraries that allocate for others, by how their names begin.
const RUNTIME: [&str; 7] = ["libc.", "libc-", "libc++", "libstdc++", "libgcc", "ld-", "libjemalloc"];

/// A [`Frame`], with the build id of its file.
pub struct Named {
    pub address: u64,
    pub file: Rc<str>,
    pub build_id: Rc<[u8]>,
    pub file_address: u64,
    pub function: String,
    pub function_offset: u64,
}

#[derive(Default)]
pub struct Symbols {
    frames: FxHashMap<u32, Named>,
    last_frame: u32,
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
        let mut files = FxHashMap::<(String, u64), (Rc<str>, Rc<[u8]>)>::default();
        for Frame { address, file, file_address, function, function_offset } in frames {
            self.last_frame += 1;
            let number = self.last_frame;
            let known = files.entry((file, address.wrapping_sub(file_address)));
            let (file, build_id) =
                known.or_insert_with_key(|(path, _)| (path[..].into(), reader.build_id(number).into())).clone();
            self.frames.insert(number, Named { address, file, build_id, file_address, function, function_offset });
        }
        self.fresh = self.fresh.end..self.fresh.end + stacks.len() as u32;
        for (number, stack) in self.fresh.clone().zip(stacks) {
            let is_wanted = stack.iter().any(|&id| self.frame(id).file.contains(&self.library));
            let is_runtime = |id| {
                let name = self.frame(id).file.rsplit('/').next().unwrap_or_default();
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

    pub fn frame(&self, id: u32) -> &Named {
        &self.frames[&id]
    }

    pub fn stack(&self, id: u32) -> &[u32] {
        self.stacks.get(&id).map_or(&[], |(frames, wanted)| &frames[wanted.clone()])
    }

    #[inline(always)]
    pub fn wants(&self, stack: u32) -> bool {
        self.library.is_empty() || !self.stack(stack).is_empty()
    }
}
