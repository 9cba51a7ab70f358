//! Events that are on the hardware together or not at all, so that their ratios are exact. perf spells one `{a,b}`.

use hiprofiler_access::{ErrorKind, ProbeError};

use crate::Result;

const MOST_EVENTS: usize = 128;

/// One event of a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// With its own modifiers, or else its group's.
    pub name: String,
    /// The same for the events of one group, which are neighbours. An event outside braces has a number of its own.
    pub group: usize,
    /// Whether it stood in braces.
    pub is_grouped: bool,
}

/// The events of a list, whose entries may have been split at the commas inside a group.
pub fn members(entries: &[String]) -> Result<Vec<Member>> {
    let invalid = |message: String| ProbeError::new(ErrorKind::Invalid, message);
    let malformed = || invalid("the braces of a group do not match: write {EVENT,EVENT}".into());
    let (mut members, mut open_group) = (Vec::<Member>::new(), None);
    for word in entries.iter().flat_map(|entry| entry.split(',')).take(MOST_EVENTS + 1).map(str::trim) {
        if word.starts_with('{') && open_group.replace(members.len()).is_some() {
            return Err(malformed());
        }
        let word = word.strip_prefix('{').unwrap_or(word);
        let (name, closing) = word.split_once('}').map_or((word, None), |(name, rest)| (name, Some(rest)));
        let group = open_group.unwrap_or(members.len());
        members.push(Member { name: name.trim().into(), group, is_grouped: open_group.is_some() });
        if let Some(modifiers) = closing {
            let first = open_group.take().filter(|_| modifiers.is_empty() || modifiers.starts_with(':'));
            let group = members[first.ok_or_else(malformed)?..].iter_mut();
            group.filter(|it| !crate::events::has_modifiers(&it.name)).for_each(|it| it.name += modifiers);
        }
    }
    if !(1..=MOST_EVENTS).contains(&members.len()) {
        return Err(invalid(format!("name from 1 to {MOST_EVENTS} events")));
    }
    if open_group.is_some() { Err(malformed()) } else { Ok(members) }
}

#[test]
fn a_group_may_be_one_entry_or_several_and_shares_its_modifiers() {
    let read = |entries: &[&str]| {
        let found = members(&Vec::from_iter(entries.iter().map(|&entry| entry.to_owned()))).ok()?;
        Some(Vec::from_iter(found.iter().map(|it| format!("{}={}", it.name, it.group))).join(" "))
    };
    assert_eq!(read(&["a", "{b,c:k}:u", "{d", "e}", "f"]).unwrap(), "a=0 b:u=1 c:k=1 d=3 e=3 f=5");
    for wrong in ["{a", "a}", "{a,{b}}", "{a}b", &"a,".repeat(140)] {
        assert_eq!(read(&[wrong]), None, "{wrong}");
    }
    assert_eq!(read(&[]), None);
}
