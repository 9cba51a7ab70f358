//! The kernel calls a tracepoint's listeners directly or through a dispatcher, by how many there are and when they
//! came. The same work would thus have other stacks from run to run, so dispatchers are left out.

use hiprofiler_stacks::{Detail, FileId, Location, Stacks};
use rustc_hash::FxHashMap;

/// A stack of this many frames reaches past the listener and the dispatcher, which some kernels give twice.
pub const FRAMES_TO_CALLER: u16 = 4;

/// Whether each address that was asked about is in one.
#[derive(Default)]
pub struct Dispatchers(FxHashMap<u64, bool>);

impl Dispatchers {
    /// Takes them from the top of a tracepoint's stack, and returns the frame that called them.
    pub fn leave_out(&mut self, kernel_frames: &mut Vec<u64>, stacks: &mut Stacks) -> Option<u64> {
        let mut is_dispatcher = |&offset: &u64| {
            *self.0.entry(offset).or_insert_with(|| {
                let names = stacks.names(&[Location { file: FileId::KERNEL, offset }], Detail::Symbols);
                names[0].symbol.as_ref().is_some_and(|it| it.name.starts_with("__traceiter_"))
            })
        };
        let last = kernel_frames.iter().take(FRAMES_TO_CALLER.into()).rposition(&mut is_dispatcher)?;
        let caller = *kernel_frames.get(last + 1)?;
        kernel_frames.extract_if(..=last, |it| is_dispatcher(it)).for_each(drop);
        Some(caller)
    }
}
