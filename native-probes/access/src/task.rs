//! What /proc says of a process or thread. procfs's own parsers fail on a name that is not UTF-8.
//!
//! A `task` is a pid, a tid, `self`, or `PID/task/TID`.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use hiprofiler_ftrace_format::until_nul;
pub use hiprofiler_ftrace_format::{KERNEL_NAME_BYTES, is_named};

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
        Self::from_file(&File::open(format!("/proc/{task}/status")).ok()?)
    }

    /// From a file that was opened through a pinned process.
    pub fn from_file(mut file: &File) -> Option<Self> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let status = Self(String::from_utf8_lossy(&bytes).into_owned());
        // The kernel prints zeros for a task that is reaped while the file is written.
        let has_zero = |key| status.numbers(key).is_some_and(|numbers| numbers.contains(&0));
        (!["Tgid", "Pid", "NSpid", "Threads"].into_iter().any(has_zero)).then_some(status)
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

    /// The task's comm, which this file spells with `\n` for a newline and `\\` for a backslash.
    pub fn name(&self) -> Option<String> {
        Some(Vec::from_iter(self.value("Name")?.split(r"\\").map(|part| part.replace(r"\n", "\n"))).join("\\"))
    }

    /// The process that the task belongs to.
    pub fn tgid(&self) -> Option<u32> {
        self.value("Tgid")?.parse().ok()
    }

    /// False for a kernel thread, and from early in a thread's exit.
    pub fn has_memory(&self) -> bool {
        self.value("VmSize").is_some()
    }

    /// Whether the task has exited, and its process has other threads.
    pub fn leaves_others(&self) -> bool {
        !self.has_memory() && self.value("Threads") != Some("1")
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

/// A thread that has not exited: the first, if it can be. `None` once the process has exited, even if it is a zombie.
///
/// A process outlives its first thread. /proc/PID then shows no memory, arguments, descriptors or namespaces, and the
/// user ids that the thread had. /proc/TID shows them all.
pub fn living_thread(pid: u32) -> Option<u32> {
    let first = Status::read(pid)?;
    let has_memory = |tid: &u32| Status::read(format_args!("{pid}/task/{tid}")).is_some_and(|it| it.has_memory());
    let other = first.leaves_others().then(|| numbers_in(&format!("/proc/{pid}/task")).find(has_memory));
    other.flatten().or((!first.value("State")?.starts_with(['Z', 'X'])).then_some(pid))
}

/// Whether it runs a 32-bit program.
pub fn has_32_bits(task: impl Display) -> bool {
    let mut start = [0; 5];
    let read = File::open(format!("/proc/{task}/exe")).and_then(|mut program| program.read_exact(&mut start));
    read.is_ok() && start == *b"\x7fELF\x01"
}

/// The first word of a process's command line. Empty when it has none.
pub fn program(pid: u32) -> String {
    const MOST_BYTES: u64 = 4096;
    let of = |tid: u32| {
        let mut bytes = Vec::new();
        File::open(format!("/proc/{tid}/cmdline")).ok()?.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(until_nul(&bytes)).into_owned())
    };
    of(pid).or_else(|| of(living_thread(pid).filter(|&tid| tid != pid)?)).unwrap_or_default()
}

/// The other processes that run, and whose comm or argv[0], with or without its folder, is `name`.
pub fn processes_named(name: &str) -> Vec<u32> {
    let has_name = |&pid: &u32| comm(pid).is_some_and(|comm| is_named(name, &comm, &program(pid)));
    numbers_in("/proc")
        .filter(has_name)
        .filter(|&pid| pid != std::process::id() && living_thread(pid).is_some())
        .collect()
}

/// Whether it is this process, one of its workers and helpers, or a command. `new_name` is one that it has just got.
pub fn is_profiler(pid: u32, new_name: Option<&str>) -> bool {
    let own = std::process::id();
    let name = new_name.map(str::to_owned).or_else(|| comm(pid)).unwrap_or_default();
    pid == own
        || name.starts_with("hiprofiler")
        || Status::read(pid).and_then(|status| status.value("PPid")?.parse().ok()) == Some(own)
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
        assert_eq!(status.name(), comm("thread-self"));
    };
    std::thread::spawn(check).join().unwrap();
}
