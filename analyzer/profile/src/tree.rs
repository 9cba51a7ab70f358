//! Merges paths of function names. Nothing here recurses, since a stack can have thousands of frames.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

/// A function in a tree, which is listed with parents before their children.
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
    /// The weight of all that comes before it, which is its place in a flame graph.
    #[serde(skip)]
    pub(crate) offset: u64,
}

#[derive(Default)]
struct Node<'a> {
    weight: u64,
    own_weight: u64,
    children: BTreeMap<&'a str, usize>,
}

pub(crate) struct Tree<'a> {
    root: &'a str,
    nodes: Vec<Node<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    ByName,
    HeaviestFirst,
}

impl<'a> Tree<'a> {
    pub(crate) fn new(root: &'a str) -> Self {
        Self { root, nodes: vec![Node::default()] }
    }

    pub(crate) fn add(&mut self, path: impl Iterator<Item = &'a str>, weight: u64) {
        let mut at = 0;
        self.nodes[at].weight += weight;
        for name in path {
            let next = self.nodes.len();
            at = *self.nodes[at].children.entry(name).or_insert(next);
            self.nodes.extend((at == next).then(Node::default));
            self.nodes[at].weight += weight;
        }
        self.nodes[at].own_weight += weight;
    }

    /// The root, and the branches that weigh at least `least`.
    pub(crate) fn branches(&self, order: Order, least: u64) -> Vec<Branch<'a>> {
        let (mut branches, mut pending) = (Vec::new(), vec![(0, self.root, 0, 0)]);
        while let Some((index, function, depth, offset)) = pending.pop() {
            let Node { weight, own_weight, ref children } = self.nodes[index];
            branches.push(Branch { depth, function, weight, own_weight, offset });
            let mut children: Vec<_> = children.iter().map(|(&name, &child)| (name, child)).collect();
            if order == Order::HeaviestFirst {
                children.sort_by_key(|&(_, child)| Reverse(self.nodes[child].weight));
            }
            let mut end = offset + weight - own_weight;
            for (name, child) in children.into_iter().rev() {
                end -= self.nodes[child].weight;
                pending.extend((self.nodes[child].weight >= least).then_some((child, name, depth + 1, end)));
            }
        }
        branches
    }
}
