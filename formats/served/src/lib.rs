//! Looks paths and patterns up in the list of the files that a plugin can be granted.

mod list;

use std::sync::LazyLock;

use hiprofiler_manifest::Pattern;

pub use list::Needs;
use list::SERVED;

/// How the entries begin that say where the links of /sys lead.
const ANY_DEVICE: &str = "/sys/devices/**";

struct Rule {
    folders: Vec<Pattern>,
    names: Vec<Pattern>,
    needs: Needs,
}

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let parse = |list: &str| list.split_whitespace().map(|text| text.parse().expect("a test parses these")).collect();
    let rules = SERVED.iter();
    rules.map(|entry| Rule { folders: parse(entry.folders), names: parse(entry.names), needs: entry.needs }).collect()
});

/// What the file needs, or `None` when it is not served.
pub fn find(path: &str) -> Option<Needs> {
    find_among(path, |_| true)
}

/// Whether the file is served under this name when the name goes through a link. The entries for any device do not
/// count: links lead from each device to all the others, so a grant for one would reach them all.
pub fn may_go_through_links(path: &str) -> bool {
    find_among(path, |folder| !folder.as_str().starts_with(ANY_DEVICE)).is_some()
}

fn find_among(path: &str, counts: impl Fn(&Pattern) -> bool) -> Option<Needs> {
    let (folder, name) = path.rsplit_once('/')?;
    let holds = |rule: &&Rule| {
        rule.folders.iter().any(|pattern| pattern.matches(folder) && counts(pattern))
            && rule.names.iter().any(|pattern| pattern.matches(name))
    };
    RULES.iter().find(holds).map(|rule| rule.needs)
}

/// Whether a file that is served could be under this folder.
pub fn leads_through(folder: &str) -> bool {
    RULES.iter().flat_map(|rule| &rule.folders).any(|pattern| pattern.leads_through(folder))
}

/// False when a manifest's pattern can match nothing on the allow-list.
pub fn is_served(pattern: &Pattern) -> bool {
    let asked: Vec<&str> = pattern.as_str().split('/').collect();
    RULES.iter().any(|rule| {
        let mut files = rule.folders.iter().flat_map(|folder| rule.names.iter().map(move |name| (folder, name)));
        files.any(|(folder, name)| {
            let served: Vec<&str> = folder.as_str().split('/').chain([name.as_str()]).collect();
            paths_overlap(&asked, &served)
        })
    })
}

/// Whether some path matches both lists of names.
fn paths_overlap(a: &[&str], b: &[&str]) -> bool {
    match (a, b) {
        (["**", rest @ ..], other) | (other, ["**", rest @ ..]) => {
            let any_depth = if a.first() == Some(&"**") { a } else { b };
            paths_overlap(rest, other) || (!other.is_empty() && paths_overlap(any_depth, &other[1..]))
        }
        ([a, a_rest @ ..], [b, b_rest @ ..]) => names_overlap(a, b) && paths_overlap(a_rest, b_rest),
        _ => a.is_empty() && b.is_empty(),
    }
}

/// Whether some name matches both patterns.
fn names_overlap(a: &str, b: &str) -> bool {
    fn ends(name: &str) -> Option<(&str, &str)> {
        Some((name.split_once('*')?.0, name.rsplit_once('*')?.1))
    }
    let can_be_number = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte == b'*' || byte.is_ascii_digit());
    let matches = |pattern: &str, name: &str| pattern.parse().is_ok_and(|pattern: Pattern| pattern.matches(name));
    match (ends(a), ends(b)) {
        _ if a == b => true,
        _ if a == "[pid]" => can_be_number(b),
        _ if b == "[pid]" => can_be_number(a),
        // The stars in between can take in whatever the other has there.
        (Some((a_head, a_tail)), Some((b_head, b_tail))) => {
            (a_head.starts_with(b_head) || b_head.starts_with(a_head))
                && (a_tail.ends_with(b_tail) || b_tail.ends_with(a_tail))
        }
        (Some(_), None) => matches(a, b),
        (None, Some(_)) => matches(b, a),
        (None, None) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_served_when_it_can_match_one_file() {
        let served = |text: &str| is_served(&text.parse().unwrap());
        for text in ["/proc/**", "/proc/*/status", "/proc/1/s*", "/sys/fs/cgroup/a/**/*.pressure", "/sys/**/temp"] {
            assert!(served(text), "{text}");
        }
        for text in ["/proc/[pid]/environ", "/proc/*/pagemap", "/proc/self/status", "/sys/kernel/debug/**", "/proc/net"]
        {
            assert!(!served(text), "{text}");
        }
    }

    #[test]
    fn secrets_and_reads_that_block_or_act_are_not_served() {
        let of_a_task =
            "environ mem pagemap auxv stack syscall exe cwd root fd/0 map_files/1-2 root/proc/meminfo ns/net";
        for name in of_a_task.split(' ') {
            assert_eq!(find(&format!("/proc/1/{name}")), None, "{name}");
            assert_eq!(find(&format!("/proc/1/task/1/{name}")), None, "{name}");
        }
        let others = "/proc/kcore /proc/kmsg /proc/keys /proc/kpageflags /proc/cmdline /proc/sys/vm/stat_refresh \
            /proc/sys/net/ipv4/tcp_fastopen_key /proc/bus/pci/00/00.0 /sys/power/wakeup_count /sys/kernel/notes \
            /sys/kernel/tracing/trace_pipe /sys/kernel/debug/sched/debug /sys/firmware/dmi/tables/DMI \
            /sys/kernel/mm/page_idle/bitmap /sys/module/kvm/sections/.text /sys/devices/system/cpu/cpu0/crash_notes \
            /sys/devices/pci0000:00/0000:00:00.0/config /sys/devices/pci0000:00/0000:00:00.0/resource0 \
            /sys/class/drm/card0/device/rom /sys/class/net/eth0/device/config /sys/class/zram-control/hot_add";
        for path in others.split_whitespace() {
            assert_eq!(find(path), None, "{path}");
        }
    }

    #[test]
    fn devices_are_served_where_their_links_lead() {
        for path in [
            "/sys/devices/pci0000:00/0000:00:1d.0/nvme/nvme0/nvme0n1/nvme0n1p2/stat",
            "/sys/devices/pci0000:00/0000:00:17.0/ata1/host0/target0:0:0/0:0:0:0/block/sda/sda1/stat",
            "/sys/devices/virtual/block/zram0/mm_stat",
            "/sys/devices/platform/coretemp.0/hwmon/hwmon2/temp1_input",
            "/sys/devices/virtual/powercap/intel-rapl/intel-rapl:0/energy_uj",
            "/sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq",
            "/sys/fs/cgroup/cpu,cpuacct/docker/1/cpuacct.usage",
        ] {
            assert_eq!(find(path), Some(Needs::Nothing), "{path}");
        }
    }
}
