//! Merges paths of functions into a tree.
//!
//! The whole tree can be far larger than the paths, and most of it is too light to show. So the paths are only sorted,
//! which puts those under one node side by side, and a node is made when it is taken. Nothing here recurses, since a
//! stack can have thousands of frames.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use serde::Serialize;
use ts_rs::TS;

use super::{FrameId, Interner, Profile};

/// Paths of numbers, each with a weight.
#[derive(Debug, Default)]
pub struct Paths {
    steps: Vec<u32>,
    paths: Vec<(Range<usize>, u64)>,
}

/// A function on one path. It comes after its parent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, TS)]
#[ts(type = "[parent: number | null, callable: number, weight: number, own: number]")]
pub struct Node {
    /// An index into the same list, or `None` at the top.
    pub parent: Option<u32>,
    /// As in the paths.
    pub function: u32,
    /// Of the paths that pass through it or end in it.
    pub weight: u64,
    /// Of those that end in it.
    pub own_weight: u64,
}

impl Serialize for Node {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.parent, self.function, self.weight, self.own_weight).serialize(serializer)
    }
}

/// A function in a tree that is listed depth first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Branch<'a> {
    /// 0 for the root.
    pub depth: usize,
    /// Its name.
    pub function: &'a str,
    /// Of the paths that pass through it or end in it.
    pub weight: u64,
    /// Of those that end in it.
    pub own_weight: u64,
    /// Whether it stands for all its calls on the path, with what lies between them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_folded: bool,
    /// The weight of all that comes before it, which is its place in a flame graph.
    #[serde(skip)]
    pub offset: u64,
}

/// How the children of a branch follow each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Order {
    ByName,
    HeaviestFirst,
}

/// A node that may yet be taken.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Child {
    weight: u64,
    shallowness: Reverse<usize>,
    /// The sorted paths that pass through it.
    paths: (usize, usize),
    function: u32,
}

impl Paths {
    /// Adds a path.
    pub fn push(&mut self, steps: impl IntoIterator<Item = u32>, weight: u64) {
        let start = self.steps.len();
        self.steps.extend(steps);
        self.paths.push((start..self.steps.len(), weight));
    }

    fn sort(&mut self) {
        self.paths.sort_unstable_by(|a, b| self.steps[a.0.clone()].cmp(&self.steps[b.0.clone()]));
    }

    /// Those at `depth`, of some paths that agree above it.
    fn children(&self, (mut start, end): (usize, usize), depth: usize) -> impl Iterator<Item = Child> {
        let step = move |path: &(Range<usize>, u64)| self.steps[path.0.clone()].get(depth).copied();
        self.paths[start..end].chunk_by(move |a, b| step(a) == step(b)).filter_map(move |group| {
            let (weight, paths) = (group.iter().map(|path| path.1).sum(), (start, start + group.len()));
            start += group.len();
            Some(Child { weight, shallowness: Reverse(depth), paths, function: step(&group[0])? })
        })
    }

    /// The heaviest nodes, up to a limit.
    pub fn heaviest(mut self, limit: usize) -> Vec<Node> {
        self.sort();
        let mut nodes = Vec::new();
        let mut waiting: BinaryHeap<_> = self.children((0, self.paths.len()), 0).map(|child| (child, None)).collect();
        while nodes.len() < limit
            && let Some((Child { weight, shallowness, paths, function }, parent)) = waiting.pop()
        {
            let mut own_weight = weight;
            let children = self.children(paths, shallowness.0 + 1).inspect(|child| own_weight -= child.weight);
            waiting.extend(children.map(|child| (child, Some(nodes.len() as u32))));
            nodes.push(Node { parent, function, weight, own_weight });
        }
        nodes
    }

    /// The root, which is a function too, and the branches that weigh at least `least`.
    pub fn branches<'a>(mut self, functions: &Functions<'a>, root: u32, order: Order, least: u64) -> Vec<Branch<'a>> {
        self.sort();
        let (weight, paths) = (self.paths.iter().map(|path| path.1).sum(), (0, self.paths.len()));
        let mut branches = Vec::new();
        let mut waiting = vec![(Child { weight, shallowness: Reverse(0), paths, function: root }, 0, 0)];
        while let Some((Child { weight, paths, function, .. }, depth, offset)) = waiting.pop() {
            let mut children: Vec<_> = self.children(paths, depth).collect();
            let heaviness = |child: &Child| (order == Order::HeaviestFirst).then_some(Reverse(child.weight));
            children.sort_by_key(|child| (heaviness(child), functions.name(child.function)));
            let mut end = offset + children.iter().map(|child| child.weight).sum::<u64>();
            let (own_weight, is_folded) = (weight - (end - offset), functions.is_folded(function));
            branches.push(Branch { depth, function: functions.name(function), weight, own_weight, is_folded, offset });
            for child in children.into_iter().rev() {
                end -= child.weight;
                waiting.extend((child.weight >= least).then_some((child, depth + 1, end)));
            }
        }
        branches
    }
}

/// Numbers the names in a profile's paths.
#[derive(Debug)]
pub struct Functions<'a> {
    /// Others may be added, such as the root's.
    pub names: Interner<&'a str>,
    by_frame: Vec<u32>,
    folded: Vec<bool>,
}

impl<'a> Functions<'a> {
    /// With none folded.
    pub fn of(profile: &Profile<'a>) -> Self {
        let mut names = Interner::default();
        let by_frame = profile.frames().map(|frame| names.number(frame.function)).collect();
        Self { names, by_frame, folded: Vec::new() }
    }

    /// Folds each function that some stack has more than a few times.
    pub(super) fn folding(profile: &Profile<'a>) -> Self {
        const DEEP: usize = 4;
        let mut all = Self::of(profile);
        let (mut folded, mut calls) = (vec![false; all.names.values().len()], vec![0; all.names.values().len()]);
        for sum in profile.sums() {
            let path = || profile.frame_ids(sum.stack).iter().map(|&frame| all.number(frame) as usize);
            path().for_each(|function| calls[function] += 1);
            path().for_each(|function| folded[function] |= std::mem::take(&mut calls[function]) > DEEP);
        }
        all.folded = folded;
        all
    }

    /// The number of a frame's function.
    pub fn number(&self, frame: FrameId) -> u32 {
        self.by_frame[frame.0 as usize]
    }

    /// Goes on from the last call of each folded function, so that every step is still a call that was made.
    pub(super) fn fold(&self, path: &mut Vec<u32>) {
        if path.iter().any(|&function| self.is_folded(function)) {
            let last: rustc_hash::FxHashMap<u32, usize> = path.iter().copied().zip(0..).collect();
            let next = |at: usize| path.get(at).map(|&it| if self.is_folded(it) { last[&it] } else { at });
            *path = std::iter::successors(next(0), |&at| next(at + 1)).map(|at| path[at]).collect();
        }
    }

    fn name(&self, function: u32) -> &'a str {
        self.names.values()[function as usize]
    }

    fn is_folded(&self, function: u32) -> bool {
        self.folded.get(function as usize) == Some(&true)
    }
}
