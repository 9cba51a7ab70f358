//! The file probe against this machine's /proc and /sys.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use hiprofiler_access::{Access, ErrorKind, Guest};
use hiprofiler_files::FileProbe;
use hiprofiler_manifest::Capabilities;
use hiprofiler_skip::{require, require_root};

const EVERYTHING: &str = "files = ['/proc/**', '/sys/**']\nprocesses = ['all']\nkernel_addresses = true";
const GUEST: Guest = Guest { uid: 61_001, gid: 61_001, may_trace_system: false };

fn probe(grant: &str, guest: Option<Guest>) -> FileProbe {
    FileProbe::new(Access { granted: Capabilities::from_toml(grant).unwrap(), guest }).unwrap()
}

#[track_caller]
fn refusal(probe: &mut FileProbe, path: &str) -> ErrorKind {
    probe.read(path).map(|_| ()).expect_err(path).kind
}

/// Lives until its standard input closes, which dropping it does.
struct Idle(Child);

impl Idle {
    fn spawn(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).spawn().unwrap())
    }

    fn path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.0.id())
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

#[test]
fn a_file_needs_a_grant_that_names_it() {
    assert_eq!(refusal(&mut probe("", None), "/proc/version"), ErrorKind::Denied);
    assert_eq!(refusal(&mut probe("files = ['/proc/stat']", None), "/proc/version"), ErrorKind::Denied);
    for grant in ["files = ['/proc/version']", "files = ['/proc/*']"] {
        assert_eq!(probe(grant, None).read("/proc/version").unwrap(), fs::read("/proc/version").unwrap());
    }
}

#[test]
fn a_path_must_be_in_its_shortest_form() {
    let long = format!("/sys/fs/cgroup/{}cpu.stat", "a/".repeat(4096));
    for path in ["", "proc/stat", "/proc//stat", "/proc/./stat", "/proc/1/../stat", "/proc/stat/", "/proc/\0", &long] {
        assert_eq!(refusal(&mut probe(EVERYTHING, None), path), ErrorKind::Invalid, "{path}");
    }
}

#[test]
fn the_widest_grant_reaches_no_memory_and_follows_no_magic_link() {
    let child = Idle::spawn(&mut Command::new("cat"));
    let mut probe = probe(EVERYTHING, None);
    for name in ["environ", "mem", "auxv", "exe", "fd/0", "root/proc/version", "cwd/Cargo.toml"] {
        assert_eq!(refusal(&mut probe, &child.path(name)), ErrorKind::Denied);
        assert_eq!(refusal(&mut probe, &child.path(&format!("task/{}/{name}", child.0.id()))), ErrorKind::Denied);
    }
    for name in ["fd", "root", "cwd", "map_files", "ns"] {
        assert_eq!(probe.list(&child.path(name)).unwrap_err().kind, ErrorKind::Denied, "{name}");
    }
    let names = probe.list(&format!("/proc/{}", child.0.id())).unwrap();
    let listed = |name: &str| names.iter().any(|listed| listed == name);
    assert!(listed("status") && listed("task") && !listed("environ") && !listed("root"), "{names:?}");
    assert_eq!(refusal(&mut probe, "/proc/self/status"), ErrorKind::Denied);
}

#[test]
fn the_ordinary_links_of_proc_and_sys_work() {
    let mut probe = probe("files = ['/proc/net/dev', '/sys/class/net/*/mtu']", None);
    assert!(probe.read("/proc/net/dev").unwrap().starts_with(b"Inter-|"));
    assert_eq!(probe.read("/sys/class/net/lo/mtu").unwrap(), fs::read("/sys/class/net/lo/mtu").unwrap());
    assert_eq!(probe.list("/sys").unwrap(), ["class"]);
    assert_eq!(probe.list("/sys/class/net/lo").unwrap(), ["mtu"]);
    assert_eq!(probe.list("/proc").unwrap(), ["net"]);
}

#[test]
fn a_grant_for_one_device_does_not_lead_to_its_neighbours() {
    let round_about = "/sys/devices/virtual/net/lo/subsystem/lo/subsystem/lo/statistics/rx_bytes";
    let mut probe = probe("files = ['/sys/devices/virtual/net/lo/**']", None);
    assert!(fs::read(round_about).is_ok() && probe.read("/sys/devices/virtual/net/lo/statistics/rx_bytes").is_ok());
    assert_eq!(refusal(&mut probe, round_about), ErrorKind::Denied);
}

#[test]
fn a_file_of_many_pages_comes_whole() {
    let argument = "x".repeat(100_000);
    let child = Idle::spawn(Command::new("cat").arg0(&argument));
    let mut probe = probe(EVERYTHING, None);
    // The arguments appear a moment after `spawn` returns.
    while fs::read(child.path("cmdline")).unwrap().is_empty() {
        std::thread::yield_now();
    }
    assert_eq!(probe.read(&child.path("cmdline")).unwrap().len(), argument.len() + 1);
    let smaps = String::from_utf8(probe.read(&child.path("smaps")).unwrap()).unwrap();
    assert!(smaps.len() > 4096 && smaps.contains("[stack]"));
}

#[test]
fn a_process_that_has_gone_is_not_found() {
    let path = Idle::spawn(&mut Command::new("cat")).path("status");
    for processes in ["all", "uid:0"] {
        let mut probe = probe(&format!("files = ['/proc/**']\nprocesses = ['{processes}']"), None);
        assert_eq!(refusal(&mut probe, &path), ErrorKind::NotFound);
    }
}

#[test]
fn only_processes_in_scope_are_read_or_listed() {
    let (inside, outside) = (Idle::spawn(&mut Command::new("cat")), Idle::spawn(&mut Command::new("cat")));
    let pid = inside.0.id();
    let mut probe = probe(&format!("files = ['/proc/[pid]/**', '/proc/locks']\nprocesses = ['pid:{pid}']"), None);
    assert_eq!(probe.list("/proc").unwrap(), [pid.to_string()]);
    assert_eq!(probe.list(&inside.path("task")).unwrap(), [pid.to_string()]);
    assert!(probe.list(&format!("/proc/{pid}")).unwrap().contains(&"status".to_owned()));
    assert!(probe.read(&inside.path(&format!("task/{pid}/stat"))).is_ok());
    assert_eq!(refusal(&mut probe, &outside.path("stat")), ErrorKind::Denied);
    assert_eq!(refusal(&mut probe, &inside.path(&format!("task/{}/stat", outside.0.id()))), ErrorKind::NotFound);
    assert_eq!(probe.list(&outside.path("task")).unwrap_err().kind, ErrorKind::Denied);
    assert_eq!(refusal(&mut probe, "/proc/locks"), ErrorKind::Denied);
}

#[test]
fn a_thread_is_in_scope_when_its_process_is() {
    let process_name = fs::read_to_string("/proc/self/comm").unwrap();
    let check = move || {
        let own_status = format!("/proc/{}/status", rustix::thread::gettid().as_raw_nonzero());
        let named = |name: &str| probe(&format!("files = ['/proc/**']\nprocesses = ['name:{name}']"), None);
        assert!(named(process_name.trim()).read(&own_status).is_ok());
        assert_eq!(refusal(&mut named("decoy"), &own_status), ErrorKind::Denied);
    };
    std::thread::Builder::new().name("decoy".into()).spawn(check).unwrap().join().unwrap();
}

#[test]
fn kernel_addresses_need_the_grant_and_the_right() {
    for path in ["/proc/kallsyms", "/proc/net/unix"] {
        assert_eq!(refusal(&mut probe("files = ['/proc/**']\nprocesses = ['all']", None), path), ErrorKind::Denied);
        assert_eq!(refusal(&mut probe(EVERYTHING, Some(GUEST)), path), ErrorKind::Denied);
    }
    assert!(probe(EVERYTHING, Some(Guest { may_trace_system: true, ..GUEST })).read("/proc/net/unix").is_ok());
}

#[test]
fn a_guest_gets_only_what_they_could_read() {
    require_root!();
    require!(fs::exists("/proc/slabinfo").unwrap(), "it needs /proc/slabinfo");
    let theirs = Idle::spawn(Command::new("cat").uid(GUEST.uid).gid(GUEST.gid).current_dir("/"));
    let ours = Idle::spawn(&mut Command::new("cat"));
    while fs::read(theirs.path("cmdline")).unwrap().is_empty() {
        std::thread::yield_now();
    }
    let mut guests = probe(EVERYTHING, Some(GUEST));
    assert!(guests.read("/proc/meminfo").is_ok() && guests.read("/sys/class/net/lo/mtu").is_ok());
    assert!(guests.read(&theirs.path(&format!("task/{}/smaps", theirs.0.id()))).is_ok());
    assert_eq!(refusal(&mut guests, &ours.path("smaps")), ErrorKind::Denied);
    assert_eq!(refusal(&mut guests, "/proc/slabinfo"), ErrorKind::Denied);
    assert!(probe(EVERYTHING, None).read("/proc/slabinfo").is_ok());
    let pids: Vec<u32> = guests.list("/proc").unwrap().iter().filter_map(|name| name.parse().ok()).collect();
    assert!(pids.contains(&theirs.0.id()) && !pids.contains(&ours.0.id()));
}

#[test]
fn a_process_whose_first_thread_has_exited_is_judged_and_read_through_another() {
    require_root!();
    let program = format!("{}/loads-for-files", env!("CARGO_TARGET_TMPDIR"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/workloads/loads.c");
    assert!(Command::new("cc").args(["-pthread", "-o", &program, source]).status().unwrap().success());
    let mut child = Idle::spawn(Command::new(&program).stdout(Stdio::piped()));
    let mut output = BufReader::new(child.0.stdout.take().unwrap()).lines();
    writeln!(child.0.stdin.as_mut().unwrap(), "leave\nuser {}", GUEST.uid).unwrap();
    assert_eq!(output.nth(2).unwrap().unwrap(), "done");
    while !fs::read_to_string(child.path("status")).unwrap().contains("zombie") {
        std::thread::yield_now();
    }
    let (pid, start_ticks) = (child.0.id(), hiprofiler_access::task::start_ticks(child.0.id()).unwrap());

    let scoped = |scope: &str, guest| probe(&format!("files = ['/proc/**']\nprocesses = ['{scope}']"), guest);
    assert_eq!(refusal(&mut scoped("uid:0", None), &child.path("status")), ErrorKind::Denied);
    let by_user = scoped(&format!("uid:{}", GUEST.uid), None);
    for mut probe in [scoped("all", None), scoped("name:loads-for-files", None), by_user, scoped("all", Some(GUEST))] {
        let mut read = |name| String::from_utf8(probe.read(&child.path(name)).unwrap()).unwrap();
        let (status, stat) = (read("status"), read("stat"));
        for line in ["Name:\tloads-for-files\n", &format!("\nPid:\t{pid}\n"), "\nVmRSS:"] {
            assert!(status.contains(line), "{status}");
        }
        let columns: Vec<&str> = stat.split(' ').collect();
        assert_eq!(
            [columns[0], columns[1], columns[21]],
            [&pid.to_string(), "(loads-for-files)", &start_ticks.to_string()]
        );
        assert!(columns[2] != "Z" && columns[22] != "0", "{stat}");
        assert_eq!(read("cmdline"), format!("{program}\0"));
        for name in ["maps", "smaps_rollup", "statm", "io", "mountinfo", "net/dev", "fdinfo/0"] {
            assert!(!read(name).is_empty() && !read(name).starts_with("0 "), "{name}");
        }
        assert!(probe.list(&child.path("fdinfo")).unwrap().contains(&"0".to_owned()));
    }
}
