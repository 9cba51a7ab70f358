//! The process that the config names, and its threads.

use std::collections::BTreeMap;

use hiprofiler_proc::{Missing, Reader, TaskStat, Tick, text};
use hiprofiler_sdk::{ErrorKind, Result, files, info};

use crate::messages::{CpuUsageInfo, ThreadInfo, ThreadState};

pub struct Target {
    pid: i32,
    /// `None` once it has exited.
    start_ticks: Option<u64>,
    with_threads: bool,
    time_ms: i64,
    /// By thread id and start time.
    thread_times_ms: BTreeMap<(i32, u64), i64>,
}

impl Target {
    pub fn find(pid: i32, with_threads: bool) -> Result<Self> {
        let start_ticks = match (pid > 0).then(|| files::read(&format!("/proc/{pid}/stat"))) {
            Some(Ok(stat)) => TaskStat::parse(&stat).map(|stat| stat.start_ticks),
            Some(Err(error)) if error.kind != ErrorKind::NotFound => return Err(error.into()),
            _ => return Err(format!("there is no process {pid}: check `pid` in the config").into()),
        };
        Ok(Self { pid, start_ticks, with_threads, time_ms: 0, thread_times_ms: BTreeMap::new() })
    }

    /// Fills in the process's time, which stands still once it has exited, and returns its threads.
    pub fn sample(&mut self, usage: &mut CpuUsageInfo, tick: Tick, reader: &mut Reader) -> Vec<ThreadInfo> {
        usage.prev_process_cpu_time_ms = self.time_ms;
        if self.start_ticks.is_some() {
            let stat = reader.check("stat", files::read(&format!("/proc/{}/stat", self.pid)));
            match stat.as_deref().map(TaskStat::parse) {
                Ok(Some(stat)) if Some(stat.start_ticks) == self.start_ticks => {
                    self.time_ms = tick.to_ms(stat.cpu_ticks)
                }
                Err(Missing::Lost) => {}
                _ => {
                    info!("process {} has exited", self.pid);
                    self.start_ticks = None;
                }
            }
        }
        usage.process_cpu_time_ms = self.time_ms;
        if self.start_ticks.is_none() || !self.with_threads {
            return Vec::new();
        }
        let previous = std::mem::take(&mut self.thread_times_ms);
        let (tids, mut threads) = (reader.list_numbers(self.pid, "task"), Vec::new());
        reader.read_each(&format!("/proc/{}/task", self.pid), &tids, &["stat"], |tid, answers| {
            let Some(stat) = answers[0].as_deref().ok().and_then(TaskStat::parse) else { return };
            let (identity, time_ms) = ((tid, stat.start_ticks), tick.to_ms(stat.cpu_ticks));
            self.thread_times_ms.insert(identity, time_ms);
            threads.push(ThreadInfo {
                tid,
                thread_name: text::lossy(stat.name),
                thread_state: state(stat.state).into(),
                prev_thread_cpu_time_ms: previous.get(&identity).copied().unwrap_or(0),
                thread_cpu_time_ms: time_ms,
                timestamp: usage.timestamp,
            });
        });
        threads
    }
}

fn state(letter: u8) -> ThreadState {
    match letter {
        b'R' => ThreadState::ThreadRunning,
        b'S' => ThreadState::ThreadSleeping,
        b'T' | b't' => ThreadState::ThreadStopped,
        b'D' => ThreadState::ThreadWaiting,
        _ => ThreadState::ThreadUnspecified,
    }
}
