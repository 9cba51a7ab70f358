//! Fills the tables and tracks that a plugin's schema gives it.

mod plan;

use std::borrow::Cow;

use hiprofiler_columns::{NULL, Type, Word, real};
use hiprofiler_records::json::Decoded;
use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor, ReflectMessage, Value};
use rustc_hash::FxHashMap;

use self::plan::{MessagePlan, Planner, Role, Step, TablePlan};
use super::Output;
use super::message::{int_of, real_of};
use crate::ledger::Skip;
use crate::queue::Item;
use crate::series::{Home, Series};

#[derive(Debug, Default)]
pub struct Plugins {
    /// By record name. There is more than one when captures with different versions of a plugin were joined.
    plans: FxHashMap<String, Vec<(MessageDescriptor, TablePlan)>>,
    /// The next `row_id` of each table.
    next_ids: FxHashMap<usize, Word>,
}

impl Plugins {
    /// Makes the tables of a stream, so that they exist even if it has no records.
    pub fn declare(&mut self, record: &str, message: &MessageDescriptor, out: &mut Output) {
        if !self.plans.get(record).is_some_and(|plans| plans.iter().any(|(known, _)| known == message))
            && let Some(plan) = Planner::plan(record, message, out)
        {
            self.plans.entry(record.into()).or_default().push((message.clone(), plan));
        }
    }

    pub fn record(&mut self, record: &str, data: &DynamicMessage, ts: i64, out: &mut Output) {
        self.declare(record, &data.descriptor(), out);
        match self.plans.get(record).and_then(|plans| plans.iter().find(|(known, _)| *known == data.descriptor())) {
            Some((_, plan)) => {
                let scope = Scope { ts, ..Scope::default() };
                Filler { out, next_ids: &mut self.next_ids }.row(plan, data, NULL, &scope);
            }
            None => out.skip(record, Skip::Unsupported, "records", "the trace has too many tables"),
        }
    }
}

/// What the roles in a message, and in those around it, say.
#[derive(Debug, Clone, Default)]
struct Scope {
    ts: i64,
    /// Each with a space after it.
    keys: String,
    name: String,
    pid: Word,
    tid: Word,
}

impl Scope {
    fn inside(&self, plan: &MessagePlan, message: &DynamicMessage) -> Cow<'_, Self> {
        let mut scope = Cow::Borrowed(self);
        for (field, role) in &plan.roles {
            let Some(value) = value_of(message, field) else { continue };
            let (scope, number) = (scope.to_mut(), int_of(&value).filter(|&number| number > 0));
            match role {
                Role::Time => scope.ts = number.unwrap_or(scope.ts),
                Role::Pid => scope.pid = number.unwrap_or(scope.pid),
                Role::Tid => scope.tid = number.unwrap_or(scope.tid),
                Role::Name => scope.name = text_of(field, &value).into(),
                Role::Key if value.as_str() == Some("") => {}
                Role::Key => scope.keys = format!("{}{} ", scope.keys, text_of(field, &value)),
            }
        }
        scope
    }
}

struct Filler<'a> {
    out: &'a mut Output,
    next_ids: &'a mut FxHashMap<usize, Word>,
}

impl Filler<'_> {
    fn row(&mut self, plan: &TablePlan, message: &DynamicMessage, parent_id: Word, outer: &Scope) {
        let next_id = self.next_ids.entry(plan.table).or_default();
        let mut words = vec![*next_id, parent_id];
        *next_id += 1;
        words.resize(plan.width, NULL);
        let scope = outer.inside(&plan.message, message);
        self.fill(&plan.message, message, &mut words, &scope);
        self.out.queue.push(scope.ts, Item::Row { table: plan.table, words: &words });
    }

    fn fill(&mut self, plan: &MessagePlan, message: &DynamicMessage, words: &mut [Word], scope: &Scope) {
        for (field, step) in &plan.steps {
            let Some(value) = value_of(message, field) else { continue };
            match (step, &*value) {
                (&Step::Column(slot, Type::Int), value) => words[slot] = int_of(value).unwrap_or(NULL),
                (&Step::Column(slot, Type::Real), value) => words[slot] = real_of(value).map_or(NULL, real),
                (&Step::Column(slot, _), value) => words[slot] = self.out.writer.text(&*text_of(field, value)),
                (&Step::Json(slot), value) => words[slot] = self.out.writer.text(json_of(field, value).to_string()),
                (Step::Inline(plan), Value::Message(inner)) => {
                    self.fill(plan, inner, words, &scope.inside(plan, inner))
                }
                (Step::Rows(plan), Value::List(list)) => {
                    list.iter().filter_map(Value::as_message).for_each(|inner| self.row(plan, inner, words[0], scope));
                }
                (Step::Rows(plan), value) => {
                    entries_of(field, value).iter().for_each(|entry| self.row(plan, entry, words[0], scope));
                }
                (Step::Inline(_), _) => {}
            }
        }
        for (field, series) in &plan.tracks {
            if let Some(value) = value_of(message, field) {
                self.track(series, &value, scope);
            }
        }
    }

    fn track(&mut self, unkeyed: &Series, value: &Value, scope: &Scope) {
        let keyed =
            Series::new(unkeyed.home, &unkeyed.source, &format!("{}{}", scope.keys, unkeyed.name), &unkeyed.unit);
        let keyed = Series { is_cumulative: unkeyed.is_cumulative, ..keyed };
        let (Some(series), Some(number)) = (self.out.facts.series.number(keyed), real_of(value)) else { return };
        let Scope { ts, pid, tid, .. } = *scope;
        let item = if unkeyed.home == Home::TrackSlice {
            let name = self.out.writer.text(if scope.name.is_empty() { &unkeyed.name } else { &scope.name });
            Item::Slice { series, pid, tid, dur: int_of(value).unwrap_or(number as i64), name }
        } else {
            Item::Sample { series, pid, tid, value: real(number) }
        };
        self.out.queue.push(ts, item);
    }
}

/// `None` for a field that can tell absence from zero, and is absent.
fn value_of<'a>(message: &'a DynamicMessage, field: &FieldDescriptor) -> Option<Cow<'a, Value>> {
    (!field.supports_presence() || message.has_field(field)).then(|| message.get_field(field))
}

fn text_of<'a>(field: &FieldDescriptor, value: &'a Value) -> Cow<'a, str> {
    match value {
        Value::String(text) => text.into(),
        other => match json_of(field, other) {
            serde_json::Value::String(text) => text.into(),
            json => json.to_string().into(),
        },
    }
}

fn json_of(field: &FieldDescriptor, value: &Value) -> serde_json::Value {
    let of_message = |message: &DynamicMessage| serde_json::to_value(Decoded(message)).unwrap_or_default();
    match value {
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => hex::encode(bytes).into(),
        Value::Bool(flag) => (*flag).into(),
        Value::U64(number) => (*number).into(),
        Value::F32(_) | Value::F64(_) => real_of(value).into(),
        Value::I32(_) | Value::I64(_) | Value::U32(_) => int_of(value).into(),
        &Value::EnumNumber(number) => {
            let known = field.kind().as_enum().and_then(|names| names.get_value(number));
            known.map_or(number.into(), |known| known.name().into())
        }
        Value::Message(message) => of_message(message),
        Value::List(list) => list.iter().map(|value| json_of(field, value)).collect(),
        Value::Map(_) => entries_of(field, value).iter().map(of_message).collect(),
    }
}

/// A map as the messages with `key` and `value` that it is on the wire, in the order of the keys.
fn entries_of(field: &FieldDescriptor, map: &Value) -> Vec<DynamicMessage> {
    let kind = field.kind();
    let (Some(descriptor), Some(map)) = (kind.as_message(), map.as_map()) else { return Vec::new() };
    let mut pairs: Vec<_> = map.iter().collect();
    pairs.sort_by_key(|(key, _)| *key);
    let entries = pairs.into_iter().filter_map(|(key, value)| {
        let mut entry = DynamicMessage::new(descriptor.clone());
        entry.try_set_field_by_number(1, key.clone().into()).ok()?;
        entry.try_set_field_by_number(2, value.clone()).ok()?;
        Some(entry)
    });
    entries.collect()
}
