//! What samples are grouped and chosen by.

use std::str::FromStr;

use serde::Serialize;

use crate::profile::file_name;
use crate::{Frame, Profile, Sample, Thread};

/// A column of a report.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Key {
    Command,
    Pid,
    Tid,
    Library,
    Symbol,
    Line,
}

impl Key {
    pub(crate) fn title(self) -> &'static str {
        ["Command", ">Pid", ">Tid", "Shared Object", "Symbol", "Line"][self as usize]
    }
}

impl FromStr for Key {
    type Err = String;

    /// perf's and simpleperf's spellings too.
    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "command" | "comm" => Ok(Self::Command),
            "pid" => Ok(Self::Pid),
            "tid" => Ok(Self::Tid),
            "library" | "dso" => Ok(Self::Library),
            "symbol" | "sym" | "func" => Ok(Self::Symbol),
            "line" | "srcline" => Ok(Self::Line),
            _ => Err("the keys are comm, pid, tid, dso, symbol and line".into()),
        }
    }
}

/// What a row of a report is about. It has the fields that are among the keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[expect(missing_docs, reason = "the keys")]
pub struct Label<'a> {
    pub command: Option<&'a str>,
    pub pid: Option<i64>,
    pub tid: Option<i64>,
    pub library: Option<&'a str>,
    pub symbol: Option<&'a str>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

impl<'a> Label<'a> {
    pub(crate) fn new(keys: &[Key], thread: &'a Thread, frame: &'a Frame) -> Self {
        let mut label = Self::default();
        for key in keys {
            match key {
                Key::Command => label.command = Some(&thread.name),
                Key::Pid => label.pid = Some(thread.pid),
                Key::Tid => label.tid = Some(thread.tid),
                Key::Library => label.library = Some(&frame.library),
                Key::Symbol => label.symbol = Some(&frame.function),
                Key::Line => (label.file, label.line) = (Some(frame.file.as_str()), Some(frame.line)),
            }
        }
        label
    }

    pub(crate) fn cell(&self, key: Key) -> String {
        match key {
            Key::Command => self.command.unwrap_or_default().into(),
            Key::Pid => self.pid.unwrap_or_default().to_string(),
            Key::Tid => self.tid.unwrap_or_default().to_string(),
            Key::Library => self.library.unwrap_or_default().into(),
            Key::Symbol => self.symbol.unwrap_or_default().into(),
            Key::Line => match (self.file, self.line) {
                (Some(file), Some(line)) if !file.is_empty() => format!("{file}:{line}"),
                _ => "?".into(),
            },
        }
    }
}

/// Which samples to keep. An empty list keeps all.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Thread names.
    pub commands: Vec<String>,
    /// Processes.
    pub pids: Vec<i64>,
    /// Threads.
    pub tids: Vec<i64>,
    /// Paths or file names, of the innermost frame's binary.
    pub libraries: Vec<String>,
    /// Names of the innermost function, with or without its parameters.
    pub symbols: Vec<String>,
    /// Names of a function anywhere in the stack.
    pub under: Vec<String>,
}

impl Filter {
    /// Drops the samples that do not pass.
    pub fn apply(&self, profile: &mut Profile) {
        let mut samples = std::mem::take(&mut profile.samples);
        samples.retain(|sample| self.passes(profile, sample));
        profile.samples = samples;
    }

    /// Whether a sample is kept.
    pub fn passes(&self, profile: &Profile, sample: &Sample) -> bool {
        fn any<T>(wanted: &[T], test: impl Fn(&T) -> bool) -> bool {
            wanted.is_empty() || wanted.iter().any(test)
        }
        let is_named = |frame: &Frame, name: &str| {
            frame.function.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        };
        let (thread, frames) = (profile.thread_of(sample.thread), || profile.frames_of(sample.stack));
        let Some(leaf) = frames().next() else { return false };
        any(&self.commands, |name| *name == thread.name)
            && any(&self.pids, |&pid| pid == thread.pid)
            && any(&self.tids, |&tid| tid == thread.tid)
            && any(&self.libraries, |name| *name == leaf.library || name == file_name(&leaf.library))
            && any(&self.symbols, |name| is_named(leaf, name))
            && any(&self.under, |name| frames().any(|frame| is_named(frame, name)))
    }
}
