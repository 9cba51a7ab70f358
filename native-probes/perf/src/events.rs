//! The names of events, in perf's and hiperf's spellings, and which of them work here.

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use hiprofiler_ftrace_probe::{Tracefs, is_own_event};
use hiprofiler_perf_abi::{self as sys, perf_event_attr};

use crate::Result;
use crate::kernel::{self, Descriptor, Subject};

/// In the order of the kernel's numbers. The first spelling is perf's, and with `hw-` or `sw-` also hiperf's.
const HARDWARE: [&[&str]; 10] = [
    &["cpu-cycles", "cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branch-instructions", "branches"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles", "ref-cpu-cycles"],
];
const SOFTWARE: [&[&str]; 9] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults", "page-faults-min"],
    &["major-faults", "page-faults-maj"],
    &["alignment-faults"],
    &["emulation-faults"],
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// By operation, then by result.
const CACHE_ACCESSES: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// The sorts of event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the kernel's type of that name")]
pub enum Family {
    Hardware = 0,
    Software = 1,
    Tracepoint = 2,
    Cache = 3,
    Raw = 4,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector {
    pub name: String,
    pub family: Family,
    pub config: u64,
    pub user: bool,
    pub kernel: bool,
}

fn known_events() -> impl Iterator<Item = (Family, u64, Vec<String>)> {
    let spelled = |family, prefix: &'static str, table: &'static [&[&str]]| {
        table.iter().zip(0..).map(move |(names, config)| {
            (family, config, names.iter().flat_map(|name| [(*name).to_owned(), format!("{prefix}{name}")]).collect())
        })
    };
    let caches = CACHES.iter().zip(0..).flat_map(|(cache, number)| {
        let accesses = CACHE_ACCESSES.as_flattened().iter().zip(0..);
        accesses.map(move |(access, index): (_, u64)| {
            (Family::Cache, number | (index / 2) << 8 | (index % 2) << 16, vec![format!("{cache}-{access}")])
        })
    });
    spelled(Family::Hardware, "hw-", &HARDWARE).chain(spelled(Family::Software, "sw-", &SOFTWARE)).chain(caches)
}

/// The name without its modifiers, and whether it counts in user space and in the kernel.
fn split_modifiers(name: &str) -> (&str, bool, bool) {
    match name.rsplit_once(':') {
        Some((base, "u")) => (base, true, false),
        Some((base, "k")) => (base, false, true),
        Some((base, "uk" | "ku")) => (base, true, true),
        _ => (name, true, true),
    }
}

pub fn has_modifiers(name: &str) -> bool {
    split_modifiers(name).0 != name
}

fn find_known(base: &str) -> Option<(Family, u64)> {
    let raw = || u64::from_str_radix(base.strip_prefix("0x").or(base.strip_prefix('r'))?, 16).ok();
    let known = known_events().find(|(_, _, names)| names.iter().any(|known| known.eq_ignore_ascii_case(base)));
    known.map(|(family, config, _)| (family, config)).or_else(|| Some((Family::Raw, raw()?)))
}

/// The tracepoint that an event's name stands for, as `group/name`.
pub fn tracepoint_of(event: &str) -> Option<String> {
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
    let (group, name) = split_modifiers(event).0.split_once(':')?;
    (is_word(group) && is_word(name) && find_known(group).is_none()).then(|| format!("{group}/{name}"))
}

impl Selector {
    /// Only a name that no machine could have is `Invalid`.
    pub fn parse(name: &str, access: &Access) -> Result<Self> {
        let (base, user, kernel) = split_modifiers(name);
        let (family, config) = match (find_known(base), tracepoint_of(name)) {
            (Some(known), _) => known,
            (None, Some(tracepoint)) => (Family::Tracepoint, tracepoint_id(&tracepoint, access)?),
            (None, None) => {
                let message = format!("{name:?} is no event: see `hiprofiler list`. The modifiers are :u and :k");
                return Err(ProbeError::new(ErrorKind::Invalid, message));
            }
        };
        Ok(Self { name: name.to_owned(), family, config, user, kernel })
    }

    pub fn software(name: &str, config: u32) -> Self {
        Self { name: name.to_owned(), family: Family::Software, config: config.into(), user: true, kernel: true }
    }

    /// Counts nothing, and needs no right to see the kernel.
    pub fn silent() -> Self {
        Self { kernel: false, ..Self::software("", sys::PERF_COUNT_SW_DUMMY) }
    }

    pub fn is_hardware(&self) -> bool {
        matches!(self.family, Family::Hardware | Family::Cache | Family::Raw)
    }

    /// Whether one event counts for many: the scheduler's statistics count nanoseconds.
    pub fn carries_a_count(&self) -> bool {
        self.family == Family::Tracepoint && self.name.starts_with("sched:sched_stat_")
    }

    /// The CPU clock with the same modifiers, if this counts cycles.
    pub fn fallback(&self) -> Option<Self> {
        let name = format!("sw-cpu-clock{}", &self.name[split_modifiers(&self.name).0.len()..]);
        let clock =
            Self { user: self.user, kernel: self.kernel, ..Self::software(&name, sys::PERF_COUNT_SW_CPU_CLOCK) };
        ((self.family, self.config) == (Family::Hardware, sys::PERF_COUNT_HW_CPU_CYCLES.into())).then_some(clock)
    }

    /// Disabled.
    pub fn attributes(&self) -> perf_event_attr {
        let mut attributes = perf_event_attr { type_: self.family as u32, config: self.config, ..Default::default() };
        attributes.set_disabled(1);
        attributes.set_exclude_user((!self.user).into());
        attributes.set_exclude_kernel((!self.kernel).into());
        attributes.set_exclude_hv((self.user != self.kernel).into());
        attributes
    }

    /// Tries it on this thread. Where the kernel allows only user space, the result is narrowed to that, unless it
    /// would then count nothing. `rate` makes it a sampling event, which some hardware cannot do.
    pub fn tried(mut self, rate: impl Fn(&mut perf_event_attr)) -> Result<Self> {
        let attempt = |selector: &Self| {
            let mut attributes = selector.attributes();
            rate(&mut attributes);
            Descriptor::open(attributes, Subject::ThisThread, None).map(drop)
        };
        let mut result = attempt(&self);
        if result.is_err_and(kernel::is_refusal) && self.user && !self.happens_only_in_kernel() {
            self.kernel = false;
            result = attempt(&self);
        }
        match result {
            Ok(()) => Ok(self),
            Err(errno) if kernel::is_unsupported(errno) => {
                Err(ProbeError::new(ErrorKind::Unsupported, format!("{} is not supported on this machine", self.name)))
            }
            Err(errno) if kernel::is_refusal(errno) => {
                let remedy = kernel::remedy(if self.kernel { 1 } else { 2 });
                Err(ProbeError::denied(format!("{} is not permitted: {remedy}", self.name)))
            }
            Err(errno) => Err(kernel::open_failure(Subject::ThisThread, errno)),
        }
    }

    fn happens_only_in_kernel(&self) -> bool {
        let scheduling = [sys::PERF_COUNT_SW_CONTEXT_SWITCHES, sys::PERF_COUNT_SW_CPU_MIGRATIONS].map(u64::from);
        self.family == Family::Tracepoint || (self.family == Family::Software && scheduling.contains(&self.config))
    }
}

/// The tracepoints that `group/name` stands for when it has `*` in it, as far as they are granted.
pub(crate) fn tracepoints_like(pattern: &str, access: &Access) -> Result<Vec<String>> {
    access.check_system_wide(pattern)?;
    let mut all = Tracefs::open()?.events()?;
    all.retain(|event| access.granted.tracepoints.iter().any(|granted| granted.matches(event)));
    let found = Vec::from_iter(all.iter().filter(|event| hiprofiler_text::matches(pattern, event)).cloned());
    if found.is_empty() {
        let names = all.iter().map(|event| event.replacen('/', ":", 1));
        let message = hiprofiler_text::none_called("tracepoint", &pattern.replacen('/', ":", 1), names);
        return Err(ProbeError::new(ErrorKind::NotFound, message));
    }
    Ok(found)
}

/// The list of events, with each pattern such as `sched:*` replaced by its tracepoints.
pub fn expand(entries: &[String], access: &Access) -> Result<Vec<String>> {
    let mut events = Vec::new();
    for word in entries.iter().flat_map(|entry| entry.split(',')) {
        match word.contains('*') {
            true => events.extend(
                tracepoints_like(&word.trim().replacen(':', "/", 1), access)?.iter().map(|it| it.replacen('/', ":", 1)),
            ),
            false => events.push(word.into()),
        }
    }
    Ok(events)
}

pub(crate) fn tracepoint_id(tracepoint: &str, access: &Access) -> Result<u64> {
    let name = tracepoint.replacen('/', ":", 1);
    if !access.granted.tracepoints.iter().any(|pattern| pattern.matches(tracepoint)) || is_own_event(tracepoint) {
        return Err(ProbeError::denied(format!("{name} is not among the kernel events that the plugin was granted")));
    }
    access.check_system_wide(&name)?;
    let id = Tracefs::open().and_then(|tracefs| tracefs.read(&format!("events/{tracepoint}/id")));
    let absent = || ProbeError::new(ErrorKind::Unsupported, format!("{name} is not supported by this kernel"));
    match id {
        Ok(id) => id.trim().parse().map_err(|_| absent()),
        Err(error) if error.kind == ErrorKind::NotFound => Err(absent()),
        Err(error) => Err(ProbeError::new(error.kind, format!("{name} is not available: {error}"))),
    }
}

/// The events that this process can open.
#[derive(Debug)]
pub struct Availability {
    /// Each with all its spellings.
    pub events: Vec<(Family, Vec<String>)>,
    /// Why some sorts are missing.
    pub notes: Vec<String>,
}

/// Tries each event that has a name, and lists the tracepoints.
pub fn available_events() -> Availability {
    let (mut events, mut notes) = (Vec::new(), Vec::new());
    for (family, config, names) in known_events() {
        match (Selector { name: names[0].clone(), family, config, user: true, kernel: true }).tried(|_| {}) {
            Ok(_) => events.push((family, names)),
            Err(error) if family == Family::Software => notes.push(error.message),
            Err(_) => {}
        }
    }
    match Tracefs::open().and_then(|tracefs| tracefs.events()) {
        Ok(all) => events.extend(all.iter().map(|name| (Family::Tracepoint, vec![name.replacen('/', ":", 1)]))),
        Err(error) => notes.push(error.message),
    }
    Availability { events, notes }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str) -> std::result::Result<(Family, u64, bool, bool), ErrorKind> {
        let selector = Selector::parse(name, &Access { granted: Default::default(), guest: None });
        selector.map(|it| (it.family, it.config, it.user, it.kernel)).map_err(|error| error.kind)
    }

    #[test]
    fn both_spellings_and_their_modifiers_are_read() {
        assert_eq!(parse("hw-cpu-cycles"), Ok((Family::Hardware, 0, true, true)));
        assert_eq!(parse("cycles:k"), Ok((Family::Hardware, 0, false, true)));
        assert_eq!(parse("sw-page-faults-maj:u"), Ok((Family::Software, 6, true, false)));
        assert_eq!(parse("dTLB-store-misses"), Ok((Family::Cache, 0x1_0103, true, true)));
        assert_eq!([parse("r1a8"), parse("0x1a8")], [Ok((Family::Raw, 0x1a8, true, true)); 2]);
    }

    #[test]
    fn a_tracepoint_needs_a_grant_and_cannot_name_a_path() {
        assert_eq!(tracepoint_of("sched:sched_switch:k").as_deref(), Some("sched/sched_switch"));
        assert_eq!(parse("sched:sched_switch"), Err(ErrorKind::Denied));
        assert_eq!(["..:..", "cycles:pp", "cycels", ""].map(parse), [Err(ErrorKind::Invalid); 4]);
    }
}
