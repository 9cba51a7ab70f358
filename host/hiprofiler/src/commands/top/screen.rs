//! A terminal that is taken over, and given back as it was.

use std::io::{self, IsTerminal, Read, Write, stdin, stdout};

use tokio::sync::mpsc;

use super::modes::Modes;

pub enum Key {
    Up,
    Down,
    Callers,
    Quit,
}

pub struct Screen {
    _modes: Modes,
}

impl Screen {
    /// `None` unless both input and output are a terminal.
    pub fn open(keys: mpsc::UnboundedSender<Key>) -> io::Result<Option<Self>> {
        if !stdin().is_terminal() || !stdout().is_terminal() {
            return Ok(None);
        }
        let screen = Self { _modes: Modes::key_by_key()? };
        // The other screen, no cursor, and no wrapping.
        write!(stdout(), "\x1b[?1049h\x1b[?25l\x1b[?7l")?;
        // An arrow sends an escape, a bracket and a capital.
        let key = |byte| match byte {
            b'k' | b'A' => Some(Key::Up),
            b'j' | b'B' => Some(Key::Down),
            b'c' | b'\n' | b'\r' | b' ' => Some(Key::Callers),
            b'q' => Some(Key::Quit),
            _ => None,
        };
        std::thread::spawn(move || {
            stdin().lock().bytes().map_while(Result::ok).filter_map(key).try_for_each(|it| keys.send(it))
        });
        Ok(Some(screen))
    }

    pub fn height(&self) -> usize {
        terminal_size::terminal_size_of(stdout()).map_or(24, |(_, rows)| rows.0.into())
    }

    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        write!(stdout(), "\x1b[H{}\x1b[J", lines[..lines.len().min(self.height())].join("\x1b[K\n"))?;
        stdout().flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that has gone needs nothing.
        _ = write!(stdout(), "\x1b[?7h\x1b[?25h\x1b[?1049l").and_then(|()| stdout().flush());
    }
}
