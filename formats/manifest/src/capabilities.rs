//! What a plugin asks for, and what an operator grants. Both have the same form.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Group, ManifestError, Pattern, Spec};

const MAX_LIST: usize = 256;

/// A manifest's `[capabilities]` table. The default reaches nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Capabilities {
    /// Files under /proc and /sys. The file probe's own allow-list applies as well.
    pub files: Vec<Pattern>,
    /// Kernel events, as `group/name`.
    pub tracepoints: Vec<Pattern>,
    /// Whose files under `/proc/[pid]`, events and markers it sees.
    pub processes: Vec<ProcessScope>,
    /// Whether it samples where processes run, and learns the names of that code.
    pub samples: bool,
    /// Whether its samples may have call stacks.
    pub stacks: bool,
    /// Whether it counts the events of the processor and the kernel.
    pub counters: bool,
    /// Whether it sees /proc/kallsyms, kernel frames, and pointers in kernel events.
    pub kernel_addresses: bool,
    /// Whether it reads the trace markers that apps write.
    pub markers: bool,
    /// Whether it reads the kernel's log.
    pub kernel_log: bool,
    /// Whether it puts the heap hook into processes, and sees their allocations.
    pub heap: bool,
    /// Whether it may ask the flight recorder for a snapshot.
    pub snapshots: bool,
    /// The functions and USDT probes on which it may put probes.
    pub probes: Vec<Spec>,
    /// Whether it sees the arguments and results of probed calls, and the paths of open files.
    pub arguments: bool,
    /// Whether a sleeping thread may be stopped for a moment, when its stack cannot be read otherwise.
    pub pauses: bool,
    /// Whether it reads the memory of processes. Only an unwinder can.
    pub memory: bool,
    /// The most linear memory that it may have.
    pub memory_mib: u32,
    /// Its share of one CPU, over time.
    pub cpu_percent: u32,
    /// How fast it may write, over time.
    pub output_mib_per_s: u32,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            files: Vec::new(),
            tracepoints: Vec::new(),
            processes: Vec::new(),
            samples: false,
            stacks: false,
            counters: false,
            kernel_addresses: false,
            markers: false,
            kernel_log: false,
            heap: false,
            snapshots: false,
            probes: Vec::new(),
            arguments: false,
            pauses: false,
            memory: false,
            memory_mib: 64,
            cpu_percent: 25,
            output_mib_per_s: 8,
        }
    }
}

impl Capabilities {
    /// Reads the form that [`to_toml`](Self::to_toml) writes.
    pub fn from_toml(text: &str) -> Result<Self, ManifestError> {
        let capabilities: Self = toml::from_str(text)?;
        capabilities.check()?;
        Ok(capabilities)
    }

    /// The contents of a `[capabilities]` table.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("strings, numbers and lists of them are always valid TOML")
    }

    /// Checks what the types cannot.
    pub fn check(&self) -> Result<(), ManifestError> {
        let invalid = |fault: String| Err(ManifestError::Invalid(fault));
        let is_statistic = |file: &&Pattern| ["/proc/", "/sys/"].iter().any(|root| file.as_str().starts_with(root));
        let is_event = |event: &&Pattern| event.as_str().split('/').count() == 2 && !event.as_str().starts_with('/');
        if let Some(file) = self.files.iter().find(|file| !is_statistic(file)) {
            return invalid(format!("`files` names {file}, but plugins read only under /proc and /sys"));
        }
        if let Some(event) = self.tracepoints.iter().find(|event| !is_event(event)) {
            return invalid(format!("`tracepoints` names {event}: write group/name, such as sched/sched_switch"));
        }
        if let Some(probe) = self.probes.iter().find(|probe| matches!(probe, Spec::Tracepoint { .. })) {
            return invalid(format!("`probes` names {probe}, which belongs in `tracepoints` as group/name"));
        }
        let lengths = [self.files.len(), self.tracepoints.len(), self.processes.len(), self.probes.len()];
        if lengths.iter().any(|&count| count > MAX_LIST) {
            return invalid(format!("a list of capabilities has more than {MAX_LIST} entries: use a pattern"));
        }
        let ranges = [
            ("memory_mib", self.memory_mib, 4096),
            ("cpu_percent", self.cpu_percent, 100),
            ("output_mib_per_s", self.output_mib_per_s, 4096),
        ];
        match ranges.into_iter().find(|&(_, value, most)| !(1..=most).contains(&value)) {
            Some((name, value, most)) => invalid(format!("`{name}` is {value}, and must be from 1 to {most}")),
            None => Ok(()),
        }
    }

    /// Whether every process is in scope.
    pub fn sees_all_processes(&self) -> bool {
        self.processes.contains(&ProcessScope::All)
    }

    /// One phrase for each thing that this allows.
    pub fn in_words(&self) -> Vec<String> {
        self.beyond(&Self { memory_mib: 0, cpu_percent: 0, output_mib_per_s: 0, ..Self::default() })
    }

    /// One phrase for each thing that this allows and `other` does not. Empty when `other` covers it all.
    pub fn beyond(&self, other: &Self) -> Vec<String> {
        fn listed<T: fmt::Display>(verb: &str, ours: &[T], covered: impl Fn(&T) -> bool) -> Option<String> {
            let extra: Vec<String> = ours.iter().filter(|entry| !covered(entry)).map(T::to_string).collect();
            (!extra.is_empty()).then(|| format!("{verb} {}", extra.join(", ")))
        }
        let flag = |ours: bool, theirs: bool, words: &str| (ours && !theirs).then(|| words.to_owned());
        let phrases = [
            flag(self.memory, other.memory, "READ ALL THE MEMORY of processes, with every password and key in it"),
            listed("read the files", &self.files, |file| covered(&other.files, file)),
            listed("record the kernel events", &self.tracepoints, |event| covered(&other.tracepoints, event)),
            listed("observe", &self.processes, |scope| other.covers_scope(scope)),
            flag(self.samples, other.samples, "sample the code that processes run, with its addresses and names"),
            flag(self.stacks, other.stacks, "see the call stacks of its samples"),
            flag(self.counters, other.counters, "read performance counters"),
            flag(self.kernel_addresses, other.kernel_addresses, "see kernel addresses"),
            flag(self.markers, other.markers, "read the trace markers of apps"),
            flag(self.kernel_log, other.kernel_log, "read the kernel's log"),
            flag(self.heap, other.heap, "stop processes for a moment, hook their allocators and see their allocations"),
            flag(self.snapshots, other.snapshots, "ask the flight recorder for snapshots"),
            listed("put probes on", &self.probes, |probe| probe_covered(&other.probes, probe)),
            flag(self.arguments, other.arguments, "read the arguments of calls, which may be passwords or keys"),
            flag(self.pauses, other.pauses, "stop sleeping threads for a moment, to read their stacks"),
            (self.memory_mib > other.memory_mib).then(|| format!("use {} MiB of memory", self.memory_mib)),
            (self.cpu_percent > other.cpu_percent).then(|| format!("use {}% of one CPU", self.cpu_percent)),
            (self.output_mib_per_s > other.output_mib_per_s)
                .then(|| format!("write {} MiB a second", self.output_mib_per_s)),
        ];
        phrases.into_iter().flatten().collect()
    }

    /// What an upgrade that asks for this is offered: wherever the operator had `granted` less than was `requested`,
    /// that decision stands.
    pub fn narrowed_as_before(&self, requested: &Self, granted: &Self) -> Self {
        let [mut offered, requested, granted] =
            [self, requested, granted].map(|each| toml::Table::try_from(each).unwrap_or_default());
        offered.extend(granted.into_iter().filter(|(key, value)| requested.get(key) != Some(value)));
        self.intersection(&offered.try_into().unwrap_or_default())
    }

    /// What both allow. Where two patterns only overlap, neither is kept.
    pub fn intersection(&self, other: &Self) -> Self {
        fn shared<T: Clone + PartialEq>(ours: &[T], theirs: &[T], covers: impl Fn(&[T], &T) -> bool) -> Vec<T> {
            let mut both: Vec<T> = ours.iter().filter(|entry| covers(theirs, entry)).cloned().collect();
            let narrower = theirs.iter().filter(|entry| covers(ours, entry) && !covers(&both, entry));
            both.extend(narrower.cloned().collect::<Vec<T>>());
            both
        }
        Self {
            files: shared(&self.files, &other.files, covered),
            tracepoints: shared(&self.tracepoints, &other.tracepoints, covered),
            processes: shared(&self.processes, &other.processes, scope_covered),
            samples: self.samples && other.samples,
            stacks: self.stacks && other.stacks,
            counters: self.counters && other.counters,
            kernel_addresses: self.kernel_addresses && other.kernel_addresses,
            markers: self.markers && other.markers,
            kernel_log: self.kernel_log && other.kernel_log,
            heap: self.heap && other.heap,
            snapshots: self.snapshots && other.snapshots,
            probes: shared(&self.probes, &other.probes, probe_covered),
            arguments: self.arguments && other.arguments,
            pauses: self.pauses && other.pauses,
            memory: self.memory && other.memory,
            memory_mib: self.memory_mib.min(other.memory_mib),
            cpu_percent: self.cpu_percent.min(other.cpu_percent),
            output_mib_per_s: self.output_mib_per_s.min(other.output_mib_per_s),
        }
    }

    fn covers_scope(&self, scope: &ProcessScope) -> bool {
        scope_covered(&self.processes, scope)
    }
}

fn covered(by: &[Pattern], pattern: &Pattern) -> bool {
    by.iter().any(|wider| wider.covers(pattern))
}

fn scope_covered(by: &[ProcessScope], scope: &ProcessScope) -> bool {
    by.iter().any(|wider| match (wider, scope) {
        (ProcessScope::Group(wider), ProcessScope::Group(group)) => wider.covers(group),
        _ => *wider == ProcessScope::All || wider == scope,
    })
}

fn probe_covered(by: &[Spec], probe: &Spec) -> bool {
    by.iter().any(|wider| wider.covers(probe))
}

/// Some processes: `all`, `pid:N`, `uid:N`, `name:COMM`, or a [`Group`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ProcessScope {
    /// Every process.
    All,
    /// One process, with its threads.
    Pid(u32),
    /// The processes with this real user id.
    Uid(u32),
    /// The processes whose main thread has this name, which the kernel cuts to 15 bytes.
    Name(String),
    /// Those of a cgroup, a unit, a container or a family.
    Group(Group),
}

impl std::str::FromStr for ProcessScope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let scope = match text.split_once(':') {
            None if text == "all" => Some(Self::All),
            Some(("pid", number)) => number.parse().ok().map(Self::Pid),
            Some(("uid", number)) => number.parse().ok().map(Self::Uid),
            Some(("name", name)) if (1..=64).contains(&name.len()) => Some(Self::Name(name.to_owned())),
            _ => text.parse().ok().map(Self::Group),
        };
        let forms = "all, pid:N, uid:N, name:COMM, cgroup:PATH, unit:NAME, container:ID or family:PID";
        scope.ok_or_else(|| format!("{text:?} names no processes: write {forms}"))
    }
}

impl TryFrom<String> for ProcessScope {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<ProcessScope> for String {
    fn from(scope: ProcessScope) -> Self {
        match scope {
            ProcessScope::All => "all".into(),
            ProcessScope::Pid(pid) => format!("pid:{pid}"),
            ProcessScope::Uid(uid) => format!("uid:{uid}"),
            ProcessScope::Name(name) => format!("name:{name}"),
            ProcessScope::Group(group) => group.to_string(),
        }
    }
}

impl fmt::Display for ProcessScope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => write!(f, "all processes"),
            Self::Pid(pid) => write!(f, "process {pid}"),
            Self::Uid(uid) => write!(f, "the processes of user {uid}"),
            Self::Name(name) => write!(f, "processes named {name:?}"),
            Self::Group(group) => write!(f, "the processes of {group}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Capabilities {
        Capabilities::from_toml(text).unwrap()
    }

    #[test]
    fn an_upgrade_is_told_only_what_is_new() {
        let old = parse("files = ['/proc/pressure/*']\nprocesses = ['all']");
        let new = parse("files = ['/proc/pressure/io', '/proc/stat']\nprocesses = ['pid:1']\nmemory_mib = 65");
        assert_eq!(new.beyond(&old), ["read the files /proc/stat", "use 65 MiB of memory"]);
        assert_eq!(new.beyond(&new), [""; 0]);
    }

    #[test]
    fn an_intersection_keeps_the_narrower_side_of_each() {
        let asked = parse("files = ['/proc/pressure/*', '/proc/stat']\nprocesses = ['all']\nmarkers = true");
        let granted = parse("files = ['/proc/pressure/io', '/proc/s*', '/sys/x']\nprocesses = ['uid:7']");
        let both = parse("files = ['/proc/stat', '/proc/pressure/io']\nprocesses = ['uid:7']");
        assert_eq!(asked.intersection(&granted), both);
        assert_eq!(parse(&both.to_toml()), both);
    }

    #[test]
    fn an_upgrade_keeps_each_narrowing_and_gets_the_rest() {
        let (requested, granted) = (parse("files = ['/proc/*']\nmarkers = true"), parse("files = ['/proc/stat']"));
        let upgrade = parse("files = ['/proc/**']\nmarkers = true\nkernel_log = true");
        assert_eq!(
            upgrade.narrowed_as_before(&requested, &granted),
            parse("files = ['/proc/stat']\nkernel_log = true")
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (text, fault) in [
            ("files = ['/etc/shadow']", "only under /proc and /sys"),
            ("tracepoints = ['sched_switch']", "group/name"),
            ("processes = ['nginx']", "name:COMM"),
            ("cpu_percent = 0", "from 1 to 100"),
            ("network = true", "unknown field `network`"),
        ] {
            let error = Capabilities::from_toml(text).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
