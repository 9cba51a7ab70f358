//! A terminal's modes.

use std::io::{self, stdin};

use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};

/// Those from before, which come back when this is dropped.
pub struct Modes(Termios);

impl Modes {
    pub fn key_by_key() -> io::Result<Self> {
        let before = Self(tcgetattr(stdin())?);
        let mut modes = before.0.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        // Ctrl-Z and Ctrl-\ would leave the shell on this screen, with no echo.
        for (code, value) in [(SpecialCodeIndex::VMIN, 1), (SpecialCodeIndex::VSUSP, 0), (SpecialCodeIndex::VQUIT, 0)] {
            modes.special_codes[code] = value;
        }
        tcsetattr(stdin(), OptionalActions::Now, &modes)?;
        Ok(before)
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        _ = tcsetattr(stdin(), OptionalActions::Flush, &self.0);
    }
}
