//! The table `irq`: interrupts, which nest on a CPU.

use hiprofiler_columns::{NULL, PENDING, TableWriter, Word, Writer};
use rustc_hash::FxHashMap;

use crate::declare::{begin, position};
use crate::tables;

const DUR: usize = position::<tables::Irq>("dur");

/// The kernel's names for its soft interrupts, by number.
pub const SOFTIRQS: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

#[derive(Debug, Clone, Copy)]
struct Open {
    row: usize,
    since: i64,
    category: Word,
}

#[derive(Debug)]
pub struct Irqs {
    table: TableWriter,
    stacks: FxHashMap<Word, Vec<Open>>,
}

impl Irqs {
    pub fn new(writer: &Writer) -> Self {
        Self { table: begin::<tables::Irq>(writer), stacks: FxHashMap::default() }
    }

    pub fn enter(&mut self, ts: i64, cpu: Word, category: Word, name: Word) {
        let stack = self.stacks.entry(cpu).or_default();
        // No category interrupts itself, so the exit of one that is still open was lost.
        stack.retain(|open| open.category != category);
        let parent = stack.last().map_or(NULL, |parent| parent.row as Word);
        let row = self.table.push(&[ts, PENDING, cpu, category, name, stack.len() as Word, parent]);
        stack.push(Open { row, since: ts, category });
    }

    /// Returns whether one of this category was open.
    pub fn exit(&mut self, ts: i64, cpu: Word, category: Word) -> bool {
        let stack = self.stacks.entry(cpu).or_default();
        let Some(depth) = stack.iter().position(|open| open.category == category) else { return false };
        stack.drain(depth..).for_each(|open| self.table.set(open.row, DUR, ts - open.since));
        true
    }
}
