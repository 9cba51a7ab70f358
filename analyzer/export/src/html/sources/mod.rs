//! The source lines around the samples.

mod quote;
mod search;

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Serialize;
use ts_rs::TS;

use crate::html::disassembly::Listing;
use crate::html::stacks::Stacks;
use crate::html::text::{Text, some_of};
use quote::{Wanted, quote};
use search::Found;
pub use search::SourceFolders;

const MOST_BYTES: usize = 32 << 20;

const NOT_FOUND: &str = "not found: name its folder with --source-dirs";
const DIFFERENT: &str = "the file of that name lacks the sampled lines or functions";
const UNREADABLE: &str = "the file cannot be read, is not text, or is longer than 32 MiB";
const NO_LINES: &str = "no stack has lines: build with -g, or use --symfs. A heap needs `record --heap -g`";
const FULL: &str = "the report has its limit of 32 MiB of source: choose binaries with --binary-filter";

/// What is quoted of a file that the trace names.
#[derive(Serialize, TS)]
pub struct Source {
    file: u32,
    /// Where it was found on this machine.
    path: Option<Text<'static>>,
    /// Or else why it was not.
    problem: Option<&'static str>,
    /// Whether it was written after the trace was.
    is_newer: bool,
    lines: BTreeMap<u32, Text<'static>>,
}

impl Source {
    pub fn is_found(&self) -> bool {
        self.problem.is_none()
    }
}

pub fn read(
    stacks: &Stacks,
    chosen: &[usize],
    listings: &[Listing],
    folders: &SourceFolders,
    recorded: Option<SystemTime>,
    notes: &mut Vec<String>,
) -> Vec<Source> {
    let mut wanted = BTreeMap::<u32, Wanted>::new();
    for site in chosen.iter().map(|&site| &stacks.sites[site]) {
        let Some((file, line)) = site.line else { continue };
        let wanted = wanted.entry(file).or_default();
        wanted.sampled.insert(line);
        let last = wanted.functions.entry(site.frame.function).or_default();
        *last = line.max(*last);
    }
    for (file, line) in listings.iter().flat_map(Listing::lines) {
        wanted.entry(file).and_modify(|wanted| _ = wanted.listed.insert(line));
    }

    let names: Vec<&str> = wanted.keys().map(|&file| &*stacks.files.values()[file as usize]).collect();
    let mut room = MOST_BYTES;
    let source = |((&file, wanted), found): ((&u32, &Wanted), Option<Found>)| {
        let quoted = found.ok_or(NOT_FOUND).and_then(|Found { path, is_certain }| {
            let text = if room == 0 { Err(FULL) } else { search::read(&path).ok_or(UNREADABLE) }?;
            Ok((path, quote(&text, wanted, is_certain).ok_or(DIFFERENT)?))
        });
        let (path, lines) = match quoted {
            Ok(quoted) => quoted,
            Err(why) => {
                return Source { file, path: None, problem: Some(why), is_newer: false, lines: BTreeMap::new() };
            }
        };
        room = room.saturating_sub(lines.values().map(|line| line.0.len()).sum());
        let written = path.metadata().and_then(|file| file.modified()).ok();
        let is_newer = recorded.is_some() && written > recorded;
        Source { file, path: Some(path.display().to_string().into()), problem: None, is_newer, lines }
    };
    let sources: Vec<Source> = wanted.iter().zip(folders.find(&names)).map(source).collect();

    let those = |test: &dyn Fn(&Source) -> bool| -> Vec<&str> {
        sources.iter().zip(&names).filter(|(source, _)| test(source)).map(|(_, &name)| name).collect()
    };
    // The sources of system libraries are seldom at hand, so that alone is not worth a warning.
    let is_none_found = !sources.iter().any(Source::is_found);
    for why in [UNREADABLE, FULL].into_iter().chain([DIFFERENT, NOT_FOUND].into_iter().filter(|_| is_none_found)) {
        let missing = those(&|source| source.problem == Some(why));
        notes.extend((!missing.is_empty()).then(|| format!("source is missing for {}: {why}", some_of(&missing))));
    }
    let newer = those(&|source| source.is_newer);
    notes.extend(
        (!newer.is_empty()).then(|| format!("source is newer than the trace, and may differ: {}", some_of(&newer))),
    );
    notes.extend(sources.is_empty().then(|| NO_LINES.into()));
    sources
}
