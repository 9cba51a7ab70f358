//! A console's modes.

use std::io::{self, stdin, stdout};
use std::os::windows::io::{AsRawHandle, RawHandle};

use windows_sys::Win32::System::Console::{
    ENABLE_ECHO_INPUT, ENABLE_LINE_INPUT, ENABLE_VIRTUAL_TERMINAL_INPUT, ENABLE_VIRTUAL_TERMINAL_PROCESSING,
    GetConsoleMode, SetConsoleMode,
};

/// Those from before, which come back when this is dropped.
pub struct Modes(Vec<(RawHandle, u32)>);

impl Modes {
    pub fn key_by_key() -> io::Result<Self> {
        let mut before = Self(Vec::new());
        for (console, on, off) in [
            (stdin().as_raw_handle(), ENABLE_VIRTUAL_TERMINAL_INPUT, ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT),
            (stdout().as_raw_handle(), ENABLE_VIRTUAL_TERMINAL_PROCESSING, 0),
        ] {
            let mut mode = 0;
            // SAFETY: the standard handles stay open, and `mode` is what the first call fills in.
            if unsafe { GetConsoleMode(console, &mut mode) == 0 || SetConsoleMode(console, mode & !off | on) == 0 } {
                return Err(io::Error::other(
                    "this terminal is no console of Windows: use one, or redirect the output",
                ));
            }
            before.0.push((console, mode));
        }
        Ok(before)
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        for &(console, mode) in &self.0 {
            // SAFETY: the standard handles stay open.
            unsafe { SetConsoleMode(console, mode) };
        }
    }
}
