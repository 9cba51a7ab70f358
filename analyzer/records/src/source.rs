//! Finds the traces in a path, unwraps them and tells their kind from their first bytes.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use hiprofiler_htrace::MAGIC;
use hiprofiler_text::{for_terminal, size};

use crate::visitor::{Damage, Position, Visitor};
use crate::window::Window;
use crate::{container, limits};

/// How far into a file the marks of a text trace are looked for.
const SNIFF_SIZE: usize = 64 << 10;
/// The same for a web page, since systrace puts its whole viewer before the data.
const PAGE_SNIFF_SIZE: usize = 16 << 20;

/// Gives `visitor` the trace at `path`: a file, a pipe, or a folder with the parts of a split capture.
/// `progress` is told the number of bytes each time that some are read from the disk.
pub fn read(path: &Path, visitor: &mut dyn Visitor, progress: &dyn Fn(u64)) -> Result<()> {
    for path in files_of(path)? {
        let part = path.display().to_string();
        let file = File::open(&path).with_context(|| format!("cannot read {}", for_terminal(&part)))?;
        let consumed = Cell::new(0);
        let mut file = Metered { file, consumed: &consumed, progress };
        let mut opener = Opener { visitor, consumed: &consumed, expanded: &Cell::new(0) };
        let mut magic = Vec::new();
        (&mut file).take(4).read_to_end(&mut magic).with_context(|| format!("cannot read {}", for_terminal(&part)))?;
        ensure!(!magic.is_empty(), "{} is empty", for_terminal(&part));
        let is_trace = if magic == b"PK\x03\x04" {
            opener.zip(&part, file)?
        } else {
            opener.stream(&part, &mut magic.as_slice().chain(file), 0)?
        };
        ensure!(
            is_trace,
            "{} is not a trace: expected an .htrace file, perf.data, or bytrace, systrace or ftrace text, which may be wrapped \
             in zlib, gzip or zip",
            for_terminal(&part)
        );
    }
    Ok(())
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
    files.retain(|file| file.is_file() && !name(file).starts_with('.') && name(file).contains(".htrace"));
    ensure!(!files.is_empty(), "{folder} is a folder with no .htrace file in it");
    files.sort_by_cached_key(|file| part_order(&name(file)));
    let mut stems: Vec<String> = files.iter().map(|file| part_order(&name(file)).0).collect();
    stems.dedup();
    if let [first, second, ..] = stems.as_slice() {
        let (first, second) = (for_terminal(first), for_terminal(second));
        bail!(
            "{folder} holds several captures, such as {first} and {second}: name a file, or give each its own folder"
        );
    }
    Ok(files)
}

/// The stem and the number of `<stem>_<YYYYMMDD>_<HHMMSS>_<n>.htrace`. The time is local, so it may run backwards.
fn part_order(name: &str) -> (String, u64) {
    let base = name.rsplit_once(".htrace").map_or(name, |(base, _)| base);
    match base.rsplitn(4, '_').collect::<Vec<_>>()[..] {
        [number, time, date, stem] if time.len() == 6 && date.len() == 8 => (stem.into(), number.parse().unwrap_or(0)),
        _ => (name.into(), 0),
    }
}

struct Opener<'a> {
    visitor: &'a mut dyn Visitor,
    consumed: &'a Cell<u64>,
    expanded: &'a Cell<u64>,
}

impl<'a> Opener<'a> {
    /// Returns whether the stream was a trace.
    fn stream(&mut self, part: &str, source: &mut dyn Read, depth: usize) -> Result<bool> {
        let shown = for_terminal(part);
        ensure!(depth <= limits::WRAPPINGS, "{shown} is compressed more than {} times over", limits::WRAPPINGS);
        let mut window = Window::new(source);
        let is_trace = match Content::of(&mut window) {
            Content::Htrace => container::read(part, &mut window, self.visitor).map(|()| true)?,
            Content::Text => self.visitor.text(part, &mut window).map(|()| true)?,
            Content::PerfData => self.visitor.perf_data(part, &mut window).map(|()| true)?,
            Content::Gzip => self.stream(part, &mut self.limited(MultiGzDecoder::new(&mut window)), depth + 1)?,
            Content::Zlib => self.stream(part, &mut self.limited(ZlibDecoder::new(&mut window)), depth + 1)?,
            Content::Zip => bail!("{shown} is a zip file inside another wrapping: unpack the outer one first"),
            Content::Unknown => false,
        };
        match window.failure.take() {
            Some(error) if is_trace => {
                let at = Position { part, offset: window.offset() };
                self.visitor.damage(Damage { at, cause: format!("the rest cannot be read: {error}"), skipped: 0 });
            }
            Some(error) => bail!("{shown} is not a trace, or is damaged at its start: {error}"),
            None => {}
        }
        Ok(is_trace)
    }

    /// Reads every member that is a trace. Others, such as a note or a config, are common and are passed over.
    fn zip(&mut self, part: &str, file: Metered<'_>) -> Result<bool> {
        let broken = || format!("{} is a zip file that is damaged, cut short or given as a pipe", for_terminal(part));
        let mut archive = zip::ZipArchive::new(file).with_context(broken)?;
        let mut names: Vec<String> = archive.file_names().map(String::from).collect();
        names.sort_by_cached_key(|name| part_order(name));
        let mut has_trace = false;
        for name in names {
            let part = format!("{name} in {part}");
            let member = archive.by_name(&name).with_context(|| format!("cannot unpack {}", for_terminal(&part)))?;
            has_trace |= self.stream(&part, &mut self.limited(member), 1)?;
        }
        Ok(has_trace)
    }

    fn limited<R>(&self, decoder: R) -> Limited<'a, R> {
        Limited { decoder, consumed: self.consumed, expanded: self.expanded }
    }
}

enum Content {
    Htrace,
    Text,
    PerfData,
    Gzip,
    Zlib,
    Zip,
    Unknown,
}

impl Content {
    fn of(window: &mut Window<'_>) -> Self {
        match window.peek(MAGIC.len()) {
            start if start == MAGIC => Self::Htrace,
            b"PERFILE2" => Self::PerfData,
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Self::Zlib,
            _ => Self::of_text(window),
        }
    }

    fn of_text(window: &mut Window<'_>) -> Self {
        // Without its zero bytes, UTF-16 and UTF-32 text is as good as ASCII here.
        let mut start = |size| {
            let bytes: Vec<u8> = window.peek(size).iter().copied().filter(|&byte| byte != 0).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let mut text = start(SNIFF_SIZE);
        if ["<html", "<HTML"].iter().any(|tag| text.contains(tag)) {
            text = start(PAGE_SNIFF_SIZE);
        }
        let is_trace = text.lines().any(|line| line.contains("# tracer:") || has_cpu_and_time(line));
        if is_trace { Self::Text } else { Self::Unknown }
    }
}

/// Whether a line has `[003]` and then `12.345678:`, as each event of a text trace does.
fn has_cpu_and_time(line: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_cpu = |word: &str| word.strip_prefix('[').and_then(|word| word.strip_suffix(']')).is_some_and(is_number);
    let is_time = |word: &str| {
        let parts = word.strip_suffix(':').and_then(|word| word.split_once('.'));
        parts.is_some_and(|(seconds, fraction)| is_number(seconds) && is_number(fraction))
    };
    line.split_whitespace().skip_while(|word| !is_cpu(word)).take(3).any(is_time)
}

/// A file that counts what is read from it.
struct Metered<'a> {
    file: File,
    consumed: &'a Cell<u64>,
    progress: &'a dyn Fn(u64),
}

impl Read for Metered<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let size = self.file.read(to)?;
        self.consumed.set(self.consumed.get() + size as u64);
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
