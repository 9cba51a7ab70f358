//! What stacks are grouped by.

use std::str::FromStr;

use serde::Serialize;

use super::sums::SEVERAL;
use super::{Frame, FrameId, Interner, Profile, Thread, ThreadId};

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
    State,
}

impl Key {
    pub(crate) fn title(self) -> &'static str {
        ["Command", ">Pid", ">Tid", "Shared Object", "Symbol", "Line", "State"][self as usize]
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
            "state" => Ok(Self::State),
            _ => Err("the keys are comm, pid, tid, dso, symbol, line and state".into()),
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<&'a str>,
}

impl<'a> Label<'a> {
    pub(crate) fn new(keys: &[Key], thread: &Thread<'a>, frame: &Frame<'a>) -> Self {
        let mut label = Self::default();
        for key in keys {
            match key {
                Key::Command => label.command = Some(thread.name),
                Key::Pid => label.pid = Some(thread.pid).filter(|&pid| pid != SEVERAL),
                Key::Tid => label.tid = Some(thread.tid).filter(|&tid| tid != SEVERAL),
                Key::Library => label.library = Some(frame.library),
                Key::Symbol => label.symbol = Some(frame.function),
                Key::Line => (label.file, label.line) = (Some(frame.file), Some(frame.line)),
                Key::State => label.state = Some(frame.state),
            }
        }
        label
    }

    pub(crate) fn cell(&self, key: Key) -> String {
        match key {
            Key::Command => self.command.unwrap_or_default().into(),
            Key::Pid => self.pid.map_or("*".into(), |pid| pid.to_string()),
            Key::Tid => self.tid.map_or("*".into(), |tid| tid.to_string()),
            Key::State => self.state.unwrap_or_default().into(),
            Key::Library => self.library.unwrap_or_default().into(),
            Key::Symbol => self.symbol.unwrap_or_default().into(),
            Key::Line => match (self.file, self.line) {
                (Some(file), Some(line)) if !file.is_empty() => format!("{file}:{line}"),
                _ => "?".into(),
            },
        }
    }
}

/// Numbers the labels of a profile. One is a pair: of what the keys take from its thread, and from its frame.
pub(super) struct Labels {
    by_thread: Vec<u32>,
    by_frame: Vec<u32>,
}

impl Labels {
    pub fn new(profile: &Profile<'_>, keys: &[Key]) -> Self {
        let (mut parts, nobody) = (Interner::default(), Thread { pid: 0, tid: 0, name: "" });
        let by_thread = profile.threads().map(|it| parts.number(Label::new(keys, it, &Frame::default()))).collect();
        Self { by_thread, by_frame: profile.frames().map(|it| parts.number(Label::new(keys, &nobody, it))).collect() }
    }

    pub fn number(&self, thread: ThreadId, frame: FrameId) -> (u32, u32) {
        (self.by_thread[thread.0 as usize], self.by_frame[frame.0 as usize])
    }
}
