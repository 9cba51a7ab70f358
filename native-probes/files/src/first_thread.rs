//! Serves the files of a process whose first thread has exited. The kernel shows that thread under /proc/PID, so the
//! process seems to be a zombie with no memory, arguments, descriptors, mounts or network.

use std::os::unix::fs::MetadataExt;

use hiprofiler_access::{ProbeError, task};

use crate::path::Place;

/// Threads may exit between being chosen and being read.
const ATTEMPTS: usize = 4;
/// The lines of `status` that say which thread it is.
const OWN_LINES: [&[u8]; 3] = [b"Name:", b"Pid:", b"NSpid:"];
/// The start time's place in `stat`, counted from the state.
const START_COLUMN: usize = 19;

/// Whether a file looks as an exited thread's does. Few others do, so this spares them a second look.
pub(crate) fn may_have_exited(name: &str, bytes: &[u8]) -> bool {
    match name {
        "status" => !lines(bytes).any(|line| line.starts_with(b"VmSize:")),
        "stat" => split_stat(bytes).1.starts_with(b"Z"),
        "statm" => bytes.starts_with(b"0 "),
        _ => bytes.is_empty(),
    }
}

/// What `work` gives for the same file of a living thread. `None` unless the first has exited and another has not.
pub(crate) fn stand_in<T>(
    pid: i32,
    rest: &str,
    mut work: impl FnMut(&str, Place) -> Result<T, ProbeError>,
) -> Option<Result<T, ProbeError>> {
    // The folder has two links, and one for each thread. This is quicker for kernel threads than their `status`.
    std::fs::metadata(format!("/proc/{pid}/task")).ok().filter(|threads| threads.nlink() > 3)?;
    let pid = pid.cast_unsigned();
    (0..ATTEMPTS).map_while(|_| task::living_thread(pid).filter(|&tid| tid != pid)).find_map(|tid| {
        let path = format!("/proc/{tid}/{rest}");
        let path = path.trim_end_matches("/.");
        let answer = Place::of(path).and_then(|place| work(path, place));
        task::Status::read(format_args!("{pid}/task/{tid}"))?.has_memory().then_some(answer)
    })
}

/// A living thread's file, under the first thread's id, name and start time.
pub(crate) fn join(name: &str, first: &[u8], living: Vec<u8>) -> Vec<u8> {
    match name {
        "status" => {
            let own = |line: &[u8]| {
                let key = OWN_LINES.into_iter().find(|key| line.starts_with(key))?;
                lines(first).find(|line| line.starts_with(key))
            };
            lines(&living).flat_map(|line| own(line).unwrap_or(line)).copied().collect()
        }
        "stat" => {
            let ((head, own), (_, others)) = (split_stat(first), split_stat(&living));
            let [own, others] = [own, others].map(|columns| columns.split_inclusive(|&byte| byte == b' '));
            let columns =
                own.zip(others).enumerate().flat_map(|(at, (own, other))| if at == START_COLUMN { own } else { other });
            head.iter().chain(columns).copied().collect()
        }
        _ => living,
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n')
}

/// The id and the name, which may hold anything, and then the columns from the state on.
fn split_stat(stat: &[u8]) -> (&[u8], &[u8]) {
    stat.split_at(stat.iter().rposition(|&byte| byte == b')').map_or(0, |end| stat.len().min(end + 2)))
}
