//! Finds the traces in a path, and unwraps them.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use hiprofiler_htrace::{HEADER_SIZE, Header};
use hiprofiler_text::{for_terminal, size};

use crate::content::Content;
use crate::parts::{Part, Parts, several_captures, stem_and_number};
use crate::visitor::{Damage, Position, Visitor};
use crate::window::Window;
use crate::{hiprof, htrace, limits};

const NO_TRACE: &str = "is not a trace: expected a .hiprof or .htrace file, perf.data, or bytrace, systrace or ftrace text \
                        in UTF-8, or in UTF-16 with a byte order mark, which may be wrapped in zlib, gzip or zip";

/// Gives `visitor` the trace at `path`: a file, a pipe, or a folder with the parts of a split capture.
/// `progress` is told the number of bytes each time that some are read from the disk.
pub fn read(path: &Path, visitor: &mut dyn Visitor, progress: &dyn Fn(u64)) -> Result<()> {
    let mut parts = Parts::of(path.display().to_string());
    for path in files_of(path)? {
        let (shown, name) = (path.display().to_string(), path.file_name().unwrap_or_default().to_string_lossy());
        let cannot_read = || format!("cannot read {}", for_terminal(&shown));
        let file = File::open(&path).with_context(cannot_read)?;
        let consumed = Cell::new(0);
        let size = file.metadata().ok().filter(fs::Metadata::is_file).map_or(u64::MAX, |metadata| metadata.len());
        let mut file = Metered { file, size, consumed: &consumed, progress };
        let mut opener = Opener { visitor, parts: &mut parts, consumed: &consumed, expanded: &Cell::new(0) };
        let mut magic = Vec::new();
        (&mut file).take(4).read_to_end(&mut magic).with_context(cannot_read)?;
        let outcome = match magic.as_slice() {
            [] => Outcome::Unreadable("is empty".into()),
            b"PK\x03\x04" => opener.zip(&shown, file)?,
            magic => opener.stream(Part { name: &name, shown: &shown }, &mut magic.chain(file), 0)?,
        };
        match outcome {
            Outcome::Read => {}
            Outcome::NoTrace => parts.note_unreadable(&shown, NO_TRACE.into()),
            Outcome::Unreadable(why) => parts.note_unreadable(&shown, why),
        }
    }
    parts.finish(visitor)
}

/// The files that make up the trace at `path`, in the order in which they were written.
pub fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let folder = for_terminal(&path.to_string_lossy()).into_owned();
    let entries = fs::read_dir(path).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let mut files: Vec<PathBuf> =
        entries.with_context(|| format!("cannot read {folder}"))?.iter().map(fs::DirEntry::path).collect();
    let name = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    files.retain(|file| file.is_file() && is_named_like_a_trace(&name(file)));
    ensure!(!files.is_empty(), "{folder} is a folder with no .hiprof or .htrace file in it");
    files.sort_by_cached_key(|file| (stem_and_number(&name(file)), name(file)));
    let mut stems: Vec<String> = files.iter().map(|file| stem_and_number(&name(file)).0).collect();
    stems.dedup();
    match stems.as_slice() {
        [first, second, ..] => Err(several_captures(&path.to_string_lossy(), first, second)),
        _ => Ok(files),
    }
}

fn is_named_like_a_trace(name: &str) -> bool {
    !name.starts_with('.') && (name.contains(".htrace") || name.contains(".hiprof"))
}

enum Outcome {
    Read,
    NoTrace,
    /// With the rest of a sentence that begins with the file's name.
    Unreadable(String),
}

struct Opener<'a> {
    visitor: &'a mut dyn Visitor,
    parts: &'a mut Parts,
    consumed: &'a Cell<u64>,
    expanded: &'a Cell<u64>,
}

impl<'a> Opener<'a> {
    fn stream(&mut self, part: Part<'_>, source: &mut dyn Read, depth: usize) -> Result<Outcome> {
        if depth > limits::WRAPPINGS {
            return Ok(Outcome::Unreadable(format!("is compressed more than {} times over", limits::WRAPPINGS)));
        }
        let mut window = Window::new(source);
        let content = Content::of(&mut window);
        if let (Content::Htrace, Err(error)) = (&content, Header::parse(window.peek(HEADER_SIZE))) {
            return Ok(Outcome::Unreadable(format!("holds nothing that can be read: {error}")));
        }
        let outcome = match content {
            Content::Gzip => self.stream(part, &mut self.limited(MultiGzDecoder::new(&mut window)), depth + 1)?,
            Content::Zlib => self.stream(part, &mut self.limited(ZlibDecoder::new(&mut window)), depth + 1)?,
            Content::Zip => {
                Outcome::Unreadable("is a zip file inside another wrapping: unpack the outer one first".into())
            }
            Content::TraceDat => {
                Outcome::Unreadable("is trace-cmd's own file: give the text of `trace-cmd report -t` for it".into())
            }
            Content::Unknown => Outcome::NoTrace,
            _ if !self.parts.admit(part, self.visitor)? => return Ok(Outcome::Read),
            Content::Hiprof => hiprof::read(part.shown, &mut window, self.visitor, false).map(|()| Outcome::Read)?,
            Content::Htrace => htrace::read(part.shown, &mut window, self.visitor).map(|()| Outcome::Read)?,
            Content::Text => {
                self.visitor.text(part.shown, &mut BufReader::new(DecodeReaderBytes::new(&mut window)))?;
                Outcome::Read
            }
            Content::PerfData => self.visitor.perf_data(part.shown, &mut window).map(|()| Outcome::Read)?,
        };
        Ok(match (window.failure.take(), outcome) {
            (Some(error), Outcome::Read) => {
                let at = Position { part: part.shown, offset: window.offset() };
                self.visitor.damage(Damage { at, cause: format!("the rest cannot be read: {error}"), skipped: 0 });
                Outcome::Read
            }
            (Some(error), Outcome::NoTrace) => {
                Outcome::Unreadable(format!("is not a trace, or is damaged at its start: {error}"))
            }
            (_, outcome) => outcome,
        })
    }

    fn zip(&mut self, shown: &str, mut file: Metered<'_>) -> Result<Outcome> {
        // A directory that does not count from the file's start is that of a zip file inside this one.
        if let Some(mut archive) = zip::ZipArchive::new(&mut file).ok().filter(|archive| archive.offset() == 0) {
            let mut names: Vec<String> = archive.file_names().map(String::from).collect();
            names.sort_by_cached_key(|name| (stem_and_number(name), name.clone()));
            for name in names {
                let shown = format!("{name} in {shown}");
                match archive.by_name(&name) {
                    Ok(member) => self.member(Part { name: &name, shown: &shown }, member)?,
                    Err(error) => self.parts.note_unreadable(&shown, format!("cannot be unpacked: {error}")),
                }
            }
            return Ok(if self.parts.is_empty() { Outcome::NoTrace } else { Outcome::Read });
        }
        if file.rewind().is_err() {
            return Ok(Outcome::Unreadable("is a zip file given as a pipe: save it first".into()));
        }
        // The directory is at the end, so a cut takes it first. Each member also has a header of its own.
        self.parts.note_unreadable(shown, "is a zip file that is damaged or cut short".into());
        while let Ok(Some(member)) = zip::read::read_zipfile_from_stream(&mut file) {
            let name = member.name().to_owned();
            self.member(Part { name: &name, shown: &format!("{name} in {shown}") }, member)?;
        }
        Ok(Outcome::Read)
    }

    /// Members that are no trace and are not named like one, such as a note or a config, are common and are passed over.
    fn member(&mut self, part: Part<'_>, member: impl Read) -> Result<()> {
        match self.stream(part, &mut self.limited(member), 1)? {
            Outcome::NoTrace if part.name.rsplit('/').next().is_some_and(is_named_like_a_trace) => {
                self.parts.note_unreadable(part.shown, NO_TRACE.into());
            }
            Outcome::Unreadable(why) => self.parts.note_unreadable(part.shown, why),
            Outcome::Read | Outcome::NoTrace => {}
        }
        Ok(())
    }

    fn limited<R>(&self, decoder: R) -> Limited<'a, R> {
        Limited { decoder, consumed: self.consumed, expanded: self.expanded }
    }
}

/// A file that counts what is read from it.
struct Metered<'a> {
    file: File,
    /// The count stops here, since many members of a zip file can be the same bytes.
    size: u64,
    consumed: &'a Cell<u64>,
    progress: &'a dyn Fn(u64),
}

impl Read for Metered<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let size = self.file.read(to)?;
        self.consumed.set(self.size.min(self.consumed.get() + size as u64));
        (self.progress)(size as u64);
        Ok(size)
    }
}

impl Seek for Metered<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// A decompressor that stops when all the layers of a file together have given too much.
struct Limited<'a, R> {
    decoder: R,
    consumed: &'a Cell<u64>,
    expanded: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let allowed = self.consumed.get().saturating_mul(limits::EXPANSION_RATIO).max(limits::EXPANSION_FLOOR);
        if self.expanded.get() > allowed {
            let (expanded, ratio) = (size(self.expanded.get()), limits::EXPANSION_RATIO);
            let message = format!("it expands to over {expanded} and {ratio} times its size; unpack it to read it all");
            return Err(io::Error::other(message));
        }
        let size = self.decoder.read(to)?;
        self.expanded.set(self.expanded.get() + size as u64);
        Ok(size)
    }
}
