//! How much memory the daemon can take without pressing other programs, or being killed for it.

use std::fs;
use std::path::Path;

/// What the machine has available, or what the tightest of our cgroups may use if that is less.
pub fn spare_bytes() -> u64 {
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let available = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"));
    let available = available.and_then(|kib| kib.trim().parse::<u64>().ok()).unwrap_or(0) << 10;
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    memberships.lines().filter_map(|line| cgroup_limit(Path::new("/sys/fs/cgroup"), line)).fold(available, u64::min)
}

/// `membership` is a line of /proc/PID/cgroup.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<u64> {
    let (hierarchy, file, group) = match membership.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => (mount.to_owned(), "memory.max", group),
        [_, "memory", group] => (mount.join("memory"), "memory.limit_in_bytes", group),
        _ => return None,
    };
    let limit = |group: &Path| fs::read_to_string(hierarchy.join(group).join(file)).ok()?.trim().parse().ok();
    Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
}

#[test]
fn the_tightest_ancestor_decides() {
    let mount = tempfile::tempdir().unwrap();
    fs::create_dir_all(mount.path().join("a/b/c")).unwrap();
    for (group, limit) in [("", "900\n"), ("a", "500\n"), ("a/b", "700\n"), ("a/b/c", "max\n")] {
        fs::write(mount.path().join(group).join("memory.max"), limit).unwrap();
    }
    let limits = ["0::/a/b/c", "0::/", "3:cpu:/a"].map(|membership| cgroup_limit(mount.path(), membership));
    assert_eq!(limits, [Some(500), Some(900), None]);
}
