//! The births and renames of tasks. They tell who a thread was, which /proc does only while it lives.

use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_ftrace_format::{EventFormat, Record, until_nul};

use crate::{Instance, PageReader, Result};

const EVENTS: [&str; 2] = ["task/task_newtask", "task/task_rename"];

/// A task that has got a name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskEvent {
    /// On the instance's clock.
    pub time_ns: u64,
    /// The task.
    pub tid: i32,
    /// Its comm from now on.
    pub name: String,
    /// The thread that made it, if this is its birth.
    pub creator: Option<i32>,
    /// Whether it was born into its creator's process.
    pub is_new_thread: bool,
}

/// Decodes those events of an instance.
#[derive(Debug)]
pub struct TaskEvents {
    birth: EventFormat,
    rename: EventFormat,
}

impl TaskEvents {
    /// Turns them on.
    pub fn enable(instance: &Instance, reader: &mut PageReader) -> Result<Self> {
        let layout = reader.layout();
        let [birth, rename] = EVENTS.map(|event| {
            instance.write(&format!("events/{event}/enable"), 1)?;
            EventFormat::parse(&instance.read(&format!("events/{event}/format"))?, layout.long_size)
                .map_err(|error| ProbeError::new(ErrorKind::Unsupported, error.to_string()))
        });
        let (birth, rename) = (birth?, rename?);
        [&birth, &rename].into_iter().for_each(|format| reader.add_event(format));
        Ok(Self { birth, rename })
    }

    /// `None` for any other event.
    pub fn decode(&self, Record { timestamp_ns, common, data }: Record) -> Option<TaskEvent> {
        let is_birth = common.id == self.birth.id;
        let format = if is_birth { &self.birth } else { Some(&self.rename).filter(|it| it.id == common.id)? };
        let number = |name| format.field(name)?.integer(data);
        let name = format.field(if is_birth { "comm" } else { "newcomm" })?.location.bytes(data)?;
        Some(TaskEvent {
            time_ns: timestamp_ns,
            // Some kernels leave it out of a rename, which a task nearly always does to itself.
            tid: number("pid").map_or(common.tid, |tid| tid as i32),
            name: String::from_utf8_lossy(until_nul(name)).into_owned(),
            creator: is_birth.then_some(common.tid),
            is_new_thread: number("clone_flags").is_some_and(|flags| flags & i64::from(libc::CLONE_THREAD) != 0),
        })
    }
}
