//! What each process belongs to.

use std::rc::Rc;
use std::time::{Duration, Instant};

use hiprofiler_access::{group, task};
use hiprofiler_export::labelled::{self, Labels, label};
use hiprofiler_manifest::{container_of, unit_of};
use hiprofiler_protos::v1::Process;
use rustc_hash::FxHashMap;

const MOST_PROCESSES: usize = 32_768;
/// How late the samples of a process that has exited may come.
const LEAST_LIFE: Duration = Duration::from_secs(10);
const COMMAND_BYTES: usize = 512;
const UID_LENGTH: usize = 36;

/// Processes that agree in all of this are summed together.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    name: String,
    unit: String,
    pub container: String,
    pub pod_uid: String,
    command_line: String,
    is_kernel: bool,
}

impl Origin {
    pub fn labels(&self) -> Labels {
        let mut labels = labelled::of_process(&self.name, &self.unit, &self.container);
        labels.extend(self.is_kernel.then(|| (label::SERVICE.into(), "kernel".into())));
        labels.extend(
            (!self.command_line.is_empty()).then(|| ("process.command_line".into(), self.command_line.clone())),
        );
        labels
    }
}

#[derive(Default)]
pub struct Origins {
    pub keeps_command_lines: bool,
    /// By pid, with whether it was read in this period. The others are what the daemon has said, or are older.
    known: FxHashMap<u32, (Rc<Origin>, bool)>,
    earlier: FxHashMap<u32, (Rc<Origin>, bool)>,
    turned: Option<Instant>,
    /// How many had gone before anyone could read them.
    pub missed: u64,
}

impl Origins {
    /// The daemon reads a process within milliseconds of its start, and ours may be the only news of a short one.
    pub fn meet(&mut self, process: Process) {
        let origin = self.origin(process.name, &process.cgroups, process.command_line);
        self.remember(process.pid, origin.into(), false);
    }

    /// It is read again in each period, since a process can be renamed or moved.
    pub fn of(&mut self, pid: u32, name: &str) -> Rc<Origin> {
        if let Some((origin, true)) = self.known.get(&pid) {
            return origin.clone();
        }
        let told = self.known.get(&pid).or(self.earlier.get(&pid)).map(|(origin, _)| origin.clone());
        // Records come late, so under another name it is of an earlier program or an earlier process.
        let read = self.read(pid).filter(|it| told.is_none() || name.is_empty() || it.name == name || it.is_kernel);
        let origin = read.map(Rc::new).or(told).unwrap_or_else(|| {
            self.missed += u64::from(pid != 0);
            Rc::new(self.origin(name.into(), &[], String::new()))
        });
        self.remember(pid, origin.clone(), true);
        origin
    }

    pub fn begin_period(&mut self) {
        if self.turned.is_none_or(|turned| turned.elapsed() > LEAST_LIFE) {
            self.turn();
        }
        self.known.values_mut().for_each(|(_, is_fresh)| *is_fresh = false);
    }

    /// Forgets those that have not been met since the last turn.
    fn turn(&mut self) {
        (self.earlier, self.turned) = (std::mem::take(&mut self.known), Some(Instant::now()));
    }

    fn remember(&mut self, pid: u32, origin: Rc<Origin>, is_fresh: bool) {
        if self.known.len() >= MOST_PROCESSES {
            self.turn();
        }
        self.known.insert(pid, (origin, is_fresh));
    }

    fn read(&self, pid: u32) -> Option<Origin> {
        const KERNEL_THREAD: u32 = 0x0020_0000;
        let stat = task::read_text(pid, "stat")?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        if rest.split(' ').nth(6)?.parse::<u32>().ok()? & KERNEL_THREAD != 0 {
            // As in kworker/3:1-events, the rest differs for each CPU and each piece of work.
            return Some(Origin { name: name.split('/').next()?.into(), is_kernel: true, ..Origin::default() });
        }
        let cgroups = Some(group::cgroups_of(pid)).filter(|cgroups| !cgroups.is_empty())?;
        let line = self.keeps_command_lines.then(|| task::read_text(pid, "cmdline")).flatten().unwrap_or_default();
        let line = hiprofiler_text::truncated(line.trim_end_matches('\0'), COMMAND_BYTES).replace('\0', " ");
        Some(self.origin(name.into(), &cgroups, line))
    }

    fn origin(&self, name: String, cgroups: &[String], command_line: String) -> Origin {
        let first = |part: fn(&str) -> Option<&str>| cgroups.iter().find_map(|path| part(path)).unwrap_or_default();
        Origin {
            name: hiprofiler_text::truncated(&name, COMMAND_BYTES).into(),
            unit: first(unit_of).into(),
            container: first(container_of).into(),
            pod_uid: first(pod_of).replace('_', "-"),
            command_line: if self.keeps_command_lines { command_line } else { String::new() },
            is_kernel: false,
        }
    }
}

/// From `podUID`, or `kubepods-burstable-podUID.slice` with `_` for `-`.
fn pod_of(path: &str) -> Option<&str> {
    let uids = path.split('/').filter_map(|name| Some(name.trim_end_matches(".slice").rsplit_once("pod")?.1));
    uids.into_iter().find(|uid| uid.len() == UID_LENGTH)
}
