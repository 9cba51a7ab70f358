//! Writes `.htrace` files that are readable at every moment, from the pieces that a capture streams.

mod destination;
mod error;
mod file;
mod hidden;
mod outputs;
mod section;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use hiprofiler_protos::v1::file_piece::Piece;

pub use destination::Destination;
pub use error::WriteError;
use file::TraceFile;
use outputs::{Outputs, Resolver};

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
    outputs: Outputs,
    /// Set when a file with a trailing section has taken the name of `file`, which can then only be read.
    is_replaced: bool,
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
        let mut outputs = Outputs::default();
        outputs.is_split = matches!(naming, Naming::Split(_));
        Ok(Self { destination, naming, file, number: 0, names: VecDeque::new(), outputs, is_replaced: false })
    }

    /// Lets side files and copies of the section be written. `resolve` opens the way to a path, or says why not.
    pub fn allow_side_files(&mut self, resolve: impl Fn(&Path) -> Result<Destination, String> + Send + 'static) {
        self.outputs.resolver = Some(Resolver(Box::new(resolve)));
    }

    /// Gives the caller's config for a plugin, which is the only place that a side file's path is taken from.
    pub fn set_config(&mut self, plugin: &str, config: &[u8]) {
        self.outputs.configs.insert(plugin.to_owned(), config.to_vec());
    }

    /// What could not be written outside the records since this was last asked. The records still have it.
    pub fn take_failures(&mut self) -> Vec<String> {
        std::mem::take(&mut self.outputs.failures)
    }

    /// The side files and copies that have been written.
    pub fn side_paths(&self) -> Vec<PathBuf> {
        self.outputs.paths().collect()
    }

    /// Writes one piece. After an error, the file holds the whole records that fitted.
    pub fn write(&mut self, piece: &Piece) -> Result<(), WriteError> {
        let mut file = match self.file.take() {
            Some(file) if std::mem::take(&mut self.is_replaced) => self.resume(&file)?,
            Some(file) => file,
            None => TraceFile::create(&self.destination)?,
        };
        let result = match piece {
            Piece::Begin(begin) => {
                file.begin(begin.clocks.unwrap_or_default());
                Ok(())
            }
            Piece::Records(records) => {
                file.append(&self.outputs.route(records, &self.destination)).and_then(|()| self.publish(&mut file))
            }
            Piece::End(end) => file.end(end.duration_ns).map(|()| {
                let is_replaced =
                    self.names.back().is_some_and(|name| self.outputs.finish(&file, &self.destination, name));
                self.is_replaced = is_replaced && self.naming == Naming::Single;
            }),
        };
        if self.naming == Naming::Single || !matches!(piece, Piece::End(_)) {
            self.file = Some(file);
        }
        result
    }

    /// Leaves the present file as it is after an error, so that the next piece begins another.
    pub fn give_up_file(&mut self) {
        self.file = None;
    }

    /// The files that have been written and not deleted, oldest first.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.names.iter().map(|name| self.destination.shown(name)).collect()
    }

    /// Goes back to a file with only records, for a capture that has been started again.
    fn resume(&mut self, replaced: &TraceFile) -> Result<TraceFile, WriteError> {
        let mut file = replaced.copy(&self.destination, |_| true)?;
        file.disk.publish()?;
        self.outputs.resume();
        Ok(file)
    }

    fn publish(&mut self, file: &mut TraceFile) -> Result<(), WriteError> {
        if file.disk.is_published() {
            return Ok(());
        }
        let name = self.next_name();
        file.disk.publish_as(&name)?;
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
