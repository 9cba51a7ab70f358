//! A profile as the page's flame graph reads it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use hiprofiler_text::{for_terminal, truncated};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{Interner, Profile, Unit};

/// In each direction. A screen shows a few thousand, and the rest are for zooming in.
const MAX_NODES: usize = 12_000;
const MAX_NAME_BYTES: usize = 512;

/// The merged stacks of a profile, from their roots and from their innermost functions.
///
/// A tree of bounded size cannot be turned around by its reader: a function that is called from very many places would
/// lose its weight. So each direction is cut on its own, to its heaviest nodes. Every weight that is given is exact, and
/// what was cut under a node is its weight, less its own and its children's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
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

/// A function on one path. It comes after its parent. In JSON it is a list of its four fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Node {
    /// An index into the same list, or `None` at the top.
    pub parent: Option<u32>,
    /// An index into [`FlameTree::functions`].
    pub function: u32,
    /// Of the stacks that pass through it or end in it.
    pub weight: u64,
    /// Of those that end in it.
    pub own_weight: u64,
}

impl Serialize for Node {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.parent, self.function, self.weight, self.own_weight).serialize(serializer)
    }
}

impl FlameTree {
    /// Of all threads together.
    pub fn new(profile: &Profile) -> Self {
        Self::with_limit(profile, MAX_NODES)
    }

    /// With at most `limit` nodes in each direction.
    pub fn with_limit(profile: &Profile, limit: usize) -> Self {
        let mut all = Interner::default();
        let frames = profile.all_frames().iter();
        let function_of: Vec<u32> = frames.map(|frame| all.number((&*frame.function, &*frame.library))).collect();
        let mut weights = FxHashMap::<_, u64>::default();
        profile.merged().iter().for_each(|sample| *weights.entry(sample.stack).or_default() += sample.weight);
        let path_of = |stack| profile.frame_ids(stack).iter().map(|frame| function_of[frame.0 as usize]).collect();
        let mut paths: Vec<Path> = weights.into_iter().map(|(stack, weight)| (path_of(stack), weight)).collect();

        let mut bottom_up = heaviest(&mut paths, limit);
        paths.iter_mut().for_each(|(functions, _)| functions.reverse());
        let mut top_down = heaviest(&mut paths, limit);

        let (mut used, mut libraries) = (Interner::default(), Interner::default());
        top_down.iter_mut().chain(&mut bottom_up).for_each(|node| node.function = used.number(node.function));
        let functions = used.values().iter().map(|&function| {
            let (name, library) = all.values()[function as usize];
            (shortened(name), libraries.number(library))
        });
        Self {
            measure: profile.measure.clone(),
            unit: profile.unit,
            total: paths.iter().map(|(_, weight)| weight).sum(),
            functions: functions.collect(),
            libraries: libraries.values().iter().map(|path| shortened(path)).collect(),
            top_down,
            bottom_up,
        }
    }
}

/// Functions and their weight.
type Path = (Vec<u32>, u64);

/// A node that may yet be taken. The heaviest is the greatest, and then the shallowest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    weight: u64,
    shallowness: Reverse<usize>,
    /// The sorted paths that pass through it.
    paths: (usize, usize),
    parent: Option<u32>,
}

/// Grows the tree from its heaviest candidate, so the whole of it is never built.
fn heaviest(paths: &mut [Path], limit: usize) -> Vec<Node> {
    paths.sort_unstable();
    let (mut nodes, mut candidates) = (Vec::new(), BinaryHeap::new());
    offer_children(paths, 0..paths.len(), 0, None, &mut candidates);
    while nodes.len() < limit
        && let Some(Candidate { weight, shallowness, paths: (start, end), parent }) = candidates.pop()
    {
        let depth = shallowness.0;
        let own_weight = offer_children(paths, start..end, depth + 1, Some(nodes.len() as u32), &mut candidates);
        nodes.push(Node { parent, function: paths[start].0[depth], weight, own_weight });
    }
    nodes
}

/// Gives the weight of the paths that end above `depth`.
fn offer_children(
    paths: &[Path],
    range: Range<usize>,
    depth: usize,
    parent: Option<u32>,
    candidates: &mut BinaryHeap<Candidate>,
) -> u64 {
    let (mut start, mut ended) = (range.start, 0);
    for group in paths[range].chunk_by(|a, b| a.0.get(depth) == b.0.get(depth)) {
        let (weight, end) = (group.iter().map(|(_, weight)| weight).sum(), start + group.len());
        if group[0].0.len() > depth {
            candidates.push(Candidate { weight, shallowness: Reverse(depth), paths: (start, end), parent });
        } else {
            ended = weight;
        }
        start = end;
    }
    ended
}

fn shortened(name: &str) -> String {
    let start = truncated(name, MAX_NAME_BYTES);
    format!("{}{}", for_terminal(start), if start.len() < name.len() { "…" } else { "" })
}
