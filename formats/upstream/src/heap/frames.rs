//! Where a writer finds what the ids of stacks mean.

use std::borrow::Cow;
use std::sync::Arc;

use hiprofiler_stack_format::{Binary, Frame};

/// A frame of the stack model, with its binary.
#[derive(Debug, Clone, Default, PartialEq)]
#[expect(missing_docs, reason = "the types say it")]
pub struct Named {
    pub frame: Frame,
    pub binary: Arc<Binary>,
}

/// No two processes share a stack or a frame, and an id keeps its meaning.
pub trait Frames {
    /// The ids of its frames, innermost first.
    fn stack(&self, id: u32) -> &[u32];
    /// One of those.
    fn frame(&self, id: u32) -> &Named;
}

impl Named {
    /// Upstream has the address after each call: in the process, in the binary and in the function.
    pub fn return_addresses(&self) -> [u64; 3] {
        let Frame { process_address, address, function_offset, is_call, ref function, .. } = self.frame;
        let [in_process, in_binary, in_function] =
            [process_address, address, function_offset].map(|it| it.wrapping_add(is_call.into()));
        [in_process, in_binary, if function.is_empty() { 0 } else { in_function }]
    }

    /// Readers drop a frame that has no name.
    pub fn function(&self) -> Cow<'_, str> {
        match self.frame.function.as_str() {
            "" => {
                format!("{}+{:#x}", self.binary.path.rsplit('/').next().unwrap_or_default(), self.return_addresses()[1])
                    .into()
            }
            name => name.into(),
        }
    }
}
