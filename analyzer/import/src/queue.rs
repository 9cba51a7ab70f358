//! What the first pass hands to the second.

use std::io;

use hiprofiler_columns::{Sorter, Word};

/// Times are held within this, so that the difference of any two fits in a word.
pub const LATEST: i64 = i64::MAX / 2;

/// One thing that happened. Ids and process numbers of 0 mean that there is none.
#[derive(Debug, Clone, Copy)]
pub enum Item<'a> {
    /// A kernel event, with a word for each of the first fields of its kind.
    Event { kind: usize, context: Context, fields: &'a [Word] },
    /// A record of kernel events, from its first on, and where [`Sorter::stash`] has put it.
    Batch { offset: Word, size: Word },
    /// Events of this CPU are missing before this moment, with the texts of whose loss it is and why.
    Lost { cpu: Word, source: Word, cause: Word },
    /// The columns after `ts` of a table that needs nothing but sorting.
    Row { table: usize, words: &'a [Word] },
    /// A counter's new value.
    Sample { series: usize, pid: Word, tid: Word, value: Word },
    /// A whole slice of a plugin's.
    Slice { series: usize, pid: Word, tid: Word, dur: Word, name: Word, arguments: Word },
    /// An event of a heap, as `decode::heap::kind` lays it out.
    Heap { words: &'a [Word] },
    /// A thread that a plugin named.
    Thread { pid: Word, tid: Word, name: Word },
    /// A process that a plugin saw.
    Process { pid: Word, name: Word, parent_pid: Word },
}

/// Where a kernel event happened.
#[derive(Debug, Clone, Copy, Default)]
pub struct Context {
    pub cpu: Word,
    pub tid: Word,
    pub tgid: Word,
    pub comm: Word,
    /// The kernel's `common_flags`.
    pub flags: Word,
}

impl Context {
    pub const HARD_IRQ: Word = 0x08;
    pub const SOFT_IRQ: Word = 0x10;
    pub const NMI: Word = 0x40;

    /// Whether the thread merely happened to be on the CPU.
    pub fn is_interrupt(&self) -> bool {
        self.flags & (Self::HARD_IRQ | Self::SOFT_IRQ | Self::NMI) != 0
    }
}

/// Takes items in any order, and gives them back by time.
#[derive(Debug)]
pub struct Queue(pub Sorter);

impl Queue {
    #[inline]
    pub fn push(&mut self, ts: i64, item: Item<'_>) {
        let mut push = |head: &[Word], rest| self.0.push(ts.clamp(0, LATEST), head, rest);
        match item {
            Item::Event { kind, context: Context { cpu, tid, tgid, comm, flags }, fields } => {
                push(&[0, kind as Word, cpu, tid, tgid, comm, flags], fields);
            }
            Item::Batch { offset, size } => push(&[9, offset, size], &[]),
            Item::Lost { cpu, source, cause } => push(&[1, cpu, source, cause], &[]),
            Item::Row { table, words } => push(&[2, table as Word], words),
            Item::Sample { series, pid, tid, value } => push(&[3, series as Word, pid, tid, value], &[]),
            Item::Slice { series, pid, tid, dur, name, arguments } => {
                push(&[4, series as Word, pid, tid, dur.clamp(0, LATEST), name, arguments], &[]);
            }
            Item::Heap { words } => push(&[8], words),
            Item::Thread { pid, tid, name } => push(&[20, pid, tid, name], &[]),
            Item::Process { pid, name, parent_pid } => push(&[5, pid, name, parent_pid], &[]),
        }
    }

    /// Its events are in order already, so only the record is sorted.
    pub fn push_batch(&mut self, first_ts: i64, record: &[u8]) {
        let offset = self.0.stash(record).cast_signed();
        self.push(first_ts, Item::Batch { offset, size: record.len() as Word });
    }

    pub fn count(&self) -> u64 {
        self.0.count()
    }

    pub fn drain(self, mut visit: impl FnMut(i64, Item<'_>) -> io::Result<()>) -> io::Result<()> {
        self.0.drain(|ts, words| {
            let item = match *words {
                [0, kind, cpu, tid, tgid, comm, flags, ref fields @ ..] => {
                    Item::Event { kind: kind as usize, context: Context { cpu, tid, tgid, comm, flags }, fields }
                }
                [9, offset, size] => Item::Batch { offset, size },
                [1, cpu, source, cause] => Item::Lost { cpu, source, cause },
                [2, table, ref words @ ..] => Item::Row { table: table as usize, words },
                [3, series, pid, tid, value] => Item::Sample { series: series as usize, pid, tid, value },
                [4, series, pid, tid, dur, name, arguments] => {
                    Item::Slice { series: series as usize, pid, tid, dur, name, arguments }
                }
                [20, pid, tid, name] => Item::Thread { pid, tid, name },
                [5, pid, name, parent_pid] => Item::Process { pid, name, parent_pid },
                [8, ref words @ ..] => Item::Heap { words },
                _ => return Err(io::Error::new(io::ErrorKind::InvalidData, "the scratch file has changed")),
            };
            visit(ts, item)
        })
    }
}
