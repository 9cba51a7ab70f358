//! The names of recent threads. Nothing says when a thread ends, but one that allocates is named anew each second, so
//! the names that were given longest ago can go.

use rustc_hash::FxHashMap;

/// About as many as a batch can name, so that a name lasts until its events have been written.
const KEPT: u64 = 6144;

#[derive(Debug)]
struct Entry {
    name: String,
    /// Whether this segment has it.
    is_written: bool,
    serial: u64,
}

/// Each name, with whether the present segment has it.
#[derive(Debug, Default)]
pub struct ThreadNames {
    /// By pid and tid.
    entries: FxHashMap<(u32, u32), Entry>,
    given: u64,
}

impl ThreadNames {
    /// Names a thread, or names it anew.
    pub fn insert(&mut self, pid: u32, tid: u32, name: String) {
        self.given += 1;
        self.entries.insert((pid, tid), Entry { name, is_written: false, serial: self.given });
        if self.given.is_multiple_of(KEPT / 8) {
            self.entries.retain(|_, entry| self.given - entry.serial < KEPT);
        }
    }

    /// For a process that has ended.
    pub fn forget(&mut self, pid: u32) {
        self.entries.retain(|ids, _| ids.0 != pid);
    }

    /// A thread's name, once in each segment.
    pub fn take_unwritten(&mut self, pid: u32, tid: u32) -> Option<&str> {
        let entry = self.entries.get_mut(&(pid, tid))?;
        (!std::mem::replace(&mut entry.is_written, true)).then_some(&entry.name)
    }

    /// Makes every name unwritten.
    pub fn begin_segment(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.is_written = false);
    }
}

#[test]
fn threads_that_come_and_go_do_not_pile_up_or_push_out_one_that_stays() {
    let mut names = ThreadNames::default();
    for tid in 2..100_000 {
        names.insert(1, tid, "brief".into());
        if tid % 5000 == 0 {
            names.insert(1, 1, "main".into());
        }
    }
    assert!(names.entries.len() < 2 * KEPT as usize);
    assert_eq!([1, 1, 2, 99_999].map(|tid| names.take_unwritten(1, tid).is_some()), [true, false, false, true]);
}
