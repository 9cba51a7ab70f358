//! What /proc says of a process or thread. procfs's own parsers fail on a name that is not UTF-8.

use std::fs;

/// From a `status` file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub tgid: u32,
    /// Real, effective, saved and for files.
    pub uids: Vec<u32>,
    /// Its id in our pid namespace first, and in its own last.
    pub ids: Vec<u32>,
}

impl Status {
    /// `task` is a pid, a tid, or `PID/task/TID`.
    pub fn read(task: impl std::fmt::Display) -> Option<Self> {
        let text = read_text(task, "status")?;
        // The kernel escapes a newline in the name, so a name cannot forge a later line.
        let numbers = |key: &str| -> Option<Vec<u32>> {
            let line = text.split('\n').find_map(|line| line.strip_prefix(key))?;
            line.split_ascii_whitespace().map(|number| number.parse().ok()).collect()
        };
        let ids = numbers("NSpid:").or_else(|| numbers("Pid:"))?;
        Some(Self { tgid: *numbers("Tgid:")?.first()?, uids: numbers("Uid:")?, ids })
    }
}

pub fn comm(task: impl std::fmt::Display) -> Option<String> {
    let mut name = read_text(task, "comm")?;
    name.pop();
    Some(name)
}

/// The first word of the command line.
pub fn program(pid: u32) -> Option<String> {
    use std::io::Read;
    let mut bytes = Vec::new();
    fs::File::open(format!("/proc/{pid}/cmdline")).ok()?.take(4096).read_to_end(&mut bytes).ok()?;
    Some(text_until_nul(&bytes))
}

/// With the pid, this names one process for good.
pub fn start_ticks(pid: u32) -> Option<u64> {
    const FIELDS_BEFORE: usize = 19;
    read_text(pid, "stat")?.rsplit_once(") ")?.1.split(' ').nth(FIELDS_BEFORE)?.parse().ok()
}

/// How far the process's time namespace puts its boot clock ahead of ours.
pub fn boot_clock_offset_ns(pid: u32) -> i64 {
    let offset = |task: &dyn std::fmt::Display| -> Option<i64> {
        let text = read_text(task, "timens_offsets")?;
        let mut numbers = text.lines().find_map(|line| line.strip_prefix("boottime"))?.split_ascii_whitespace();
        let mut number = || numbers.next()?.parse::<i64>().ok();
        number()?.checked_mul(1_000_000_000)?.checked_add(number()?)
    };
    offset(&pid).map_or(0, |theirs| theirs.saturating_sub(offset(&"self").unwrap_or(0)))
}

/// The names in a folder that are numbers.
pub fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn text_until_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(hiprofiler_ftrace_format::until_nul(bytes)).into_owned()
}

fn read_text(task: impl std::fmt::Display, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{task}/{file}")).ok()?).into_owned())
}
