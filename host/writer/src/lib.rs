//! Writes `.hiprof` and `.htrace` files that are readable at every moment, from the pieces that a capture streams.

mod destination;
mod draft;
mod error;
mod file;
#[cfg_attr(unix, path = "folder/unix.rs")]
#[cfg_attr(windows, path = "folder/windows.rs")]
mod folder;
mod hiprof;
mod htrace;
mod outputs;
mod room;
mod samples;
mod section;
mod shortage;

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};

use hiprofiler_htrace::{Frames, Header, SectionKind};
use hiprofiler_protos::v1::Receipt;
use hiprofiler_protos::v1::file_piece::{End, Piece};
use hiprofiler_reader::convert::ToUpstream;

use destination::Version;
pub use destination::{Destination, Format};
pub use draft::Draft;
pub use error::{Shortfall, WriteError};
use file::TraceFile;
use outputs::{Outputs, Resolver};
use room::{Gauge, Room};
use shortage::Shortage;

const DEFAULT_SPLIT_FILES: u32 = 10;
const CONVERTED_BYTES: usize = 1 << 20;

/// How the files of a stream are named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// One file, with the destination's name. A capture that is started again adds to it.
    Single,
    /// The same, but it takes the name only when it ends. For a stream whose records all come at once.
    SingleAtEnd,
    /// `<stem>_<YYYYMMDD_HHMMSS>_<n>.<ext>` in local time. Beyond this many the oldest is deleted; zero means ten.
    Split(u32),
    /// `<stem>.<n>.<ext>`, with the first numbers that no file has.
    Numbered,
}

impl Naming {
    /// Whether its stream comes as it is recorded.
    fn is_live(self) -> bool {
        matches!(self, Self::Single | Self::Split(_))
    }

    fn is_single(self) -> bool {
        matches!(self, Self::Single | Self::SingleAtEnd)
    }
}

/// Writes a stream of pieces to one or more files.
#[derive(Debug)]
pub struct TraceWriter {
    destination: Destination,
    naming: Naming,
    /// The file being written, or one that is still an empty draft.
    file: Option<TraceFile>,
    number: u32,
    names: VecDeque<PathBuf>,
    outputs: Outputs,
    /// Set when a file with a trailing section has taken the name of `file`, which can then only be read.
    is_replaced: bool,
    /// The only file that may be replaced: the one that had the name when we began, or last finished.
    replaceable: Option<Version>,
    /// For an `.htrace` file whose records come all at once, as a flight recorder's and a conversion's do.
    to_upstream: Option<ToUpstream>,
    sections: Vec<(Header, File)>,
    /// How much of what comes next an earlier part has too.
    repeated_bytes: u64,
    gauge: Gauge,
    shortage: Option<Shortage>,
    shortfall: Option<Shortfall>,
}

impl TraceWriter {
    /// Checks that the destination can be written. No file appears there, and none is replaced, until the first
    /// records are safely on disk.
    pub fn create(destination: Destination, naming: Naming) -> Result<Self, WriteError> {
        if naming.is_single() {
            destination.check_replaceable()?;
            destination.check_unused()?;
        }
        let mut outputs = Outputs::default();
        outputs.is_split = matches!(naming, Naming::Split(_));
        Ok(Self {
            // Snapshots may never come.
            file: Some(TraceFile::create(&destination)?).filter(|_| naming != Naming::Numbered),
            replaceable: destination.occupant().map(Version::from),
            destination,
            naming,
            number: 0,
            names: VecDeque::new(),
            outputs,
            is_replaced: false,
            to_upstream: None,
            sections: Vec::new(),
            repeated_bytes: 0,
            gauge: Gauge::default(),
            shortage: None,
            shortfall: None,
        })
    }

    /// Lets side files and copies of the section be written. `resolve` opens the way to a path, or says why not.
    pub fn allow_side_files(&mut self, resolve: impl Fn(&Path) -> Result<Destination, String> + Send + 'static) {
        self.outputs.resolver = Some(Resolver(Box::new(resolve)));
    }

    /// Gives the caller's config for a plugin, which is the only place that a side file's path is taken from.
    pub fn set_config(&mut self, plugin: &str, config: &[u8]) {
        self.outputs.configs.insert(plugin.to_owned(), config.to_vec());
    }

    /// Has a section of another trace follow the records, when they end. Its payload is what is left to read of the file.
    pub fn add_section(&mut self, header: Header, payload: File) {
        self.sections.push((header, payload));
    }

    /// What could not be written outside the records since this was last asked. The records still have it.
    pub fn take_failures(&mut self) -> Vec<String> {
        std::mem::take(&mut self.outputs.failures)
    }

    /// The side files and copies that have been written.
    pub fn side_paths(&self) -> Vec<PathBuf> {
        self.outputs.paths().collect()
    }

    /// The latest receipt that has been written.
    pub fn receipt(&self) -> Option<&Receipt> {
        self.outputs.receipt.as_ref()
    }

    /// Whether the capture must be stopped, so that it does not fill the disk. Go on writing until its end.
    pub fn is_short_of_room(&self) -> bool {
        self.shortage.is_some()
    }

    /// Ask when a stream has ended.
    pub fn take_shortfall(&mut self) -> Option<Shortfall> {
        let path = self.paths().pop().unwrap_or_default();
        self.shortage.take().map(|_| Shortfall::DiskNearlyFull(path)).or(self.shortfall.take())
    }

    /// Writes one piece. After an error, the file holds the whole records that fitted.
    pub fn write(&mut self, piece: &Piece) -> Result<(), WriteError> {
        // With nothing left to put in them, further parts would only push out the earlier ones.
        let must_go_on = |it: &Shortage| it.is_dropping && !it.has_final_receipt();
        if matches!((piece, self.naming), (Piece::End(_), Naming::Split(_)))
            && self.shortage.as_ref().is_some_and(must_go_on)
        {
            return Ok(());
        }
        let mut file = match self.file.take() {
            Some(file) if std::mem::take(&mut self.is_replaced) => self.resume(&file)?,
            Some(file) => file,
            None => TraceFile::create(&self.destination)?,
        };
        let result = match piece {
            Piece::Begin(begin) => {
                // Some file systems have no locks. There, a second capture is noticed at the end.
                hiprofiler_portable::claim(&file.disk.file);
                self.repeated_bytes = begin.repeated_bytes;
                file.begin(begin.clocks.unwrap_or_default());
                let converts = self.destination.format == Format::Htrace && !self.naming.is_live();
                self.to_upstream = converts.then(|| ToUpstream::new(file.header.clocks));
                Ok(())
            }
            Piece::Records(records) => self.convert_and_append(&mut file, records),
            Piece::End(end) => self.end(&mut file, end),
        };
        if self.naming.is_single() || !matches!(piece, Piece::End(_)) {
            self.file = Some(file);
        }
        result
    }

    /// Leaves the present file as it is after an error, so that the next piece begins another.
    pub fn give_up_file(&mut self) {
        (self.file, self.shortage) = (None, None);
    }

    /// Puts in place what a stream that broke off has brought, unless that is nothing of any plugin.
    pub fn salvage(&mut self) -> Result<(), WriteError> {
        self.file
            .take()
            .filter(|_| !self.is_replaced && self.outputs.has_plugin_records)
            .map_or(Ok(()), |mut file| self.settle(&mut file))
    }

    /// The files that have been written and not deleted, oldest first.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.names.iter().map(|name| self.destination.shown(name)).collect()
    }

    fn convert_and_append(&mut self, file: &mut TraceFile, records: &[u8]) -> Result<(), WriteError> {
        let Some(mut to_upstream) = self.to_upstream.take() else { return self.append(file, records) };
        let (mut converted, mut outcome) = (Vec::new(), Ok(()));
        let mut add = |frame: &[u8], is_last: bool| {
            converted.extend_from_slice(frame);
            if converted.len() >= CONVERTED_BYTES || (is_last && !converted.is_empty()) {
                outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| self.append(file, &converted));
                converted.clear();
            }
        };
        for (record, frame) in Frames::new(records).parsed() {
            if !to_upstream.convert(&record, &mut |record| add(&record.to_frame(), false)) {
                add(frame, false);
            }
        }
        add(&[], true);
        self.to_upstream = Some(to_upstream);
        outcome
    }

    fn append(&mut self, file: &mut TraceFile, records: &[u8]) -> Result<(), WriteError> {
        let bytes = records.len() as u64;
        let owed = self.outputs.owed_bytes(file.size() + bytes, self.destination.format);
        // Only a stream that comes as it is recorded can be stopped.
        let is_live = self.naming.is_live();
        let (is_short, room) = match self.gauge.room_after(self.destination.reserve, &file.disk.file, bytes, owed) {
            Room::Only(_) if file.header.payload_size == 0 && (self.names.is_empty() || !is_live) => {
                return Err(WriteError::nearly_full(file.disk.path()));
            }
            Room::Only(room) => (true, room),
            Room::Scarce => (is_live, bytes),
            Room::Plenty => (false, bytes),
        };
        if is_short {
            self.shortage.get_or_insert_default();
        }
        let filtered =
            self.shortage.as_mut().map(|it| it.filter(records, room, self.repeated_bytes, &file.header.clocks));
        self.repeated_bytes = self.repeated_bytes.saturating_sub(bytes);
        file.append(&self.outputs.route(filtered.as_deref().unwrap_or(records), &self.destination))?;
        if self.naming == Naming::SingleAtEnd { Ok(()) } else { self.publish(file) }
    }

    fn end(&mut self, file: &mut TraceFile, end: &End) -> Result<(), WriteError> {
        if let Some(records) = self.shortage.as_mut().map(Shortage::last_records) {
            file.append(&self.outputs.route(&records, &self.destination))?;
        }
        // One that was made from records which the trace still has is about to be made again.
        let is_made_again = self.outputs.has_pieces() && self.destination.format == Format::Htrace;
        self.sections.retain(|(header, _)| !is_made_again || header.kind != SectionKind::PerfData);
        file.end(end.duration_ns, &mut std::mem::take(&mut self.sections))?;
        self.settle(file)?;
        self.outputs.restore_side_files();
        let name = self.names.back().cloned().unwrap_or_default();
        self.is_replaced = self.outputs.finish(file, &self.destination, &name) && self.naming.is_single();
        self.replaceable = self.destination.with_name(&name).occupant().map(Version::from);
        hiprofiler_portable::release(&file.disk.file);
        Ok(())
    }

    /// Makes sure that the file has a name, whatever has happened to the one that it was given.
    fn settle(&mut self, file: &mut TraceFile) -> Result<(), WriteError> {
        if file.disk.is_displaced() {
            self.names.pop_back();
            self.replaceable = None;
            file.disk.withdraw()?;
        }
        self.publish(file)
    }

    /// Goes back to a file with only records, for a capture that has been started again.
    fn resume(&mut self, replaced: &TraceFile) -> Result<TraceFile, WriteError> {
        let mut file = replaced.copy(&self.destination, |_| true)?;
        self.names.clear();
        self.publish(&mut file)?;
        self.outputs.resume();
        Ok(file)
    }

    fn publish(&mut self, file: &mut TraceFile) -> Result<(), WriteError> {
        if file.disk.is_published() {
            return Ok(());
        }
        self.destination = self.destination.with_living_folder()?;
        let is_ours =
            self.naming.is_single() && self.destination.occupant().is_none_or(|it| Some(it.into()) == self.replaceable);
        let name = if is_ours { self.destination.name.clone() } else { self.unused_name() };
        file.disk.publish_as(&name)?;
        if self.naming.is_single() && !is_ours {
            let (asked, written) = (self.destination.path().into(), file.disk.path().into());
            self.shortfall = Some(Shortfall::NameTaken { asked, written });
        }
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

    fn unused_name(&mut self) -> PathBuf {
        loop {
            self.number += 1;
            let suffix = match self.naming {
                Naming::Split(_) => format!("_{}_{}", jiff::Zoned::now().strftime("%Y%m%d_%H%M%S"), self.number),
                _ => format!(".{}", self.number),
            };
            let name = self.destination.name_with(&suffix);
            if self.destination.with_name(&name).occupant().is_none() {
                return name;
            }
        }
    }
}

#[cfg(test)]
mod tests;
