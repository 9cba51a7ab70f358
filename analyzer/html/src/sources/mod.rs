//! The source lines around the samples.

mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::SystemTime;

use serde::Serialize;

use crate::disassembly::Listing;
use crate::stacks::Stacks;
use crate::{Text, some_of};
pub use search::SourceFolders;

/// A report is often passed on, so it quotes no more of a file than its page shows.
const AROUND_A_SAMPLE: u32 = 12;
const MOST_LINE_BYTES: usize = 400;
const MOST_BYTES: usize = 32 << 20;
const TAB_COLUMNS: usize = 4;

const NOT_FOUND: &str = "not found: name its folder with --source-dirs";
const DIFFERENT: &str = "the file of that name lacks the sampled lines or functions";
const FULL: &str = "the report has its limit of 32 MiB of source: choose binaries with --binary-filter";

/// What is quoted of a file that the trace names.
#[derive(Serialize)]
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

#[derive(Default)]
struct Wanted<'a> {
    sampled: BTreeSet<u32>,
    /// The other lines of the disassembly.
    listed: BTreeSet<u32>,
    functions: BTreeSet<&'a str>,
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
        wanted.functions.insert(&site.frame.function);
    }
    for (file, line) in listings.iter().flat_map(Listing::lines) {
        wanted.entry(file).and_modify(|wanted| _ = wanted.listed.insert(line));
    }

    let names: Vec<&str> = wanted.keys().map(|&file| &*stacks.files.values()[file as usize]).collect();
    let mut room = MOST_BYTES;
    let source = |((&file, wanted), places): ((&u32, &Wanted), Vec<PathBuf>)| {
        let problem = if places.is_empty() {
            NOT_FOUND
        } else if room == 0 {
            FULL
        } else {
            DIFFERENT
        };
        let found =
            places.iter().filter(|_| room > 0).find_map(|path| Some((path, quote(&search::read(path)?, wanted)?)));
        let Some((path, lines)) = found else {
            return Source { file, path: None, problem: Some(problem), is_newer: false, lines: BTreeMap::new() };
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
    for why in [DIFFERENT, FULL].into_iter().chain(is_none_found.then_some(NOT_FOUND)) {
        let missing = those(&|source| source.problem == Some(why));
        notes.extend((!missing.is_empty()).then(|| format!("source is missing for {}: {why}", some_of(&missing))));
    }
    let newer = those(&|source| source.is_newer);
    notes.extend(
        (!newer.is_empty()).then(|| format!("source is newer than the trace, and may differ: {}", some_of(&newer))),
    );
    notes.extend(sources.is_empty().then(|| {
        "no stack has source lines: build with -g, or give debug files with --symfs. A heap needs `record --heap -g`".into()
    }));
    sources
}

/// `None` if it is plainly not the file that was compiled.
fn quote(text: &str, wanted: &Wanted) -> Option<BTreeMap<u32, Text<'static>>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let lines: Vec<&str> = text.lines().collect();
    let is_mentioned = |function: &&str| identifier(function).is_none_or(|name| text.contains(name));
    if *wanted.sampled.last()? as usize > lines.len() || !wanted.functions.iter().any(is_mentioned) {
        return None;
    }
    let around = wanted.sampled.iter().flat_map(|line| line.saturating_sub(AROUND_A_SAMPLE)..=line + AROUND_A_SAMPLE);
    let numbers: BTreeSet<u32> = around.chain(wanted.listed.iter().copied()).collect();
    let line = |number: u32| Some((number, shown(lines.get((number as usize).checked_sub(1)?)?).into()));
    Some(numbers.into_iter().filter_map(line).collect())
}

/// The word by which the source knows a function: `get` for `ns::Map<int>::get(int) const [clone .cold]`.
fn identifier(function: &str) -> Option<&str> {
    let (mut depth, mut last) = (0_u32, None);
    for piece in function.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric() && c != '_');
        if depth == 0 && word.starts_with(|c: char| !c.is_numeric()) {
            last = Some(word);
        }
        match &piece[word.len()..] {
            "(" | "." if depth == 0 && last.is_some() => break,
            "<" | "(" | "[" | "{" => depth += 1,
            ">" | ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    // Aliases such as `__GI___libc_read` are made by macros, and so is the code that runs C++'s constructors.
    last.filter(|word| !word.starts_with('_'))
}

fn shown(line: &str) -> String {
    let start = hiprofiler_text::truncated(line.trim_end(), MOST_LINE_BYTES);
    let mut shown = String::new();
    for (index, piece) in start.split('\t').enumerate() {
        let spaces = if index == 0 { 0 } else { TAB_COLUMNS - shown.chars().count() % TAB_COLUMNS };
        shown.extend(std::iter::repeat_n(' ', spaces).chain(piece.chars()));
    }
    shown + if start.len() < line.trim_end().len() { "…" } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quoted(text: &str, line: u32, function: &str) -> Option<Vec<(u32, String)>> {
        let wanted = Wanted { sampled: [line].into(), functions: [function].into(), ..Wanted::default() };
        Some(quote(text, &wanted)?.into_iter().map(|(number, line)| (number, line.0.into_owned())).collect())
    }

    #[test]
    fn a_file_from_windows_has_the_same_lines() {
        let clean = vec![(1, "void f() {".into()), (2, "    x;  y;".into()), (3, "}".into())];
        for text in ["void f() {\n\tx;\ty;\n}\n", "\u{feff}void f() {\r\n\tx;\ty;\r\n}", "void f() {\r\tx;\ty;\r}\r"] {
            assert_eq!(quoted(text, 2, "f()").as_ref(), Some(&clean), "{text:?}");
        }
    }

    #[test]
    fn only_the_lines_near_a_sample_are_quoted_and_only_from_a_file_that_fits() {
        let text = "burn\n".repeat(100);
        let numbers: Vec<_> = quoted(&text, 50, "burn").unwrap().into_iter().map(|(number, _)| number).collect();
        assert_eq!(numbers, Vec::from_iter(38..=62));
        assert_eq!(quoted(&text, 101, "burn"), None);
        assert_eq!(quoted(&text, 50, "freeze"), None);
    }

    #[test]
    fn a_function_is_known_by_its_last_word() {
        for (function, word) in [
            ("burn.constprop.0", Some("burn")),
            ("void ns::Map<int, std::pair<a, b> >::get<T>(Key const&) const", Some("get")),
            ("(anonymous namespace)::parse(char*)", Some("parse")),
            ("<app::Tree as core::ops::Drop>::drop", Some("drop")),
            ("app::run::{closure#0}", Some("run")),
            ("__GI___libc_read", None),
        ] {
            assert_eq!(identifier(function), word, "{function}");
        }
    }
}
