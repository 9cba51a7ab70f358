//! The process and the name of each thread: from /proc while it lives, and from the kernel's memory of it afterwards.

use std::fs;

use hiprofiler_access::task::{KERNEL_NAME_BYTES, Status};
use hiprofiler_ftrace_format::tables;
use rustc_hash::FxHashMap;

use crate::{PageReader, Thread, Tracefs};

/// The names in a folder that are numbers.
pub fn numbers_in(folder: &str) -> impl Iterator<Item = i32> + use<> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The process and the id of every living thread.
pub fn all_ids() -> impl Iterator<Item = (i32, i32)> {
    numbers_in("/proc").flat_map(|tgid| numbers_in(&format!("/proc/{tgid}/task")).map(move |tid| (tgid, tid)))
}

/// `None` once it has gone.
pub fn named(tgid: i32, tid: i32) -> Option<Thread> {
    let mut name = fs::read(format!("/proc/{tgid}/task/{tid}/comm")).ok()?;
    // /proc ends it with a newline, and gives kernel threads longer names than their events have.
    name.truncate(name.len().saturating_sub(1).min(KERNEL_NAME_BYTES));
    Some(Thread { tid, tgid, name })
}

fn if_living(tid: i32) -> Option<Thread> {
    named(Status::read(tid)?.tgid()?.cast_signed(), tid)
}

/// `saved_tgids` and `saved_cmdlines`, which are costly to read and so are kept.
#[derive(Debug, Default)]
pub struct Remembered {
    threads: FxHashMap<i32, Thread>,
    is_current: bool,
}

impl Remembered {
    /// Notes that events of threads that are not here may have been read.
    pub fn expire(&mut self) {
        self.is_current = false;
    }

    /// A thread that lives or that the kernel remembers.
    pub fn find(&mut self, tracefs: &Tracefs, reader: &mut PageReader, tid: i32) -> Option<Thread> {
        if_living(tid).or_else(|| {
            if !std::mem::replace(&mut self.is_current, true) {
                self.load(tracefs, reader.local_ids());
            }
            self.threads.get(&tid).cloned()
        })
    }

    /// Either file may be missing, on an old kernel.
    fn load(&mut self, tracefs: &Tracefs, local: impl Fn(i32) -> i32) {
        let tgids = tracefs.read("saved_tgids").unwrap_or_default();
        let unnamed = |(tid, tgid)| (local(tid), Thread { tid: local(tid), tgid: local(tgid), name: Vec::new() });
        self.threads = tables::saved_tgids(&tgids).map(unnamed).collect();
        for (tid, name) in tables::saved_cmdlines(&tracefs.read_bytes("saved_cmdlines").unwrap_or_default()) {
            // What the kernel prints once it has given the name's slot to another thread.
            if name != b"<...>" {
                self.threads.entry(local(tid)).or_insert_with(|| unnamed((tid, 0)).1).name = name.to_vec();
            }
        }
    }
}
