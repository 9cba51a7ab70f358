//! What the roles in a message, and in those around it, say.

use std::borrow::Cow;
use std::rc::Rc;

use hiprofiler_columns::Word;
use hiprofiler_stack_format::{Encoder, Frame};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, Value};

use super::marks::{Marks, Role};
use super::values::{each, text_of, value_of};
use crate::decode::message::{int_of, real_of};
use crate::histogram::Buckets;
use crate::series::Series;

/// How the words for each of the log's levels begin. Any other is `I`.
const LEVELS: [(&str, &str); 4] = [("F", "F CRIT EMERG ALERT PANIC"), ("E", "E"), ("W", "W"), ("D", "D T V")];
const SYSLOG_LEVELS: [&str; 8] = ["F", "F", "F", "E", "W", "I", "I", "D"];

#[derive(Debug, Clone, Default)]
pub struct Scope {
    pub ts: i64,
    /// Each with a space after it.
    keys: String,
    pub name: String,
    pub arguments: String,
    pub pid: Word,
    pub tid: Word,
    pub level: Option<&'static str>,
    pub tag: Rc<str>,
    pub bounds: Rc<[f64]>,
    /// Its id in the record's encoder.
    pub stack: u32,
    pub address: u64,
}

impl Scope {
    pub fn at(ts: i64) -> Self {
        Self { ts, ..Self::default() }
    }

    pub fn inside(&self, marks: &Marks, message: &DynamicMessage, stacks: &mut Encoder) -> Cow<'_, Self> {
        let mut scope = Cow::Borrowed(self);
        for (field, role) in &marks.roles {
            let Some(value) = value_of(message, field) else { continue };
            let (scope, number) = (scope.to_mut(), int_of(&value).filter(|&number| number > 0));
            match role {
                Role::Time => scope.ts = number.unwrap_or(scope.ts),
                Role::Pid => scope.pid = number.unwrap_or(scope.pid),
                Role::Tid => scope.tid = number.unwrap_or(scope.tid),
                Role::Name => scope.name = text_of(field, &value).into(),
                Role::Arguments => scope.arguments = text_of(field, &value).into(),
                Role::Key | Role::LogLevel | Role::LogTag if value.as_str() == Some("") => {}
                Role::Key => scope.keys = format!("{}{} ", scope.keys, text_of(field, &value)),
                Role::LogLevel => scope.level = Some(level_of(field, &value)),
                Role::LogTag => scope.tag = Rc::from(&*text_of(field, &value)),
                Role::Bound => scope.bounds = each(&value).iter().filter_map(real_of).collect(),
                Role::Address => scope.address = int_of(&value).unwrap_or(0).cast_unsigned(),
                Role::Stack if !each(&value).is_empty() => {
                    let frames = each(&value).iter().map(|frame| stacks.frame(frame_of(frame, marks))).collect();
                    scope.stack = stacks.stack(frames, "");
                }
                _ => {}
            }
        }
        scope
    }

    /// Adds one count for each of the bounds.
    pub fn count(&self, counts: &Value, buckets: &mut Buckets) {
        for (at, count) in each(counts).iter().enumerate() {
            buckets.add(self.bounds.get(at).copied().unwrap_or(f64::INFINITY), int_of(count).unwrap_or(0));
        }
    }

    /// The series, with the keys in front of its name.
    pub fn keyed(&self, series: &Series) -> Series {
        let keyed = Series::new(series.home, &series.source, &format!("{}{}", self.keys, series.name), &series.unit);
        Series { is_cumulative: series.is_cumulative, ..keyed }
    }
}

fn level_of(field: &FieldDescriptor, value: &Value) -> &'static str {
    if let Some(number) = int_of(value).filter(|_| !matches!(field.kind(), Kind::Enum(_))) {
        return SYSLOG_LEVELS[number.clamp(0, 7) as usize];
    }
    let text = text_of(field, value).to_ascii_uppercase();
    let word = text.rsplit('_').next().unwrap_or_default();
    LEVELS.iter().find(|(_, starts)| starts.split(' ').any(|start| word.starts_with(start))).map_or("I", |it| it.0)
}

fn frame_of(frame: &Value, marks: &Marks) -> Frame {
    let Value::Message(message) = frame else { return Frame::named(frame.as_str().unwrap_or_default()) };
    let part = |wanted: Role| {
        let (field, _) = marks.frame_roles.iter().find(|(field, role)| *role == wanted && message.has_field(field))?;
        Some(text_of(field, &message.get_field(field)).into_owned())
    };
    let named = Frame::named(part(Role::Function).unwrap_or_default());
    match part(Role::File) {
        Some(file) => named.at(file, part(Role::Line).and_then(|line| line.parse().ok()).unwrap_or(0)),
        None => named,
    }
}
