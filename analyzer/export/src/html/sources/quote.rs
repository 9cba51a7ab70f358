//! Takes lines from one file.

use std::collections::{BTreeMap, BTreeSet};

use crate::html::text::Text;

/// A report is often passed on, so it quotes only the lines near its samples.
const AROUND_A_SAMPLE: u32 = 12;
const MOST_LINE_BYTES: usize = 400;
const TAB_COLUMNS: usize = 4;

#[derive(Default)]
pub struct Wanted<'a> {
    pub sampled: BTreeSet<u32>,
    /// The other lines of the disassembly.
    pub listed: BTreeSet<u32>,
    /// Each with its last sampled line.
    pub functions: BTreeMap<&'a str, u32>,
}

/// `None` if it is plainly not the file that was compiled.
pub fn quote(text: &str, wanted: &Wanted, is_certain: bool) -> Option<BTreeMap<u32, Text<'static>>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let lines: Vec<&str> = text.lines().collect();
    if *wanted.sampled.last()? as usize > lines.len() || !(is_certain || defines_most(&lines, &wanted.functions)) {
        return None;
    }
    let around = wanted.sampled.iter().flat_map(|line| line.saturating_sub(AROUND_A_SAMPLE)..=line + AROUND_A_SAMPLE);
    let numbers: BTreeSet<u32> = around.chain(wanted.listed.iter().copied()).collect();
    let line = |number: u32| Some((number, shown(lines.get((number as usize).checked_sub(1)?)?).into()));
    Some(numbers.into_iter().filter_map(line).collect())
}

/// Whether most of the functions are named on or above their sampled lines. Macros make the others.
fn defines_most(lines: &[&str], functions: &BTreeMap<&str, u32>) -> bool {
    let is_named_above = |(function, &line): (&&str, &u32)| {
        let name = identifier(function)?;
        let has_name = |text: &&str| text.contains(name) && text.split(ends_a_word).any(|word| word == name);
        Some(lines.iter().take(line as usize).any(has_name))
    };
    let verdicts: Vec<bool> = functions.iter().filter_map(is_named_above).collect();
    verdicts.is_empty() || 2 * verdicts.iter().filter(|&&is_named| is_named).count() > verdicts.len()
}

fn ends_a_word(character: char) -> bool {
    !character.is_alphanumeric() && character != '_'
}

/// The word by which the source knows a function: `get` for `ns::Map<int>::get(int) const [clone .cold]`.
fn identifier(function: &str) -> Option<&str> {
    let (mut depth, mut last) = (0_u32, None);
    for piece in function.split_inclusive(ends_a_word) {
        let word = piece.trim_end_matches(ends_a_word);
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
        let wanted = Wanted { sampled: [line].into(), functions: [(function, line)].into(), ..Wanted::default() };
        Some(quote(text, &wanted, false)?.into_iter().map(|(number, line)| (number, line.0.into_owned())).collect())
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
        assert_eq!(quoted(&text, 50, "urn"), None);
        assert_eq!(quoted("x;\nburn\n", 1, "burn"), None);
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
