//! What /proc says of a process or thread. procfs's own parsers fail on a name that is not UTF-8.
//!
//! A `task` is a pid, a tid, `self`, or `PID/task/TID`.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

/// The longest name that the kernel keeps for a task.
pub const KERNEL_NAME_BYTES: usize = 15;

/// The kernel's `PROC_PID_INIT_INO`.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

/// The number of our own pid namespace, on a kernel that has them.
pub fn pid_namespace() -> Option<u64> {
    fs::metadata("/proc/self/ns/pid").ok().map(|namespace| namespace.ino())
}

/// Whether /proc has every thread, under the ids that the kernel's events carry. In a container it does not.
pub fn proc_has_kernel_ids() -> bool {
    pid_namespace().is_none_or(|namespace| namespace == FIRST_PID_NAMESPACE)
}

/// A `status` file.
#[derive(Debug, Clone)]
pub struct Status(String);

impl Status {
    /// `None` once the task has gone.
    pub fn read(task: impl Display) -> Option<Self> {
        read_text(task, "status").map(Self)
    }

    /// From a file that was opened through a pinned process.
    pub fn from_file(mut file: &File) -> Option<Self> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// What follows the key on its line.
    pub fn value(&self, key: &str) -> Option<&str> {
        // The kernel escapes a newline in the name, so a name cannot forge a later line.
        self.0.split('\n').find_map(|line| line.strip_prefix(key)?.strip_prefix(":\t"))
    }

    /// A line that holds only numbers, such as `Uid` or `NSpid`.
    pub fn numbers(&self, key: &str) -> Option<Vec<u32>> {
        self.value(key)?.split_ascii_whitespace().map(|number| number.parse().ok()).collect()
    }

    /// The process that the task belongs to.
    pub fn tgid(&self) -> Option<u32> {
        self.value("Tgid")?.parse().ok()
    }
}

/// One of the task's files.
pub fn read_text(task: impl Display, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{task}/{file}")).ok()?).into_owned())
}

/// The kernel's name for the task.
pub fn comm(task: impl Display) -> Option<String> {
    let mut name = read_text(task, "comm")?;
    name.pop();
    Some(name)
}

/// Whether a process with this comm and argv[0] goes by `name`. A comm that the kernel has cut short decides only where
/// argv[0] does not show the longer name to be another.
pub fn is_named(name: &str, comm: &str, program: &str) -> bool {
    let file_name = program.rsplit('/').next().unwrap_or(program);
    let is_cut_from = |name: &str| comm == &name[..name.floor_char_boundary(KERNEL_NAME_BYTES)];
    !name.is_empty() && ([comm, program, file_name].contains(&name) || is_cut_from(name) && !is_cut_from(file_name))
}

/// With the pid, this names one process for good.
pub fn start_ticks(pid: u32) -> Option<u64> {
    const FIELDS_BEFORE: usize = 19;
    read_text(pid, "stat")?.rsplit_once(") ")?.1.split(' ').nth(FIELDS_BEFORE)?.parse().ok()
}

/// The names in a folder that are numbers.
pub fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

#[test]
fn a_name_that_is_not_text_and_looks_like_a_line_changes_no_other_value() {
    let check = || {
        rustix::thread::set_name(c"\xff\nTgid:\t1").unwrap();
        let status = Status::read("thread-self").unwrap();
        assert_eq!(status.tgid(), Some(std::process::id()));
        assert_eq!(status.numbers("Uid").unwrap()[0], rustix::process::getuid().as_raw());
        assert_eq!(comm("thread-self").unwrap(), "\u{fffd}\nTgid:\t1");
    };
    std::thread::spawn(check).join().unwrap();
}

#[test]
fn an_app_is_named_by_its_comm_its_program_or_that_files_name() {
    for app in ["worker", "/opt/bin/server", "server"] {
        assert!(is_named(app, "worker", "/opt/bin/server"), "{app}");
    }
    assert!(!is_named("serve", "worker", "/opt/bin/server"));
    assert!(!is_named("", "worker", ""));
}

#[test]
fn long_names_that_begin_alike_are_told_apart() {
    assert!(is_named("com.example.app.one", "com.example.app", "python3"));
    assert!(!is_named("com.example.app.one", "com.example.app", "com.example.app.two"));
}
