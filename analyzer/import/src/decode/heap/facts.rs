//! What the second pass needs to read the items of a heap.

use std::collections::BTreeSet;

use hiprofiler_columns::Word;

/// The first word of an [`Item::Heap`](crate::queue::Item::Heap).
pub mod kind {
    /// These go on with the pid, tid, thread name, stack, address, size and sub type.
    pub const ALLOCATE: i64 = 0;
    pub const RELEASE: i64 = 1;
    pub const MAP: i64 = 2;
    pub const UNMAP: i64 = 3;
    /// This goes on with the pid, stack, type, the four sums, and their four estimates.
    pub const SUMS: i64 = 4;
    /// This goes on with the pid.
    pub const EXIT: i64 = 5;
}

/// What an item's stack and thread name are, where it has them as [`later`] gives them.
#[derive(Debug, Default)]
pub struct HeapFacts {
    pub stacks: Vec<Word>,
    pub thread_names: Vec<Word>,
    /// Those that recorded allocations.
    pub plugins: BTreeSet<String>,
}

/// Stands for an entry of a list in [`HeapFacts`], since upstream's definitions may come after their first use.
pub fn later(index: usize) -> Word {
    !(index as Word)
}
