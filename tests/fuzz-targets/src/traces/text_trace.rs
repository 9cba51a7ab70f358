//! The text of bytrace, systrace, trace-cmd and the kernel.

use super::{check_import, with_path};
use crate::Target;

/// Any text imports into sound tables, or is refused.
pub const TARGET: Target = Target { check: |bytes| with_path(bytes, check_import), seeds };

pub(super) const KERNEL_TEXT: &str = include_str!("../../seeds/kernel.txt");

fn seeds() -> Vec<Vec<u8>> {
    let start: String = KERNEL_TEXT.split_inclusive('\n').take(8).collect();
    let page = format!("<html><script class=\"trace-data\">\n{start}</script></html>");
    let utf16 = format!("\u{feff}{start}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    vec![KERNEL_TEXT.into(), KERNEL_TEXT.replace('\n', "\r\n").into(), page.into(), utf16]
}
