//! What a reader of a trace is told.

use std::fmt;
use std::io::{BufRead, Read};

use anyhow::{Result, bail};
use hiprofiler_htrace::{Envelope, Header};
use hiprofiler_text::for_terminal;

/// A place in a trace.
#[derive(Debug, Clone, Copy)]
pub struct Position<'a> {
    /// The file, or the member of a zip file.
    pub part: &'a str,
    /// Counted after decompression.
    pub offset: u64,
}

impl fmt::Display for Position<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "byte {} of {}", self.offset, for_terminal(self.part))
    }
}

/// One whole record.
#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    /// Its name, time and data.
    pub envelope: Envelope<'a>,
    /// The record as it stands in the file, length included.
    pub frame: &'a [u8],
    /// Where it begins.
    pub at: Position<'a>,
}

/// A place where a trace is broken.
#[derive(Debug, Clone)]
pub struct Damage<'a> {
    /// Where the trouble begins.
    pub at: Position<'a>,
    /// What is wrong there.
    pub cause: String,
    /// How many bytes could not be used.
    pub skipped: u64,
}

impl fmt::Display for Damage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {}, {}", self.at, self.cause)?;
        match self.skipped {
            0 => Ok(()),
            skipped => write!(f, " ({skipped} bytes skipped)"),
        }
    }
}

/// Receives a trace in file order. An error ends the reading.
pub trait Visitor {
    /// A section begins. Its records, or its payload, follow.
    fn section(&mut self, _header: &Header) -> Result<()> {
        Ok(())
    }

    /// A section has been read. In a `.hiprof` file, what does not match its checksum is damage instead.
    fn section_end(&mut self, _matches_digest: bool) {}

    /// The writer of a `.hiprof` file has ended it. An `.htrace` file says so in its header.
    fn ended(&mut self, _duration_ns: u64) {}

    /// The last part that there is of a split capture has been read. Unless it had a final receipt, later ones are missing.
    fn parts_ended(&mut self) {}

    /// The next record of the current section.
    fn record(&mut self, record: Record<'_>) -> Result<()>;

    /// The payload of a section that does not hold records. What is left unread is skipped.
    fn payload(&mut self, _header: &Header, _payload: &mut dyn Read) -> Result<()> {
        Ok(())
    }

    /// A bytrace, systrace or ftrace text trace, as UTF-8.
    fn text(&mut self, part: &str, _text: &mut dyn BufRead) -> Result<()> {
        bail!(
            "{} is a text trace, which has no records: read it with `hiprofiler report` or `query`",
            for_terminal(part)
        )
    }

    /// A perf.data file that stands on its own.
    fn perf_data(&mut self, part: &str, _data: &mut dyn Read) -> Result<()> {
        bail!("{} is a perf.data file, which this command does not read", for_terminal(part))
    }

    /// Something was passed over, and nothing is lost by that.
    fn warning(&mut self, _text: String) {}

    /// Part of the file cannot be used. Reading goes on after it.
    fn damage(&mut self, damage: Damage<'_>);
}
