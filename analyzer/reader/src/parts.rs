//! Keeps account of the files in a folder or a zip file, so that only one capture is read, and each part of it once.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use hiprofiler_text::for_terminal;

use crate::visitor::{Damage, Position, Visitor};

/// A name without `.hiprof` or `.htrace` and what follows it, such as `.gz`.
fn base(name: &str) -> &str {
    name.rsplit_once(".htrace").or(name.rsplit_once(".hiprof")).map_or(name, |(base, _)| base)
}

/// The stem and the number of `<stem>_<YYYYMMDD>_<HHMMSS>_<n>.htrace`. The time is local, so it may run backwards.
pub fn stem_and_number(name: &str) -> (String, u64) {
    match base(name).rsplitn(4, '_').collect::<Vec<_>>()[..] {
        [number, time, date, stem] if time.len() == 6 && date.len() == 8 => (stem.into(), number.parse().unwrap_or(0)),
        _ => (base(name).into(), 0),
    }
}

pub fn several_captures(whole: &str, first: &str, second: &str) -> anyhow::Error {
    let [whole, first, second] = [whole, first, second].map(for_terminal);
    anyhow!(
        "{whole} holds several captures, such as {first} and {second}: unpack or name one, or give each its own folder"
    )
}

/// One file of a capture.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// Its own name, which gives its place in the capture.
    pub name: &'a str,
    /// What messages call it.
    pub shown: &'a str,
}

#[derive(Default)]
pub struct Parts {
    /// The folder or the file that holds them.
    whole: String,
    /// By number: the name, and what messages call it.
    read: BTreeMap<u64, (String, String)>,
    /// What messages call it, and the rest of a sentence about it.
    unreadable: Vec<(String, String)>,
}

impl Parts {
    pub fn of(whole: String) -> Self {
        Self { whole, ..Self::default() }
    }

    /// Call this once a part is known to be a trace. Returns false for a copy of one that has been read.
    pub fn admit(&mut self, part: Part<'_>, visitor: &mut dyn Visitor) -> Result<bool> {
        let (stem, number) = stem_and_number(part.name);
        let same_number = self.read.get(&number);
        if let Some((other, _)) = same_number.or(self.read.values().next()) {
            if base(other) == base(part.name) {
                let (copy, other) = (for_terminal(part.shown), for_terminal(other));
                visitor.warning(format!("{copy} is not read, since by its name it is a copy of {other}"));
                return Ok(false);
            } else if same_number.is_some() || stem_and_number(other).0 != stem {
                return Err(several_captures(&self.whole, other, part.name));
            }
        }
        self.read.insert(number, (part.name.into(), part.shown.into()));
        Ok(true)
    }

    /// `why` goes on from the part's name, as "is empty" does.
    pub fn note_unreadable(&mut self, shown: &str, why: String) {
        self.unreadable.push((shown.into(), why));
    }

    pub fn is_empty(&self) -> bool {
        self.read.is_empty() && self.unreadable.is_empty()
    }

    /// Reports the parts that are unreadable or missing, and fails when none was read.
    pub fn finish(self, visitor: &mut dyn Visitor) -> Result<()> {
        if let Some((shown, why)) = self.unreadable.first().filter(|_| self.read.is_empty()) {
            bail!("{} {why}", for_terminal(shown));
        }
        let mut report =
            |part: &str, cause| visitor.damage(Damage { at: Position { part, offset: 0 }, cause, skipped: 0 });
        self.unreadable.iter().for_each(|(shown, why)| report(shown, format!("the file {why}")));
        for (before, (number, (_, shown))) in self.read.keys().zip(self.read.iter().skip(1)) {
            match (before + 1, number - 1) {
                (first, last) if first == last => report(shown, format!("part {first} before it is missing")),
                (first, last) if first < last => {
                    report(shown, format!("parts {first} to {last} before it are missing"))
                }
                _ => {}
            }
        }
        // A part that is named by itself stands alone.
        if let Some((&first @ 1.., _)) = self.read.first_key_value().filter(|(_, (_, shown))| *shown != self.whole) {
            // It is no damage, since a split capture deletes its oldest parts.
            if first > 1 {
                visitor.warning(format!("the capture is read from its part {first} on, since no earlier one is there"));
            }
            visitor.parts_ended();
        }
        Ok(())
    }
}
