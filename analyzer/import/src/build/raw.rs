//! Every kernel event as it came: one row in `kernel_event`, and its fields in the table of its kind.

use hiprofiler_columns::{Layout, TableWriter, Word, Writer};

use super::meaning::Picker;
use crate::declare::begin;
use crate::kinds::Kinds;
use crate::names::Names;
use crate::queue::Context;
use crate::tables;

/// The columns before the fields in the table of a kind.
pub const COMMON_COLUMNS: [&str; 4] = ["event_id", "ts", "cpu", "itid"];

#[derive(Debug)]
pub struct RawKind {
    pub name: Word,
    pub table_name: String,
    pub table: TableWriter,
    pub picker: Option<Picker>,
}

#[derive(Debug)]
pub struct RawEvents {
    all: TableWriter,
    pub kinds: Vec<RawKind>,
}

impl RawEvents {
    pub fn new(writer: &Writer, kinds: &Kinds) -> Self {
        let mut table_names = Names::default();
        let kinds = kinds.all.iter().map(|kind| {
            let table_name = table_names.unique(&format!("ftrace_{}", kind.name));
            let [id, looked_up @ ..] = COMMON_COLUMNS;
            let layout = Layout::new(&table_name).ints(id);
            let layout = looked_up.iter().fold(layout, |layout, name| layout.lookup(name, id, "kernel_event"));
            let mut names = Names::besides(&COMMON_COLUMNS);
            let layout =
                kind.fields.iter().fold(layout, |layout, (name, kind)| layout.stored(&names.unique(name), *kind));
            RawKind { name: writer.text(&kind.name), table_name, table: writer.table(layout), picker: Picker::of(kind) }
        });
        Self { all: begin::<tables::KernelEvent>(writer), kinds: kinds.collect() }
    }

    #[inline]
    pub fn push(&mut self, ts: i64, kind: usize, context: &Context, itid: usize, fields: &[Word]) {
        let kind = &mut self.kinds[kind];
        let id = self.all.push(&[ts, context.cpu, itid as Word, kind.name, context.flags]) as Word;
        kind.table.push_parts(&[id], fields);
    }
}
