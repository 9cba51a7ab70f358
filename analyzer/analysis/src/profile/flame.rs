//! A profile as the page's flame graph reads it.

use hiprofiler_text::{for_terminal, truncated};
use serde::Serialize;
use ts_rs::TS;

pub use super::tree::Node;
use super::tree::Paths;
use super::{Interner, Profile, Unit};

/// In each direction. A screen shows a few thousand, and the rest are for zooming in.
const MAX_NODES: usize = 12_000;
const MAX_NAME_BYTES: usize = 512;

/// The merged stacks of a profile, from their roots and from their innermost functions.
///
/// A tree of bounded size cannot be turned around by its reader: a function that is called from very many places would
/// lose its weight. So each direction is cut on its own, to its heaviest nodes. Every weight that is given is exact, and
/// what was cut under a node is its weight, less its own and its children's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, TS)]
pub struct FlameTree {
    /// What the weight is: `cpu`, `wall`, `leaked`, or the name of an event.
    pub measure: String,
    /// What it counts.
    pub unit: Unit,
    /// The weight of all stacks.
    pub total: u64,
    /// Paths of binaries.
    pub libraries: Vec<String>,
    /// Each name, with an index into `libraries`.
    pub functions: Vec<(String, u32)>,
    /// Callers first.
    pub top_down: Vec<Node>,
    /// Innermost functions first.
    pub bottom_up: Vec<Node>,
}

impl FlameTree {
    /// Of all threads together.
    pub fn new(profile: &Profile) -> Self {
        Self::with_limit(profile, MAX_NODES)
    }

    /// With at most `limit` nodes in each direction.
    pub fn with_limit(profile: &Profile, limit: usize) -> Self {
        let mut all = Interner::default();
        let function_of: Vec<u32> = profile.frames().map(|frame| all.number((frame.function, frame.library))).collect();
        let [mut top_down, mut bottom_up] = [true, false].map(|is_from_roots| {
            let mut paths = Paths::default();
            for sum in profile.sums() {
                let path = profile.frame_ids(sum.stack).iter().map(|frame| function_of[frame.0 as usize]);
                if is_from_roots { paths.push(path.rev(), sum.weight) } else { paths.push(path, sum.weight) }
            }
            paths.heaviest(limit)
        });

        let (mut used, mut libraries) = (Interner::default(), Interner::default());
        top_down.iter_mut().chain(&mut bottom_up).for_each(|node| node.function = used.number(node.function));
        let functions = used.values().iter().map(|&function| {
            let (name, library) = all.values()[function as usize];
            (shortened(name), libraries.number(library))
        });
        Self {
            measure: shortened(profile.measure),
            unit: profile.unit,
            total: profile.total(),
            functions: functions.collect(),
            libraries: libraries.values().iter().map(|path| shortened(path)).collect(),
            top_down,
            bottom_up,
        }
    }
}

fn shortened(name: &str) -> String {
    let start = truncated(name, MAX_NAME_BYTES);
    format!("{}{}", for_terminal(start), if start.len() < name.len() { "…" } else { "" })
}
