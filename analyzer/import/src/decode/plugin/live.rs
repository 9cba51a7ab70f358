//! Reads a plugin's records as they come, for a reader that keeps no tables.

use std::rc::Rc;

use indexmap::IndexMap;
use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage, Value};
use rustc_hash::FxHashMap;

use super::marks::{Marks, Role};
use super::scope::Scope;
use super::stacks::Stacks;
use super::values::{entries_of, text_of, value_of};
use crate::decode::message::real_of;
use crate::histogram::Buckets;
use crate::ledger::Ledger;
use crate::series::{Home, Series};

/// A message that holds itself has a path for each depth.
const MOST_PATHS: usize = 4096;

/// One counter or histogram of a plugin, for one value of each of its keys.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Metric {
    /// As the schema gives it.
    pub name: String,
    /// That of the value, or of the bounds.
    pub unit: String,
    /// Whether its readings are running totals.
    pub is_cumulative: bool,
    /// The keys by their fields' names, and the pid, the tid and the name of the slices if it has them.
    pub labels: Vec<(String, String)>,
}

/// What one record says.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Readings {
    pub counters: Vec<(Metric, f64)>,
    pub histograms: IndexMap<Metric, Buckets>,
    pub stacks: Option<hiprofiler_stack_format::Stacks>,
}

/// For the records of one stream.
#[derive(Debug)]
pub struct LiveReader {
    message: MessageDescriptor,
    /// By the message's name, and those of the singular fields that lead to it.
    marks: FxHashMap<(String, String), Rc<Marks>>,
    stacks: Stacks,
}

impl LiveReader {
    /// `None` when the schema cannot mark a field.
    pub fn new(message: MessageDescriptor) -> Option<Self> {
        message.parent_pool().get_extension_by_name("hiprofiler.v1.role")?;
        Some(Self { message, marks: FxHashMap::default(), stacks: Stacks::default() })
    }

    /// `None` for a record that does not decode. The boot time is for what has none of its own.
    pub fn read(&mut self, record: &[u8], time_ns: u64) -> Option<Readings> {
        let (message, mut readings) = (DynamicMessage::decode(self.message.clone(), record).ok()?, Readings::default());
        self.walk(&message, "", &Scope::at(time_ns.cast_signed()), &[], &mut readings);
        Some(Readings { stacks: self.stacks.take(), ..readings })
    }

    fn walk(
        &mut self,
        message: &DynamicMessage,
        path: &str,
        outer: &Scope,
        keys: &[(String, String)],
        to: &mut Readings,
    ) {
        let marks = self.marks_of(&message.descriptor(), path);
        let (scope, mut keys) = (outer.inside(&marks, message, &mut self.stacks.encoder), keys.to_vec());
        for (field, _) in marks.roles.iter().filter(|(_, role)| *role == Role::Key) {
            keys.extend(value_of(message, field).map(|value| (field.name().into(), text_of(field, &value).into())));
        }
        let metric = |series: &Series, slices: &str| {
            let id = |id: i64| if id > 0 { id.to_string() } else { String::new() };
            let owners = [("pid", id(scope.pid)), ("tid", id(scope.tid)), ("name", slices.to_owned())];
            let labels = keys.iter().cloned().chain(owners.map(|(name, value)| (name.into(), value)));
            let Series { name, unit, is_cumulative, .. } = series.clone();
            Metric { name, unit, is_cumulative, labels: labels.filter(|(_, value)| !value.is_empty()).collect() }
        };
        for (field, series) in marks.tracks.iter().filter(|(_, series)| series.home != Home::TrackSlice) {
            let mut metric = metric(series, "");
            // A track shows a total's growth, and a metric the total.
            metric.unit =
                metric.unit.strip_suffix("/s").filter(|_| series.is_cumulative).unwrap_or(&metric.unit).into();
            to.counters.extend(value_of(message, field).and_then(|value| real_of(&value)).map(|value| (metric, value)));
        }
        for (field, series) in &marks.histograms {
            scope.count(&message.get_field(field), to.histograms.entry(metric(series, &scope.name)).or_default());
        }
        self.stacks.follow(&marks, message, &scope);
        for (field, value) in message.fields() {
            if let Value::Message(inner) = value {
                self.walk(inner, &format!("{path}{}.", field.name()), &scope, &keys, to);
            }
            let entries = entries_of(&field, value);
            for inner in value.as_list().into_iter().flatten().filter_map(Value::as_message).chain(&entries) {
                self.walk(inner, "", &scope, &keys, to);
            }
        }
    }

    fn marks_of(&mut self, message: &MessageDescriptor, path: &str) -> Rc<Marks> {
        if self.marks.len() >= MOST_PATHS {
            self.marks.clear();
        }
        let read = || {
            let (mut marks, mut ledger) = (Marks::default(), Ledger::default());
            message.fields().for_each(|it| marks.read(&it, &format!("{path}{}", it.name()), "", &mut ledger));
            Rc::new(marks)
        };
        self.marks.entry((message.full_name().into(), path.into())).or_insert_with(read).clone()
    }
}
