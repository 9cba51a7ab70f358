//! The processes that the config chooses: by pid, by name, as their children, and as the capture's target.

use std::collections::BTreeSet;

use hiprofiler_proc::{Reader, TaskStat, process_name, text};
use hiprofiler_sdk::ftrace::format::is_named;
use hiprofiler_sdk::{ErrorKind, Result, files, host, info, warn};

use crate::messages::MemoryConfig;

pub struct Chosen {
    /// Those that still run.
    pub pids: BTreeSet<i32>,
    /// Each with whether a process has had it.
    names: Vec<(String, bool)>,
    follows_children: bool,
    follows_target: bool,
    /// Every process of the last search, in rising order. One that was no child then cannot become one.
    searched: Vec<i32>,
}

impl Chosen {
    /// `None` when the config chooses none.
    pub fn start(config: &MemoryConfig, is_all_there_is: bool) -> Result<Option<Self>> {
        if config.pid.is_empty() && config.process_name.is_empty() && !config.follow_target {
            return Ok(None);
        }
        Ok(Some(Self {
            pids: find(&config.pid, is_all_there_is && config.process_name.is_empty() && !config.follow_target)?,
            names: config.process_name.iter().map(|name| (name.clone(), false)).collect(),
            follows_children: config.follow_children,
            follows_target: config.follow_target,
            searched: Vec::new(),
        }))
    }

    pub fn could_have_any(&self) -> bool {
        !self.pids.is_empty() || !self.names.is_empty() || self.follows_target
    }

    /// Adds the processes that have been started, or have taken one of the names.
    pub fn search(&mut self, reader: &mut Reader) -> Result<()> {
        if self.follows_target {
            let pids = host::get_target().ok().flatten().into_iter().flat_map(|target| target.pids);
            self.pids = pids.map(u32::cast_signed).collect();
        }
        if self.names.is_empty() && !self.follows_children {
            return Ok(());
        }
        let searched = std::mem::replace(&mut self.searched, files::process_ids()?);
        let is_open = |pid: &i32| !self.names.is_empty() || searched.binary_search(pid).is_err();
        let open: Vec<i32> = self.searched.iter().copied().filter(is_open).collect();
        let mut parents = Vec::new();
        reader.read_each("/proc", &open, &["cmdline", "stat"], |pid, answers| {
            let [Ok(cmdline), Ok(stat)] = answers else { return };
            let Some(stat) = TaskStat::parse(stat).filter(|stat| stat.state != b'Z') else { return };
            let (comm, program) = (text::lossy(stat.name), process_name(cmdline, b""));
            for (_, was_met) in self.names.iter_mut().filter(|(name, _)| is_named(name, &comm, &program)) {
                *was_met = true;
                self.pids.insert(pid);
            }
            parents.extend(self.follows_children.then_some((pid, stat.parent)));
        });
        // Pids wrap, so a child may come before its parent.
        let mut count = 0;
        while std::mem::replace(&mut count, self.pids.len()) < count {
            for (pid, parent) in &parents {
                self.pids.extend(self.pids.contains(parent).then_some(pid));
            }
        }
        Ok(())
    }

    /// A pid that has gone is not asked for again: it may come to mean another process.
    pub fn keep(&mut self, running: &BTreeSet<i32>) {
        for pid in self.pids.extract_if(.., |pid| !running.contains(pid)) {
            // Children may be many.
            if !self.follows_children && self.names.is_empty() {
                info!("process {pid} has exited");
            }
        }
    }

    pub fn warn_of_unmet_names(&self) {
        for (name, _) in self.names.iter().filter(|(_, was_met)| !was_met) {
            warn!("no sample found a process named {name:?}: check the name, or sample more often");
        }
    }
}

/// The processes that the ids name. A thread's id stands for its process.
fn find(ids: &[i32], is_all_there_is: bool) -> Result<BTreeSet<i32>> {
    let (mut pids, mut faults) = (BTreeSet::new(), Vec::new());
    for &id in ids {
        match (id > 0).then(|| files::read(&format!("/proc/{id}/status"))) {
            Some(Ok(status)) => pids.extend(text::field(&status, "Tgid").and_then(text::number::<i32>)),
            Some(Err(error)) if error.kind != ErrorKind::NotFound => faults.push(error.message),
            _ => faults.push(format!("there is no process {id}: check `pid` in the config")),
        }
    }
    if pids.is_empty() && is_all_there_is {
        return Err(faults.join("; ").into());
    }
    for fault in faults {
        warn!("{fault}");
    }
    Ok(pids)
}
