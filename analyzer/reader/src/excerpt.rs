//! Reads only those blocks of a `.hiprof` capture that a range of time needs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hiprofiler_hiprof::{BLOCK_HEADER_SIZE, Block, END_SIZE, End, Index, Kind, START_SIZE, Span, Unpacker};
use hiprofiler_htrace::Header;
use hiprofiler_text::for_terminal;

use crate::parts::{Part, Parts};
use crate::visitor::Visitor;
use crate::window::Window;
use crate::{files_of, hiprof};

/// Some stretches of each file of a capture.
#[derive(Debug)]
pub struct Excerpt {
    whole: String,
    files: Vec<(PathBuf, Vec<Range<u64>>)>,
    /// Of all blocks that have one, read or not.
    pub span: Span,
}

impl Excerpt {
    /// `wanted` is given the earliest and the latest that the trace's start can be, and returns the times to read. `None`
    /// if the whole is needed, or is not `.hiprof` files that are sound.
    pub fn choose(path: &Path, wanted: impl FnOnce(Span) -> Span) -> Option<Self> {
        let paths = files_of(path).ok().filter(|paths| paths.iter().all(|path| path.is_file()))?;
        let catalogs: Vec<_> = paths.iter().map(|path| catalog(&mut File::open(path).ok()?)).collect::<Option<_>>()?;
        let spans = catalogs.iter().flat_map(|(_, blocks)| blocks).filter_map(|(_, block)| block.span);
        let span = spans.reduce(|all, span| (all.0.min(span.0), all.1.max(span.1)))?;
        let wanted = wanted((catalogs[0].0.min(span.0), span.0));
        let stretches = Vec::from_iter(catalogs.iter().map(|(_, blocks)| stretches(blocks, wanted)));
        let leaves_any_out = stretches.iter().any(|stretches| stretches.len() > 1);
        leaves_any_out.then(|| Self {
            whole: path.display().to_string(),
            files: paths.into_iter().zip(stretches).collect(),
            span,
        })
    }

    /// As [`read`](crate::read) does for the whole.
    pub fn read(&self, visitor: &mut dyn Visitor) -> Result<()> {
        let mut parts = Parts::of(self.whole.clone());
        for (path, stretches) in &self.files {
            let (shown, name) = (path.display().to_string(), path.file_name().unwrap_or_default().to_string_lossy());
            let cannot_read = || format!("cannot read {}", for_terminal(&shown));
            if parts.admit(Part { name: &name, shown: &shown }, visitor)? {
                let mut source =
                    Stretches { file: File::open(path).with_context(cannot_read)?.take(0), rest: stretches };
                let mut window = Window::new(&mut source);
                hiprof::read(&shown, &mut window, visitor, true)?;
                window.failure.map_or(Ok(()), Err).with_context(cannot_read)?;
            }
        }
        parts.finish(visitor)
    }
}

/// What is left of a file without the runs of blocks that lie outside `wanted`. A run is read whole or not at all, since
/// it is one zstd frame. The runs on either side are read too, since a counter has a value from its last sample on.
fn stretches(blocks: &[(u64, Block)], wanted: Span) -> Vec<Range<u64>> {
    let mut chains = BTreeMap::<u8, Vec<&(u64, Block)>>::new();
    blocks
        .iter()
        .filter(|(_, it)| it.span.is_some())
        .for_each(|entry| chains.entry(entry.1.chain).or_default().push(entry));
    let mut left_out = Vec::new();
    for chain in chains.values() {
        let runs = Vec::from_iter(chain.chunk_by(|_, next| next.1.place != 0));
        let all = |run: &[&(u64, Block)], test: &dyn Fn(Span) -> bool| run.iter().filter_map(|it| it.1.span).all(test);
        let early = runs.iter().take_while(|run| all(run, &|span| span.1 < wanted.0)).count();
        let late = runs.iter().rev().take_while(|run| all(run, &|span| span.0 > wanted.1)).count();
        let unwanted = runs[..early.saturating_sub(1)].iter().chain(&runs[runs.len() - late.saturating_sub(1)..]);
        left_out.extend(unwanted.copied().flatten().map(|&&(at, block)| at..at + block.size() as u64));
    }
    left_out.sort_by_key(|block| block.start);
    let starts = [0].into_iter().chain(left_out.iter().map(|block| block.end));
    let ends = left_out.iter().map(|block| block.start).chain([u64::MAX]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|stretch| !stretch.is_empty()).collect()
}

/// The boot time at which a file began, and its blocks with their offsets.
fn catalog(file: &mut File) -> Option<(u64, Vec<(u64, Block)>)> {
    let size = file.metadata().ok()?.len();
    if bytes_at(file, 0, START_SIZE)? != hiprofiler_hiprof::start() {
        return None;
    }
    let began_ns = Header::parse(&body_at(file, START_SIZE as u64, Kind::Section)?).ok()?.clocks.boot;
    let blocks = indexed(file, size).or_else(|| walked(file, size))?;
    let end_of = |&(at, block): &(u64, Block)| at.saturating_add(block.size() as u64);
    let is_sound = blocks.is_sorted_by(|block, next| end_of(block) <= next.0) && end_of(blocks.last()?) <= size;
    is_sound.then_some((began_ns, blocks))
}

fn indexed(file: &mut File, size: u64) -> Option<Vec<(u64, Block)>> {
    let mut later = size.checked_sub(END_SIZE as u64)?;
    let mut at = End::parse(&body_at(file, later, Kind::End)?).filter(|end| end.offset == later)?.index;
    let (mut indexes, mut count) = (Vec::new(), 0);
    while at != 0 {
        let index = Index::parse(&body_at(file, at, Kind::Index)?).filter(|_| at < later)?;
        count += index.blocks.len() as u64;
        (later, at) = (at, Some(index.previous).filter(|_| count * BLOCK_HEADER_SIZE as u64 <= size)?);
        indexes.push(index.blocks);
    }
    Some(indexes.into_iter().rev().flatten().collect())
}

/// For a file whose writer was killed, or is still at work.
fn walked(file: &mut File, size: u64) -> Option<Vec<(u64, Block)>> {
    let (mut blocks, mut at) = (Vec::new(), START_SIZE as u64);
    while at + (BLOCK_HEADER_SIZE as u64) <= size {
        let block = Block::parse(&bytes_at(file, at, BLOCK_HEADER_SIZE)?)?;
        blocks.extend((at + block.size() as u64 <= size).then_some((at, block)));
        at += block.size() as u64;
    }
    Some(blocks)
}

fn body_at(file: &mut File, at: u64, kind: Kind) -> Option<Vec<u8>> {
    let block = Block::parse(&bytes_at(file, at, BLOCK_HEADER_SIZE)?).filter(|block| block.kind == kind)?;
    Unpacker::default().unpack(&block, &bytes_at(file, at, block.size())?).ok().map(Vec::from)
}

fn bytes_at(file: &mut File, at: u64, size: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size.min(1 << 20));
    file.seek(SeekFrom::Start(at)).and_then(|_| file.take(size as u64).read_to_end(&mut bytes)).ok().map(|_| bytes)
}

struct Stretches<'a> {
    file: io::Take<File>,
    rest: &'a [Range<u64>],
}

impl Read for Stretches<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if self.file.limit() == 0
            && let Some(next) = self.rest.split_off_first()
        {
            self.file.get_mut().seek(SeekFrom::Start(next.start))?;
            self.file.set_limit(next.end - next.start);
        }
        self.file.read(to)
    }
}
