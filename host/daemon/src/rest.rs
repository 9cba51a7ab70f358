//! Gives memory back once the daemon has nothing to do. A capture touches megabytes of code and of heap that waiting
//! does not need.

use std::time::Duration;

use hiprofiler_access::allocator::return_freed_memory;
use rustix::mm::{Advice, madvise};
use tokio::sync::Notify;

/// Longer than an idle thread is kept.
const QUIET: Duration = Duration::from_secs(11);
const AFTER_START: Duration = Duration::from_millis(200);

static STIRRED: Notify = Notify::const_new();

/// Call it when a connection begins or a session ends.
pub fn stir() {
    STIRRED.notify_one();
}

/// Never ends, and never wakes an idle daemon.
pub async fn rest_when(is_idle: impl Fn() -> bool) {
    tokio::time::sleep(AFTER_START).await;
    loop {
        if is_idle() {
            return_freed_memory();
            return_unchanged_file_pages();
        }
        STIRRED.notified().await;
        while tokio::time::timeout(QUIET, STIRRED.notified()).await.is_ok() {}
    }
}

fn return_unchanged_file_pages() {
    let smaps = std::fs::read("/proc/self/smaps").unwrap_or_default();
    let ranges = unchanged_file_ranges(&smaps);
    drop(smaps);
    for (start, end) in ranges {
        // SAFETY: these pages cannot be written and are the same as their file's, from which they come back when used.
        let _ = unsafe { madvise(start as _, (end - start) as usize, Advice::LinuxDontNeed) };
    }
}

/// An area with a page of its own, as relocated constants have, could not be read from its file again.
fn unchanged_file_ranges(smaps: &[u8]) -> Vec<(u64, u64)> {
    let (mut ranges, mut range, mut zeros) = (Vec::new(), None, 0);
    for line in smaps.split(|&byte| byte == b'\n') {
        if let Some(area) = hiprofiler_maps::parse_line(line) {
            let is_fixed = !area.is_writable && !area.is_shared && area.inode.number != 0;
            (range, zeros) = (is_fixed.then_some((area.start, area.end)), 0);
        } else if (line.starts_with(b"Anonymous:") || line.starts_with(b"Swap:")) && line.ends_with(b" 0 kB") {
            zeros += 1;
            ranges.extend(range.filter(|_| zeros == 2));
        }
    }
    ranges
}

#[test]
fn only_pages_that_their_file_can_restore_are_given_back() {
    let area = |head: &str, own: u32, swapped: u32| format!("{head}\nAnonymous:   {own} kB\nSwap:   {swapped} kB\n");
    let smaps = [
        area("10-20 r-xp 0 fe:01 7 /code", 0, 0),
        area("20-30 r--p 0 fe:01 7 /relocated", 40, 0),
        area("30-40 r--p 0 fe:01 7 /relocated and swapped", 0, 40),
        area("40-50 rw-p 0 fe:01 7 /data", 0, 0),
        area("50-60 r--p 0 00:00 0 [vvar]", 0, 0),
    ];
    assert_eq!(unchanged_file_ranges(smaps.concat().as_bytes()), [(0x10, 0x20)]);
}
