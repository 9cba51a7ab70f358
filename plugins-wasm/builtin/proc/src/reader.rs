//! Reads the files of many processes, and accounts for those that cannot be read.

use std::collections::BTreeSet;

use hiprofiler_sdk::{ErrorKind, ProbeError, files, host, warn};

/// Why a file gave nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    /// Its process has exited, or has no such file. That is normal, and nothing is lost.
    NotFound,
    /// It is there and could not be read. The loss has been counted.
    Lost,
}

/// A file's bytes, or why there are none.
pub type Answer = Result<Vec<u8>, Missing>;

/// Counts every file that is there and cannot be read, and warns once for each kind of them.
#[derive(Debug, Default)]
pub struct Reader {
    warned: BTreeSet<String>,
}

impl Reader {
    /// Reads `FOLDER/ID/NAME` for each id and name, and hands `visit` each id's answers in the order of `names`.
    ///
    /// Name last a file that every task has. If that one is found, the task lived through the reads before it.
    pub fn read_each(&mut self, folder: &str, ids: &[i32], names: &[&str], mut visit: impl FnMut(i32, &[Answer])) {
        let of_one = |id: &i32| {
            let id = id.to_string();
            names.iter().map(move |name| [folder, "/", &id, "/", name].concat())
        };
        let paths: Vec<String> = ids.iter().flat_map(of_one).collect();
        let mut results = files::read_each(&paths);
        let mut answers = Vec::with_capacity(names.len());
        let mut losses = Losses::default();
        for &id in ids {
            answers.clear();
            let named = names.iter().zip(&mut results);
            answers.extend(named.map(|(name, result)| self.sort_out(name, result, &mut losses)));
            visit(id, &answers);
        }
        losses.count();
    }

    /// Accounts for one result of the probe. `kind` is what such files are called, such as `smaps`.
    pub fn check<T>(&mut self, kind: &str, result: Result<T, ProbeError>) -> Result<T, Missing> {
        let mut losses = Losses::default();
        let answer = self.sort_out(kind, result, &mut losses);
        losses.count();
        answer
    }

    /// The numbers among the names in a folder, in rising order: the threads or descriptors of a process.
    pub fn list_numbers(&mut self, pid: i32, folder: &str) -> Vec<i32> {
        let names = self.check(folder, files::list(&format!("/proc/{pid}/{folder}"))).unwrap_or_default();
        let mut numbers: Vec<i32> = names.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Warns, unless this very warning has been given.
    pub fn warn_once(&mut self, warning: &str) {
        if self.warned.insert(warning.to_owned()) {
            warn!("{warning}");
        }
    }

    fn sort_out<T>(&mut self, kind: &str, result: Result<T, ProbeError>, losses: &mut Losses) -> Result<T, Missing> {
        result.map_err(|error| {
            match error.kind {
                ErrorKind::NotFound => return Missing::NotFound,
                ErrorKind::Denied => losses.denied += 1,
                _ => losses.failed += 1,
            }
            if self.warned.insert(format!("{kind} {}", error.kind as u8)) {
                warn!("figures from some `{kind}` files are left out, and counted as lost: {error}");
            }
            Missing::Lost
        })
    }
}

#[derive(Default)]
struct Losses {
    denied: u64,
    failed: u64,
}

impl Losses {
    fn count(self) {
        for (cause, count) in [("permission denied", self.denied), ("read failed", self.failed)] {
            if count > 0 {
                host::count_loss(cause, "files", count);
            }
        }
    }
}
