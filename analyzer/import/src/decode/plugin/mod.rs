//! Fills the tables, tracks, log, names and stacks that a plugin's schema gives it.

mod histograms;
pub mod live;
mod marks;
mod plan;
mod scope;
mod stacks;
mod values;

use hiprofiler_columns::{NULL, Type, Word, real};
use hiprofiler_htrace::Stamp;
use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage, Value};
use rustc_hash::FxHashMap;

use self::histograms::Histograms;
use self::marks::{Marks, Role};
use self::plan::{MessagePlan, Planner, Step, TablePlan};
use self::scope::Scope;
use self::stacks::Stacks;
use self::values::{entries_of, json_of, text_of, value_of};
use super::Output;
use super::message::{int_of, real_of};
use crate::ledger::Skip;
use crate::queue::Item;
use crate::series::{Home, Series};

#[derive(Debug)]
pub struct Plugins {
    /// By record name. There is more than one when captures with different versions of a plugin were joined.
    plans: FxHashMap<String, Vec<(MessageDescriptor, TablePlan)>>,
    shared: Shared,
}

/// What all records add to.
#[derive(Debug)]
struct Shared {
    /// The next `row_id` of each table.
    next_ids: FxHashMap<usize, Word>,
    log_table: usize,
    histograms: Histograms,
    stacks: Stacks,
}

impl Plugins {
    pub fn new(log_table: usize, out: &mut Output) -> Self {
        let (plans, next_ids, stacks) = Default::default();
        Self { plans, shared: Shared { next_ids, log_table, histograms: Histograms::new(out), stacks } }
    }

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
                let plugin = record.split('.').next().unwrap_or_default();
                Filler { plugin, out, shared: &mut self.shared }.row(plan, data, NULL, &Scope::at(ts));
                self.shared.histograms.end_record(out);
                self.shared.stacks.end_record(record, out);
            }
            None => out.skip(record, Skip::Unsupported, "records", "the trace has too many tables"),
        }
    }
}

struct Filler<'a> {
    plugin: &'a str,
    out: &'a mut Output,
    shared: &'a mut Shared,
}

impl Filler<'_> {
    fn row(&mut self, plan: &TablePlan, message: &DynamicMessage, parent_id: Word, outer: &Scope) {
        let next_id = self.shared.next_ids.entry(plan.table).or_default();
        let mut words = vec![*next_id, parent_id];
        *next_id += 1;
        words.resize(plan.width, NULL);
        let scope = outer.inside(&plan.message.marks, message, &mut self.shared.stacks.encoder);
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
                    let scope = scope.inside(&plan.marks, inner, &mut self.shared.stacks.encoder);
                    self.fill(plan, inner, words, &scope);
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
        self.follow(&plan.marks, message, scope);
    }

    fn follow(&mut self, marks: &Marks, message: &DynamicMessage, scope: &Scope) {
        for (field, series) in &marks.tracks {
            if let Some(value) = value_of(message, field) {
                self.track(series, &value, scope);
            }
        }
        for (field, series) in &marks.histograms {
            self.shared.histograms.add(series, &message.get_field(field), scope);
        }
        if !self.shared.stacks.follow(marks, message, scope) {
            self.out.skip(self.plugin, Skip::Invalid, "allocations", "they have no ROLE_ADDRESS");
        }
        for (field, role) in &marks.roles {
            let Some(value) = value_of(message, field).filter(|value| value.as_str() != Some("")) else { continue };
            let Scope { ts, pid, tid, .. } = scope;
            match role {
                Role::ThreadName if *tid > 0 => {
                    let name = text_of(field, &value);
                    self.out.queue.push(*ts, Item::Thread { pid: *pid, tid: *tid, name: self.out.writer.text(&*name) });
                    self.shared.stacks.thread_names.insert(*tid, name.into());
                }
                Role::ProcessName if *pid > 0 => {
                    let name = text_of(field, &value);
                    self.out
                        .queue
                        .push(*ts, Item::Process { pid: *pid, name: self.out.writer.text(&*name), parent_pid: 0 });
                    self.shared.stacks.process_names.insert(*pid, name.into());
                }
                Role::LogText => self.log(&text_of(field, &value), scope),
                _ => {}
            }
        }
    }

    fn log(&mut self, text: &str, scope: &Scope) {
        let tag = if scope.tag.is_empty() { self.plugin } else { &*scope.tag };
        let [level, tag, text, plugin] =
            [scope.level.unwrap_or("I"), tag, text, self.plugin].map(|text| self.out.writer.text(text));
        let real_ns = scope.ts.saturating_sub(self.out.time_of(Stamp { clock_id: 0, time_ns: 0 }));
        let words = &[scope.pid, scope.tid, level, tag, text, real_ns, plugin];
        self.out.queue.push(scope.ts, Item::Row { table: self.shared.log_table, words });
    }

    fn track(&mut self, unkeyed: &Series, value: &Value, scope: &Scope) {
        let keyed = scope.keyed(unkeyed);
        let (Some(series), Some(number)) = (self.out.facts.series.number(keyed), real_of(value)) else { return };
        let Scope { ts, pid, tid, .. } = *scope;
        let item = if unkeyed.home == Home::TrackSlice {
            let name = self.out.writer.text(if scope.name.is_empty() { &unkeyed.name } else { &scope.name });
            let arguments = if scope.arguments.is_empty() { NULL } else { self.out.writer.text(&scope.arguments) };
            Item::Slice { series, pid, tid, dur: int_of(value).unwrap_or(number as i64), name, arguments }
        } else {
            Item::Sample { series, pid, tid, value: real(number) }
        };
        self.out.queue.push(ts, item);
    }
}
