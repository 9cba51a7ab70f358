//! Reads the options of `hiprofiler/v1/tracks.proto`.

use hiprofiler_stack_format::{Measure, Unit};
use prost_reflect::{FieldDescriptor, Kind, Value};

use crate::decode::message::{ByName, int_of};
use crate::ledger::Ledger;
use crate::series::{Home, Series};

/// `hiprofiler.v1.Role`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Time,
    Key,
    Name,
    Pid,
    Tid,
    ThreadName,
    ProcessName,
    LogText,
    LogLevel,
    LogTag,
    Bound,
    Stack,
    Function,
    File,
    Line,
    Address,
    AllocatedBytes,
    ReleasedAddress,
    Arguments,
}

/// What a field must be.
#[derive(Clone, Copy)]
enum Shape {
    Single,
    Number,
    Integer,
    Numbers,
    Integers,
    Frames,
}

/// By their numbers, from 1.
const ROLES: [(Role, Shape); 19] = [
    (Role::Time, Shape::Integer),
    (Role::Key, Shape::Single),
    (Role::Name, Shape::Single),
    (Role::Pid, Shape::Integer),
    (Role::Tid, Shape::Integer),
    (Role::ThreadName, Shape::Single),
    (Role::ProcessName, Shape::Single),
    (Role::LogText, Shape::Single),
    (Role::LogLevel, Shape::Single),
    (Role::LogTag, Shape::Single),
    (Role::Bound, Shape::Numbers),
    (Role::Stack, Shape::Frames),
    (Role::Function, Shape::Single),
    (Role::File, Shape::Single),
    (Role::Line, Shape::Integer),
    (Role::Address, Shape::Integer),
    (Role::AllocatedBytes, Shape::Integer),
    (Role::ReleasedAddress, Shape::Integer),
    (Role::Arguments, Shape::Single),
];

/// The marked fields of one message. The names of the series lack the keys.
#[derive(Debug, Default)]
pub struct Marks {
    pub roles: Vec<(FieldDescriptor, Role)>,
    /// Those of the messages in its stack.
    pub frame_roles: Vec<(FieldDescriptor, Role)>,
    /// Counters and slices.
    pub tracks: Vec<(FieldDescriptor, Series)>,
    pub histograms: Vec<(FieldDescriptor, Series)>,
    pub weights: Vec<(FieldDescriptor, Measure)>,
}

impl Marks {
    /// `name` is the field's, after those of the singular fields that lead to it.
    pub fn read(&mut self, field: &FieldDescriptor, name: &str, plugin: &str, ledger: &mut Ledger) {
        let mut fits = |what: &str, shape: Shape| {
            let (fits, wanted) = shape.check(field);
            if !fits {
                let field = hiprofiler_text::for_terminal(field.full_name());
                ledger.warn(format!("{field} is marked as {what}, but is not {wanted}"));
            }
            fits
        };
        if let Some((role, shape)) = role_of(field)
            && fits("having a role", shape)
        {
            self.roles.push((field.clone(), role));
            if let (Role::Stack, Kind::Message(frame)) = (role, field.kind()) {
                self.frame_roles.extend(frame.fields().filter_map(|field| role_of(&field).map(|it| (field, it.0))));
            }
        }
        for (extension, value) in field.options().extensions() {
            let Value::Message(option) = value else { continue };
            let (unit, is_cumulative) = (option.text("unit"), option.int("cumulative") != 0);
            let name = Some(option.text("name")).filter(|name| !name.is_empty()).unwrap_or(name);
            let series =
                |home, unit: &str| (field.clone(), Series { is_cumulative, ..Series::new(home, plugin, name, unit) });
            match extension.full_name() {
                "hiprofiler.v1.counter" if fits("a track", Shape::Number) => {
                    self.tracks
                        .push(series(Home::TrackMeasure, &format!("{unit}{}", if is_cumulative { "/s" } else { "" })));
                }
                "hiprofiler.v1.slice" if fits("a track", Shape::Number) => {
                    self.tracks.push(series(Home::TrackSlice, unit))
                }
                "hiprofiler.v1.histogram" if fits("a histogram", Shape::Integers) => {
                    self.histograms.push(series(Home::TrackMeasure, unit));
                }
                "hiprofiler.v1.weight" if fits("a weight", Shape::Integer) => {
                    let unit = match unit {
                        "ns" => Unit::Nanoseconds,
                        "bytes" => Unit::Bytes,
                        _ => Unit::Count,
                    };
                    self.weights.push((field.clone(), Measure::new(name, unit)));
                }
                _ => {}
            }
        }
    }
}

fn role_of(field: &FieldDescriptor) -> Option<(Role, Shape)> {
    let options = field.options();
    let (_, number) = options.extensions().find(|(option, _)| option.full_name() == "hiprofiler.v1.role")?;
    ROLES.get(usize::try_from(int_of(number)?).ok()?.checked_sub(1)?).copied()
}

impl Shape {
    /// Whether the field has it, and its name.
    fn check(self, field: &FieldDescriptor) -> (bool, &'static str) {
        let (kind, is_list) = (field.kind(), field.is_list());
        let is_number = !matches!(kind, Kind::String | Kind::Bytes | Kind::Message(_));
        let is_integer = is_number && !matches!(kind, Kind::Float | Kind::Double);
        match self {
            Self::Single => (!is_list && !matches!(kind, Kind::Message(_)), "a single value"),
            Self::Number => (is_number && !is_list, "a number"),
            Self::Integer => (is_integer && !is_list, "an integer"),
            Self::Numbers => (is_number, "a number or a list of them"),
            Self::Integers => (is_integer, "an integer or a list of them"),
            Self::Frames => {
                (is_list && matches!(kind, Kind::String | Kind::Message(_)), "a list of strings or messages")
            }
        }
    }
}
