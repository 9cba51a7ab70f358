//! Which unwinder knows which process.

use std::path::{Path, PathBuf};

use hiprofiler_access::task;
use hiprofiler_contract::unwinding::{self, Attached, Process, Watch};
use hiprofiler_stacks::{FileId, FileKind, Region, Stacks, Symbol};
use hiprofiler_text::{for_terminal, truncated};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Halt, Unwinder, Unwinding};

const MOST_FILES: usize = 1 << 16;
const MOST_WATCHES: usize = 4096;
const MOST_WARNINGS: usize = 16;

#[derive(Default)]
pub struct Processes {
    pub unwinders: Vec<Box<dyn Unwinder>>,
    /// Of each file that has been looked at: its unwinder, and the symbols for that.
    files: FxHashMap<FileId, Option<(usize, Vec<Symbol>)>>,
    pub(super) attached: FxHashMap<u32, Runtime>,
    /// Those that may have mapped a runtime since they were looked at.
    changed: FxHashSet<u32>,
    /// The runtimes that have needed a watch from their start.
    watched_files: FxHashSet<PathBuf>,
    /// Each with its runtime's file, if that is one of those.
    pub newly_attached: Vec<(u32, Option<PathBuf>)>,
    said: FxHashSet<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Runtime {
    /// `None` if it declined.
    pub unwinder: Option<usize>,
    pub file: FileId,
    /// The process had gone before the unwinder could look at it.
    pub is_missed: bool,
}

impl Unwinding {
    pub fn note_mappings(&mut self, pid: u32) {
        if !self.processes.unwinders.is_empty() && !self.processes.attached.contains_key(&pid) {
            self.processes.changed.insert(pid);
        }
    }

    /// The child is watched as its parent is. Its unwinder hears of it at its first sample, since most begin another program.
    pub fn fork(&mut self, parent: u32, child: u32) {
        self.forget(child);
        self.note_mappings(child);
        self.watches.inherit(parent, child);
    }

    /// The process has gone, or has begun another program.
    pub fn forget(&mut self, pid: u32) {
        self.processes.changed.remove(&pid);
        self.watches.forget(pid, None);
        if let Some(unwinder) = self.processes.attached.remove(&pid).and_then(|it| it.unwinder) {
            self.processes.unwinders[unwinder].detach(pid);
        }
    }

    /// Offers a process to its unwinder, if it has come to need one.
    pub fn attach(&mut self, stacks: &mut Stacks, pid: u32) {
        let Some((region, index, symbols)) =
            self.processes.changed.take(&pid).and_then(|_| self.processes.runtime_of(stacks, pid))
        else {
            return;
        };
        let (file, offset) = (region.location.file, region.location.offset);
        let Some(text) = stacks.file(file).segments.iter().find(|it| it.is_executable && offset < it.offset + it.size)
        else {
            return;
        };
        let bias = region.start.wrapping_sub(offset).wrapping_add(text.offset).wrapping_sub(text.address);
        let symbol =
            |Symbol { name, address, size }| unwinding::Symbol { name, address: address.wrapping_add(bias), size };
        let process = Process {
            pid,
            architecture: std::env::consts::ARCH.into(),
            symbols: symbols.into_iter().map(symbol).collect(),
        };
        let mut is_missed = false;
        let unwinder = match self.processes.unwinders[index].attach(process) {
            Ok(Attached::NotYet) | Err(Halt::Denied) if has_ended(pid) => {
                is_missed = true;
                Some(index)
            }
            Ok(Attached::NotYet) | Err(Halt::Slow) => return self.note_mappings(pid),
            Ok(Attached::Ready(watches)) => {
                let watched_file = (!watches.is_empty()).then(|| PathBuf::from(&stacks.file(file).path));
                self.processes.watched_files.extend(watched_file.clone());
                self.processes.newly_attached.push((pid, watched_file));
                self.watch(index, pid, watches);
                Some(index)
            }
            Ok(Attached::Unknown(why)) => {
                let warning = format!("{} gets only native stacks: {}", stacks.file(file).path, truncated(&why, 400));
                self.processes.say_once(index, warning);
                None
            }
            Err(Halt::Denied) => None,
            Err(Halt::Stopped) => Some(index),
        };
        self.processes.attached.insert(pid, Runtime { unwinder, file, is_missed });
    }

    pub(super) fn watch(&mut self, unwinder: usize, pid: u32, watches: Vec<Watch>) {
        let is_there =
            |it: &Watch| it.tid == 0 || std::fs::exists(format!("/proc/{pid}/task/{}", it.tid)).unwrap_or(false);
        if watches.len() > MOST_WATCHES
            || !watches.into_iter().filter(is_there).all(|it| self.watches.set_chain(pid, it))
        {
            self.processes.unwinders[unwinder].stop("it asked for a watch beyond the limits");
        }
    }
}

impl Processes {
    pub fn is_watched_file(&self, path: &Path) -> bool {
        self.watched_files.contains(path)
    }

    pub(super) fn say_once(&mut self, unwinder: usize, warning: String) {
        if self.said.len() < MOST_WARNINGS && self.said.insert(warning.clone()) {
            self.unwinders[unwinder].warn(for_terminal(&warning).into());
        }
    }

    fn runtime_of(&mut self, stacks: &mut Stacks, pid: u32) -> Option<(Region, usize, Vec<Symbol>)> {
        if self.files.len() > MOST_FILES {
            self.files.clear();
        }
        // V8 maps a part of its code a second time, where its symbols are not.
        let mut regions = stacks.regions(pid).to_vec();
        regions.sort_by_key(|region| region.location);
        regions.into_iter().find_map(|region| {
            let file = Some(region.location.file).filter(|&file| stacks.file(file).kind == FileKind::Elf)?;
            let known = self.files.entry(file).or_insert_with(|| {
                let names = self.unwinders.iter().map(|it| it.symbols().to_vec()).collect();
                let found = stacks.runtime_symbols(file, names).into_iter().take(self.unwinders.len());
                found.enumerate().find(|(_, symbols)| !symbols.is_empty())
            });
            known.clone().map(|(unwinder, symbols)| (region, unwinder, symbols))
        })
    }
}

/// An exit gives up the memory long before the process is a zombie.
fn has_ended(pid: u32) -> bool {
    task::living_thread(pid).and_then(task::Status::read).is_none_or(|status| !status.has_memory())
}
