//! Lanes, and the groups that hold them.

use std::sync::OnceLock;

use serde::Serialize;
use ts_rs::TS;

use super::curve::Curve;
use super::level::Level;

/// What a lane shows. Within a thread or a group, lanes come in this order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Where data was lost.
    #[default]
    Loss,
    /// When any thread of a process ran. It is drawn in the group's heading.
    Activity,
    Frames,
    Cpu,
    Irq,
    State,
    Samples,
    Slices,
    Async,
    PluginSlices,
    Log,
    Heap,
    Counter,
}

#[derive(Default, Serialize, TS)]
pub struct Lane {
    pub kind: Kind,
    pub group: usize,
    pub name: String,
    /// The plugin that recorded it, whose losses are drawn over it.
    pub source: String,
    /// How many lines of spans it has.
    pub depth: usize,
    pub unit: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub cpu: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub tid: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub itid: Option<usize>,
    /// When its source began and ceased to watch, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub known: Option<[i64; 2]>,
    /// A counter's table.
    #[serde(skip)]
    pub home: Option<hiprofiler_import::Home>,
    /// For each depth, its rows in time order. At 4 bytes each, they are all that a lane costs until it is looked at.
    #[serde(skip)]
    pub rows: Vec<Vec<u32>>,
    #[serde(skip)]
    pub levels: OnceLock<Vec<Level>>,
    #[serde(skip)]
    pub curve: OnceLock<Curve>,
}

impl Lane {
    pub fn new(kind: Kind, name: impl Into<String>, source: &str, rows: Vec<Vec<u32>>) -> Self {
        Self { kind, name: name.into(), source: source.into(), depth: rows.len(), rows, ..Self::default() }
    }

    pub fn is_counter(&self) -> bool {
        matches!(self.kind, Kind::Heap | Kind::Counter)
    }

    pub fn size(&self) -> usize {
        self.rows.iter().map(Vec::len).sum()
    }
}

/// A process, or a part of the system.
#[derive(Debug, Clone, Default, Serialize, TS)]
pub struct Group {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub pid: Option<i64>,
    /// The process's container, unit or cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub service: Option<String>,
    /// When the process exited, which ends its counters.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub end: Option<i64>,
    /// Whether the page begins with its lanes shown.
    pub is_open: bool,
}

/// The source of the lanes that come from the kernel's events and from markers.
pub const FTRACE: &str = hiprofiler_import::KERNEL_SOURCES[0];
