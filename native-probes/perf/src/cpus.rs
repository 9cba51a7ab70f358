//! The machine's CPUs: which there are, of what kinds, and when one comes back.

use std::fs;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use hiprofiler_perf_abi::{self as sys, perf_event_attr};
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use crate::Result;
use crate::events::Selector;
use crate::kernel::{self, Descriptor, Subject};

/// The type and the CPUs of each kind of core's counters. A machine with one kind may list none.
static KINDS: LazyLock<Vec<(u32, Vec<u32>)>> = LazyLock::new(|| {
    let kind = |device: fs::DirEntry| {
        let read = |file| fs::read_to_string(device.path().join(file)).ok();
        Some((read("type")?.trim().parse().ok()?, parse_list(&read("cpus")?)))
    };
    fs::read_dir("/sys/bus/event_source/devices").into_iter().flatten().flatten().filter_map(kind).collect()
});

pub fn online() -> Vec<u32> {
    listed("online")
}

/// Those that are offline too.
pub fn present() -> Vec<u32> {
    listed("present")
}

fn listed(list: &str) -> Vec<u32> {
    let listed = parse_list(&fs::read_to_string(format!("/sys/devices/system/cpu/{list}")).unwrap_or_default());
    // SAFETY: `sysconf` takes no pointer.
    let without_sysfs = || (0..unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as u32).collect();
    if listed.is_empty() { without_sysfs() } else { listed }
}

fn parse_list(text: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

/// As in "CPUs 0-3,6". They are in order.
pub fn in_words(cpus: &[u32]) -> String {
    let runs = cpus.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("CPU{} {}", if cpus.len() == 1 { "" } else { "s" }, Vec::from_iter(runs).join(","))
}

/// Whether the cores are of several kinds, as with big.LITTLE. A hardware event then belongs to one kind: that of the
/// CPU on which it is opened, or with no CPU whichever kind comes first.
pub fn are_mixed() -> bool {
    let online = online();
    KINDS.len() > 1 || KINDS.iter().any(|(_, own)| online.iter().any(|cpu| !own.contains(cpu)))
}

/// The type under which this CPU takes a raw event. Intel's efficient cores refuse the general one.
pub fn raw_type(cpu: u32) -> u32 {
    KINDS.iter().find(|(_, own)| own.contains(&cpu)).map_or(sys::PERF_TYPE_RAW, |&(kind, _)| kind)
}

/// Whether the CPU cannot take an event that another can.
pub fn lacks(cpu: u32, attributes: perf_event_attr) -> bool {
    Descriptor::open(attributes, Subject::ThisThread, Some(cpu)).is_err_and(kernel::is_unsupported)
}

/// Notices the CPUs whose system-wide events must be opened anew.
///
/// The kernel ends those events for good when their CPU goes offline, as all but one do in a suspend, and tells nobody.
/// But it also breaks up their groups. So each CPU has a group of two that never runs, which can be read without
/// interrupting that CPU, and which shows an absence however brief.
#[derive(Debug)]
pub struct Hotplug {
    pairs: FxHashMap<u32, Vec<Descriptor>>,
    checked: Instant,
}

impl Hotplug {
    pub fn new() -> Self {
        Self { pairs: FxHashMap::default(), checked: Instant::now() }
    }

    /// The CPUs that have come online since the last call, and how long ago that was. At first, all that are online.
    pub fn arrivals(&mut self) -> Result<(Vec<u32>, Duration)> {
        let before = std::mem::replace(&mut self.checked, Instant::now());
        self.pairs.retain(|_, pair| pair[0].read().is_ok_and(|[members, _, _]| members == 2));
        let mut attributes = Selector::silent().attributes();
        attributes.read_format = sys::PERF_FORMAT_GROUP.into();
        let mut arrived = online();
        arrived.retain(|cpu| !self.pairs.contains_key(cpu));
        for &cpu in &arrived {
            let open = |leader| Descriptor::open_under(leader, attributes, Subject::Everyone, Some(cpu));
            let member_of =
                |leader: &Descriptor| Descriptor::open_under(Some(leader), attributes, Subject::Everyone, Some(cpu));
            match open(None).and_then(|leader| member_of(&leader).map(|member| vec![leader, member])) {
                Ok(pair) => drop(self.pairs.insert(cpu, pair)),
                // It is on its way out, or in.
                Err(Errno::NODEV) => {}
                Err(errno) => return Err(kernel::open_failure(Subject::Everyone, errno)),
            }
        }
        arrived.retain(|cpu| self.pairs.contains_key(cpu));
        Ok((arrived, before.elapsed()))
    }

    /// Leaves the mark that going offline does.
    #[cfg(test)]
    pub fn pretend_absence(&mut self, cpu: u32) {
        self.pairs.get_mut(&cpu).unwrap().pop();
    }
}

#[test]
fn a_list_of_cpus_is_read_and_written_as_sysfs_has_it() {
    assert_eq!(parse_list("0-3,6,8-9\n"), [0, 1, 2, 3, 6, 8, 9]);
    assert_eq!([&[0, 1, 2, 3, 6, 8, 9][..], &[5]].map(in_words), ["CPUs 0-3,6,8-9", "CPU 5"]);
}
