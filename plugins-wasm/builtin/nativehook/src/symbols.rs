//! The frames and stacks that the probe has given, and the config's choices among them.

use hiprofiler_sdk::heap::Frame;

/// The libraries that allocate for others, by how their names begin.
const RUNTIME: [&str; 7] = ["libc.", "libc-", "libc++", "libstdc++", "libgcc", "ld-", "libjemalloc"];

#[derive(Default)]
pub struct Symbols {
    frames: Vec<Frame>,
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

    pub fn add(&mut self, frames: Vec<Frame>, stacks: Vec<Vec<u32>>) {
        self.frames.extend(frames);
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

    pub fn frame(&self, id: u32) -> &Frame {
        &self.frames[id as usize - 1]
    }

    pub fn stack(&self, id: u32) -> &[u32] {
        self.stacks.get((id as usize).wrapping_sub(1)).and_then(Option::as_deref).unwrap_or_default()
    }

    pub fn wants(&self, stack: u32) -> bool {
        self.library.is_empty() || !self.stack(stack).is_empty()
    }
}
