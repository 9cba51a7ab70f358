//! Derives tables from a plugin's schema.
//!
//! A record is a row. A singular message's fields join its parent's row, and each repeated message gets a table of its
//! own. What cannot be laid out so, such as a list of numbers or a message that contains itself, is a column of JSON.

use hiprofiler_columns::{Layout, Type};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::marks::Marks;
use crate::decode::Output;
use crate::names::Names;

const MOST_TABLES: usize = 1024;
const MOST_COLUMNS: usize = 256;
const MOST_DEPTH: usize = 8;
/// The words of a row after `ts` and before its fields.
pub const ID_COLUMNS: usize = 2;

#[derive(Debug)]
pub struct TablePlan {
    /// For [`Item::Row`](crate::queue::Item::Row).
    pub table: usize,
    pub width: usize,
    pub message: MessagePlan,
}

#[derive(Debug, Default)]
pub struct MessagePlan {
    pub steps: Vec<(FieldDescriptor, Step)>,
    pub marks: Marks,
}

#[derive(Debug)]
pub enum Step {
    Column(usize, Type),
    Json(usize),
    Inline(MessagePlan),
    Rows(TablePlan),
}

pub struct Planner<'a> {
    record: &'a str,
    out: &'a mut Output,
    /// The messages that enclose the one being planned.
    path: Vec<MessageDescriptor>,
    /// The tables that have been begun and are not in the list yet.
    drafts: usize,
}

struct Draft {
    name: String,
    names: Names,
    columns: Vec<(String, Type)>,
}

impl<'a> Planner<'a> {
    /// `None` when the trace has too many tables already.
    pub fn plan(record: &'a str, message: &MessageDescriptor, out: &'a mut Output) -> Option<TablePlan> {
        let (plugin, stream) = record.split_at(record.find('.').unwrap_or(record.len()));
        let name = format!("plugin_{}{stream}", plugin.strip_suffix("-plugin").unwrap_or(plugin));
        Self { record, out, path: Vec::new(), drafts: 0 }.table(&name, message)
    }

    fn table(&mut self, name: &str, message: &MessageDescriptor) -> Option<TablePlan> {
        if self.out.facts.plugin_tables.len() + self.drafts >= MOST_TABLES {
            return None;
        }
        let names = Names::besides(&["ts", "row_id", "parent_row_id"]);
        let mut draft = Draft { name: self.out.table_names.unique(name), names, columns: Vec::new() };
        self.drafts += 1;
        let message = self.message(message, "", &mut draft);
        self.drafts -= 1;
        let layout = Layout::new(&draft.name).ints("ts row_id parent_row_id");
        let layout = draft.columns.iter().fold(layout, |layout, (name, kind)| layout.stored(name, *kind));
        let table = self.out.add_table(layout);
        self.out.facts.plugin_tables.push((table, draft.name, self.record.into()));
        Some(TablePlan { table, width: ID_COLUMNS + draft.columns.len(), message })
    }

    /// `prefix` holds the names of the singular fields that lead here, each with a dot.
    fn message(&mut self, message: &MessageDescriptor, prefix: &str, draft: &mut Draft) -> MessagePlan {
        self.path.push(message.clone());
        let mut plan = MessagePlan::default();
        for field in message.fields() {
            let name = format!("{prefix}{}", field.name());
            if draft.columns.len() >= MOST_COLUMNS {
                self.out.facts.ledger.warn(format!("{} has only its first {MOST_COLUMNS} fields", draft.name));
                break;
            }
            let step = self.step(&field, &name, draft);
            let plugin = self.record.split('.').next().unwrap_or_default();
            plan.marks.read(&field, &name, plugin, &mut self.out.facts.ledger);
            plan.steps.push((field, step));
        }
        self.path.pop();
        plan
    }

    fn step(&mut self, field: &FieldDescriptor, name: &str, draft: &mut Draft) -> Step {
        let is_repeated = field.is_list() || field.is_map();
        let kind = match field.kind() {
            Kind::Message(inner) if self.path.len() >= MOST_DEPTH || self.path.contains(&inner) => None,
            Kind::Message(inner) if is_repeated => match self.table(&format!("{}_{name}", draft.name), &inner) {
                Some(table) => return Step::Rows(table),
                None => None,
            },
            Kind::Message(inner) if inner.fields().len() == 0 => None,
            Kind::Message(inner) => return Step::Inline(self.message(&inner, &format!("{name}."), draft)),
            _ if is_repeated => None,
            Kind::Double | Kind::Float => Some(Type::Real),
            Kind::String | Kind::Bytes | Kind::Enum(_) => Some(Type::Text),
            _ => Some(Type::Int),
        };
        draft.columns.push((draft.names.unique(name), kind.unwrap_or(Type::Text)));
        let slot = ID_COLUMNS + draft.columns.len() - 1;
        kind.map_or(Step::Json(slot), |kind| Step::Column(slot, kind))
    }
}
