//! Patterns for the files and tracepoints in a grant.

use std::fmt;

use serde::{Deserialize, Serialize};

const ANY_DEPTH: &str = "**";
const PROCESS_ID: &str = "[pid]";
const MAX_BYTES: usize = 256;

/// Names joined by `/`. In a name, `*` stands for any run of characters. The name `[pid]` stands for a number, and
/// the name `**`, which may appear once, for any number of names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(String);

impl Pattern {
    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `path` is one of those that the pattern stands for.
    pub fn matches(&self, path: &str) -> bool {
        walk(self.0.split('/'), path.split('/'), name_matches, false)
    }

    /// Whether `path` matches, or is a folder under which something could.
    pub fn leads_through(&self, path: &str) -> bool {
        walk(self.0.split('/'), path.split('/'), name_matches, true)
    }

    /// Whether everything that `other` matches is sure to match this pattern too.
    pub fn covers(&self, other: &Self) -> bool {
        let name_covers = |ours: &str, theirs: &str| match theirs {
            ANY_DEPTH => false,
            PROCESS_ID => matches!(ours, PROCESS_ID | "*"),
            // A `*` of theirs is matched as a character, which only a `*` of ours accepts.
            _ => name_matches(ours, theirs),
        };
        walk(self.0.split('/'), other.0.split('/'), name_covers, false)
    }
}

type Names<'a> = std::str::Split<'a, char>;

fn walk(mut pattern: Names, mut path: Names, accepts: fn(&str, &str) -> bool, as_prefix: bool) -> bool {
    while let Some(wanted) = pattern.next() {
        if wanted == ANY_DEPTH {
            return as_prefix || pattern.rev().all(|wanted| path.next_back().is_some_and(|name| accepts(wanted, name)));
        }
        match path.next() {
            Some(name) if accepts(wanted, name) => {}
            Some(_) => return false,
            None => return as_prefix,
        }
    }
    path.next().is_none()
}

fn name_matches(wanted: &str, name: &str) -> bool {
    if wanted == PROCESS_ID {
        return !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit());
    }
    let Some((head, starred)) = wanted.split_once('*') else { return wanted == name };
    let (middle, tail) = starred.rsplit_once('*').unwrap_or(("", starred));
    let between = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
    between.is_some_and(|between| {
        middle.split('*').try_fold(between, |rest, piece| rest.split_once(piece).map(|(_, after)| after)).is_some()
    })
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let names = || text.strip_prefix('/').unwrap_or(&text).split('/');
        let fault = if text.len() > MAX_BYTES {
            "is longer than 256 bytes"
        } else if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            "has a space or a character outside ASCII"
        } else if names().any(|name| matches!(name, "" | "." | "..")) {
            "has an empty name, `.` or `..`"
        } else if names().filter(|&name| name == ANY_DEPTH).count() > 1 {
            "has `**` more than once"
        } else {
            return Ok(Self(text));
        };
        Err(format!("the pattern {text:?} {fault}"))
    }
}

impl std::str::FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_star_stays_inside_one_name() {
        assert!(pattern("/sys/block/zram*/mm_stat").matches("/sys/block/zram0/mm_stat"));
        assert!(pattern("sched/*_wak*").matches("sched/sched_waking"));
        assert!(!pattern("/proc/*").matches("/proc/1/status"));
        assert!(!pattern("/a*a").matches("/a"));
    }

    #[test]
    fn pid_is_a_number_and_not_self() {
        assert!(pattern("/proc/[pid]/status").matches("/proc/12/status"));
        assert!(!pattern("/proc/[pid]/status").matches("/proc/self/status"));
    }

    #[test]
    fn any_depth_includes_none() {
        let stat = pattern("/sys/fs/cgroup/**/cpu.stat");
        assert!(stat.matches("/sys/fs/cgroup/cpu.stat") && stat.matches("/sys/fs/cgroup/a/b/cpu.stat"));
        assert!(!stat.matches("/sys/fs/cgroup/a/io.stat"));
        assert!(stat.leads_through("/sys/fs") && stat.leads_through("/sys/fs/cgroup/a"));
        assert!(!stat.leads_through("/sys/block"));
    }

    #[test]
    fn dots_and_empty_names_are_refused() {
        for text in ["", "/proc/../etc", "/proc//x", "/proc/", "/a/**/b/**", "/a b"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2_000, failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn covering_never_widens(
            wide in r"(/(a|1|\*|a\*|\*1|\*\*|\[pid\])){1,3}",
            narrow in r"(/(a|1|\*|a\*|\*1|\*\*|\[pid\])){1,3}",
            path in "(/(a|1|a1)){1,3}",
        ) {
            if let (Ok(wide), Ok(narrow)) = (wide.parse::<Pattern>(), narrow.parse::<Pattern>()) {
                prop_assert!(wide.covers(&wide));
                prop_assert!(!(wide.covers(&narrow) && narrow.matches(&path)) || wide.matches(&path));
            }
        }
    }
}
