//! The frames and stacks that the probe has given, and the config's choices among them.

use std::rc::Rc;

use hiprofiler_sdk::heap::{Frame, Reader};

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
    frames: Vec<Named>,
    /// `None` for a stack that is not wanted.
    stacks: Vec<Option<Vec<u32>>>,
    /// Only stacks that pass through a file with this in its path are wanted.
    library: String,
    /// Each stack is cut down to the frame that is responsible for it.
    keeps_one_frame: bool,
}

impl Symbols {
    pub fn new(library: String, keeps_one_frame: bool) -> Self {
        Self { library, keeps_one_frame, ..Self::default() }
    }

    pub fn add(&mut self, frames: Vec<Frame>, stacks: Vec<Vec<u32>>, reader: &Reader) {
        // Two files may have one path, so they are told apart by where they are loaded too.
        let mut files = rustc_hash::FxHashMap::<(String, u64), (Rc<str>, Rc<[u8]>)>::default();
        for Frame { address, file, file_address, function, function_offset } in frames {
            let number = self.frames.len() as u32 + 1;
            let known = files.entry((file, address.wrapping_sub(file_address)));
            let (file, build_id) =
                known.or_insert_with_key(|(path, _)| (path[..].into(), reader.build_id(number).into())).clone();
            self.frames.push(Named { address, file, build_id, file_address, function, function_offset });
        }
        for stack in stacks {
            let is_wanted = stack.iter().any(|&id| self.frame(id).file.contains(&self.library));
            let is_runtime = |id| {
                let name = self.frame(id).file.rsplit('/').next().unwrap_or_default();
                RUNTIME.iter().any(|runtime| name.starts_with(runtime))
            };
            let responsible = || stack.iter().copied().find(|&id| !is_runtime(id)).or(stack.first().copied());
            let kept = if self.keeps_one_frame { Vec::from_iter(responsible()) } else { stack };
            self.stacks.push(is_wanted.then_some(kept));
        }
    }

    pub fn frame(&self, id: u32) -> &Named {
        &self.frames[id as usize - 1]
    }

    pub fn stack(&self, id: u32) -> &[u32] {
        self.stacks.get((id as usize).wrapping_sub(1)).and_then(Option::as_deref).unwrap_or_default()
    }

    #[inline(always)]
    pub fn wants(&self, stack: u32) -> bool {
        self.library.is_empty() || !self.stack(stack).is_empty()
    }
}
