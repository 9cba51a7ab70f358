//! Writes `.htrace` files that are readable at every moment, from the pieces that a capture streams.

mod destination;
mod error;
mod file;

use std::collections::VecDeque;
use std::path::PathBuf;

use hiprofiler_protos::v1::file_piece::Piece;

pub use destination::Destination;
pub use error::WriteError;
use file::TraceFile;

const DEFAULT_SPLIT_FILES: u32 = 10;

/// How the files of a stream are named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// One file, with the destination's name. A capture that is started again adds to it.
    Single,
    /// `<stem>_<YYYYMMDD_HHMMSS>_<n>.<ext>` in local time. Beyond this many the oldest is deleted; zero means ten.
    Split(u32),
    /// `<stem>.<n>.<ext>`, with the first numbers that no file has.
    Numbered,
}

/// Writes a stream of pieces to one or more files.
#[derive(Debug)]
pub struct TraceWriter {
    destination: Destination,
    naming: Naming,
    /// The file being written, or one that is still hidden and empty.
    file: Option<TraceFile>,
    number: u32,
    names: VecDeque<PathBuf>,
}

impl TraceWriter {
    /// Checks that the destination can be written. No file appears there, and none is replaced, until the first
    /// records are safely on disk.
    pub fn create(destination: Destination, naming: Naming) -> Result<Self, WriteError> {
        if naming == Naming::Single {
            destination.check_replaceable(&destination.name)?;
        }
        let trial = TraceFile::create(&destination)?;
        // Snapshots may never come, and their hidden file would outlive a kill.
        let file = (naming != Naming::Numbered).then_some(trial);
        Ok(Self { destination, naming, file, number: 0, names: VecDeque::new() })
    }

    /// Writes one piece. After an error, the file holds the whole records that fitted.
    pub fn write(&mut self, piece: &Piece) -> Result<(), WriteError> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => TraceFile::create(&self.destination)?,
        };
        let result = match piece {
            Piece::Begin(begin) => {
                file.begin(begin.clocks.unwrap_or_default());
                Ok(())
            }
            Piece::Records(records) => file.append(records).and_then(|()| self.publish(&mut file)),
            Piece::End(end) => file.end(end.duration_ns),
        };
        if self.naming == Naming::Single || !matches!(piece, Piece::End(_)) {
            self.file = Some(file);
        }
        result
    }

    /// The files that have been written and not deleted, oldest first.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.names.iter().map(|name| self.destination.shown(name)).collect()
    }

    fn publish(&mut self, file: &mut TraceFile) -> Result<(), WriteError> {
        if file.is_published() {
            return Ok(());
        }
        let name = self.next_name();
        file.publish(&self.destination, &name)?;
        self.names.push_back(name);
        if let Naming::Split(most) = self.naming {
            let most = if most == 0 { DEFAULT_SPLIT_FILES } else { most } as usize;
            for oldest in self.names.drain(..self.names.len().saturating_sub(most)) {
                // The user may have moved it already.
                let _ = self.destination.folder.remove_file(oldest);
            }
        }
        Ok(())
    }

    fn next_name(&mut self) -> PathBuf {
        loop {
            self.number += 1;
            let suffix = match self.naming {
                Naming::Single => return self.destination.name.clone(),
                Naming::Split(_) => format!("_{}_{}", jiff::Zoned::now().strftime("%Y%m%d_%H%M%S"), self.number),
                Naming::Numbered => format!(".{}", self.number),
            };
            let name = self.destination.name_with(&suffix);
            if self.destination.folder.symlink_metadata(&name).is_err() {
                return name;
            }
        }
    }
}

#[cfg(test)]
mod tests;
