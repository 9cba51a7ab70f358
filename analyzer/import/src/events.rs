//! The kernel's events in their order, with their fields, for exports that replay them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use hiprofiler_columns::{Column, Value};

use crate::build::COMMON_COLUMNS;
use crate::kinds::PRINTED;
use crate::tables;
use crate::time::TimeRange;
use crate::trace::Trace;

/// The kinds of kernel event in a trace.
#[derive(Debug)]
pub struct KernelEvents<'a> {
    kinds: Vec<Kind<'a>>,
    /// `ts`, `cpu`, `itid` and `flags` of `kernel_event`.
    common: [Column<'a>; 4],
    trace: &'a Trace,
}

#[derive(Debug)]
struct Kind<'a> {
    name: &'a str,
    ids: Column<'a>,
    fields: Vec<Column<'a>>,
}

/// A row of `kernel_event`, with its fields.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "the columns of the same names")]
pub struct KernelEvent<'a> {
    pub ts: i64,
    pub cpu: i64,
    pub itid: usize,
    pub flags: i64,
    pub name: &'a str,
    fields: &'a [Column<'a>],
    row: usize,
}

impl<'a> KernelEvent<'a> {
    /// The fields that it has.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let all = self.fields.iter().map(|column| (column.name(), column.value(self.row)));
        all.filter(|(name, value)| *name != PRINTED && *value != Value::Null)
    }

    /// What the kernel printed for it, if it came from a text trace and its fields do not say it all.
    pub fn printed(&self) -> Option<&'a str> {
        self.column(PRINTED)?.text(self.row)
    }

    /// An integer field, or 0.
    pub fn int(&self, name: &str) -> i64 {
        self.column(name).and_then(|column| column.int(self.row)).unwrap_or(0)
    }

    /// A text field, or the empty text.
    pub fn text(&self, name: &str) -> &'a str {
        self.column(name).and_then(|column| column.text(self.row)).unwrap_or("")
    }

    fn column(&self, name: &str) -> Option<&Column<'a>> {
        self.fields.iter().find(|column| column.name() == name)
    }
}

impl Trace {
    /// Prepares to read the kernel's events.
    pub fn kernel_events(&self) -> KernelEvents<'_> {
        let tables::SourceTable { name: table, kind, source, .. } = self.table();
        let rows = (0..self.rows::<tables::SourceTable>()).filter(|&row| kind.text(row) == Some("ftrace"));
        let kinds = rows.filter_map(|row| {
            let table = self.store().table(table.text(row)?)?;
            let fields = table.columns().skip(COMMON_COLUMNS.len()).collect();
            Some(Kind { name: source.text(row)?, ids: table.columns().next()?, fields })
        });
        let tables::KernelEvent { ts, cpu, itid, flags, .. } = self.table();
        KernelEvents { kinds: kinds.collect(), common: [ts, cpu, itid, flags], trace: self }
    }
}

impl KernelEvents<'_> {
    /// The events in a range. Before them comes each CPU's last earlier switch, moved to the start of the range, so that
    /// a reader knows what was running, if that is known.
    pub fn within(&self, range: TimeRange) -> impl Iterator<Item = KernelEvent<'_>> {
        let ids = self.common[0].rows_within(range.from..=range.to);
        let mut rows: Vec<Range<usize>> =
            self.kinds.iter().map(|kind| kind.ids.rows_within(ids.start as i64..=ids.end as i64 - 1)).collect();

        let mut carried = BTreeMap::new();
        for (number, _) in self.kinds.iter().enumerate().filter(|(_, kind)| kind.name == "sched_switch") {
            carried.extend((0..rows[number].start).map(|row| self.event(number, row)).map(|event| (event.cpu, event)));
        }
        let start = self.trace.traced_part(TimeRange { from: range.from, to: range.from });
        let turns = start.into_iter().flat_map(|start| self.trace.rows_in::<tables::SchedSlice>(start));
        let turns = turns.map(self.trace.sched_slice());
        let mut carried: Vec<_> = turns.filter_map(|turn| carried.remove(&turn.cpu)).collect();
        carried.sort_by_key(|event| event.row);

        let mut next_of =
            move |kind: usize| rows[kind].next().map(|row| Reverse((self.kinds[kind].ids.word(row), kind, row)));
        let mut waiting: BinaryHeap<_> = (0..self.kinds.len()).filter_map(&mut next_of).collect();
        let merged = std::iter::from_fn(move || {
            let Reverse((_, kind, row)) = waiting.pop()?;
            waiting.extend(next_of(kind));
            Some(self.event(kind, row))
        });
        carried.into_iter().map(move |event| KernelEvent { ts: range.from, ..event }).chain(merged)
    }

    fn event(&self, kind: usize, row: usize) -> KernelEvent<'_> {
        let Kind { name, ids, fields } = &self.kinds[kind];
        let [ts, cpu, itid, flags] = self.common.each_ref().map(|column| column.word(ids.word(row) as usize));
        KernelEvent { ts, cpu, itid: itid as usize, flags, name, fields, row }
    }
}
