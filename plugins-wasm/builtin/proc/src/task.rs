//! The name and the `stat` file of a process or thread.

use crate::text::{self, lossy, number};

/// argv[0] may be megabytes long.
const MAX_NAME_BYTES: usize = 1024;

/// What the plugins use of /proc/PID/stat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TaskStat<'a> {
    /// The kernel's name for it.
    pub name: &'a [u8],
    /// The state's letter.
    pub state: u8,
    /// Its parent process.
    pub parent: i32,
    /// Its own user and system time, without that of the children that it has waited for.
    pub cpu_ticks: u64,
    /// How many threads its process has.
    pub threads: i32,
    /// When it started, which tells it from an earlier task with the same id.
    pub start_ticks: u64,
}

impl<'a> TaskStat<'a> {
    /// The name is not escaped, and may hold spaces, brackets and newlines: it ends at the last `)`.
    pub fn parse(stat: &'a [u8]) -> Option<Self> {
        let (_, named) = text::split_once(stat, b'(')?;
        let end = named.iter().rposition(|&byte| byte == b')')?;
        let mut columns = text::words(&named[end + 1..]);
        // Each `nth` skips from the column before it. They are columns 3, 4, 14, 15, 20 and 22 of proc(5).
        Some(Self {
            name: &named[..end],
            state: columns.next()?[0],
            parent: number(columns.next()?)?,
            cpu_ticks: number::<u64>(columns.nth(9)?)? + number::<u64>(columns.next()?)?,
            threads: number(columns.nth(4)?)?,
            start_ticks: number(columns.nth(1)?)?,
        })
    }
}

/// argv[0], or else the kernel's name: kernel threads and zombies have no arguments.
pub fn process_name(cmdline: &[u8], kernel_name: &[u8]) -> String {
    let first = cmdline.split(|&byte| byte == 0).next().filter(|first| !first.is_empty()).unwrap_or(kernel_name);
    lossy(&first[..first.len().min(MAX_NAME_BYTES)])
}

/// The name in the `Name:` line of a `status` file, which spells a newline `\n` and a backslash `\\`.
pub fn unescape_name(value: &[u8]) -> Vec<u8> {
    let mut bytes = value.strip_prefix(b"\t").unwrap_or(value).iter().copied();
    let next = || match bytes.next()? {
        b'\\' => bytes.next().map(|escaped| if escaped == b'n' { b'\n' } else { escaped }),
        byte => Some(byte),
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_columns() {
        let stat = b"7 (a) Z 9 (\n\xff) S 1 7 7 0 -1 4194304 90 0 0 0 30 12 500 600 20 0 3 0 8800 2 3 4\n";
        let expected =
            TaskStat { name: b"a) Z 9 (\n\xff", state: b'S', parent: 1, cpu_ticks: 42, threads: 3, start_ticks: 8800 };
        assert_eq!(TaskStat::parse(stat), Some(expected));
        assert_eq!(TaskStat::parse(&stat[..40]), None);
    }

    #[test]
    fn a_process_is_named_by_its_first_argument_or_else_by_the_kernel() {
        assert_eq!(process_name(b"/bin/a b\xff\0-x\0", b"a"), "/bin/a b\u{fffd}");
        assert_eq!(process_name(b"", b"kthreadd"), "kthreadd");
        assert_eq!(process_name(b"\0-x\0", b"a"), "a");
        assert_eq!(process_name(&[b'x'; 100_000], b"a").len(), MAX_NAME_BYTES);
    }

    #[test]
    fn the_escapes_of_status_are_undone() {
        assert_eq!(unescape_name(b"\t a\\nb\\\\n"), b" a\nb\\n");
    }
}
