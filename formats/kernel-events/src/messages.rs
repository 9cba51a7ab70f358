//! The schema's messages. Columns are kept as the bytes of their packed numbers, which is the same on the wire.

#![allow(missing_docs, reason = "described in the schema")]

use prost::{Enumeration, Message};

#[derive(Clone, PartialEq, Message)]
pub struct KernelEvents {
    #[prost(string, tag = "1")]
    pub trace_clock: String,
    #[prost(string, tag = "2")]
    pub kernel_release: String,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub texts: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "4")]
    pub threads: Vec<Thread>,
    #[prost(message, repeated, tag = "5")]
    pub kinds: Vec<Kind>,
    #[prost(message, repeated, tag = "6")]
    pub heads: Vec<Head>,
    #[prost(uint32, repeated, tag = "7")]
    pub overflowed_cpus: Vec<u32>,
    #[prost(bytes = "vec", tag = "8")]
    pub head: Vec<u8>,
    #[prost(bytes = "vec", tag = "9")]
    pub time_step_ns: Vec<u8>,
    #[prost(bytes = "vec", tag = "10")]
    pub thread: Vec<u8>,
    #[prost(fixed64, tag = "14")]
    pub from_ns: u64,
    #[prost(fixed64, tag = "15")]
    pub to_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Thread {
    #[prost(sint32, tag = "1")]
    pub tid: i32,
    #[prost(sint32, tag = "2")]
    pub detail: i32,
    #[prost(uint32, tag = "3")]
    pub name: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Head {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(uint32, tag = "2")]
    pub cpu: u32,
    #[prost(uint32, tag = "3")]
    pub flags: u32,
    #[prost(uint32, tag = "4")]
    pub preempt_count: u32,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Kind {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub id: u32,
    #[prost(uint32, tag = "3")]
    pub upstream_number: u32,
    #[prost(message, repeated, tag = "4")]
    pub fields: Vec<Field>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Field {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub upstream_number: u32,
    #[prost(enumeration = "Type", tag = "3")]
    pub r#type: i32,
    #[prost(bytes = "vec", tag = "4")]
    pub values: Vec<u8>,
    #[prost(uint32, tag = "5")]
    pub of_field: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Enumeration)]
#[repr(i32)]
pub enum Type {
    Absent = 0,
    Signed = 1,
    Unsigned = 2,
    Text = 3,
    Bytes = 4,
    SignedList = 5,
    UnsignedList = 6,
    Thread = 7,
    Arriving = 8,
    Leaving = 9,
    ThreadName = 10,
    Priority = 11,
}

impl Type {
    /// Whether a field of this type has a column.
    pub fn is_stored(self) -> bool {
        !matches!(self, Self::Absent | Self::ThreadName | Self::Priority)
    }

    /// Whether its column has the numbers of threads.
    pub fn is_thread(self) -> bool {
        matches!(self, Self::Thread | Self::Arriving | Self::Leaving)
    }
}

impl Field {
    pub fn new(name: impl Into<String>, upstream_number: u32, kind: Type) -> Self {
        Self { name: name.into(), upstream_number, r#type: kind.into(), ..Self::default() }
    }
}

impl Kind {
    /// Makes each thread's id, name and priority into one field with a column, and two without.
    pub fn with_threads_joined(mut self) -> Self {
        for (prefix, kind) in [("", Type::Thread), ("prev_", Type::Leaving), ("next_", Type::Arriving)] {
            let find = |name: &str, kind: Type| {
                self.fields.iter().position(|it| it.name.strip_prefix(prefix) == Some(name) && it.r#type() == kind)
            };
            let found = (find("pid", Type::Signed), find("comm", Type::Text), find("prio", Type::Signed));
            if let (true, (Some(tid), Some(name), Some(priority))) = (self.name.starts_with("sched_"), found) {
                for (field, kind) in [(tid, kind), (name, Type::ThreadName), (priority, Type::Priority)] {
                    self.fields[field].set_type(kind);
                    self.fields[field].of_field = if field == tid { 0 } else { tid as u32 };
                }
            }
        }
        self
    }

    /// The fields that have a column, each with its place among all.
    pub fn stored_fields(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.fields.iter().enumerate().filter(|(_, field)| field.r#type().is_stored())
    }

    /// For each field, which of a row's values it is, or comes from. `None` for one that has no value.
    pub fn sources(&self) -> Vec<Option<usize>> {
        let stored = Vec::from_iter(self.stored_fields().map(|(place, _)| place));
        let source = |(place, field): (usize, &Field)| {
            let is_part = matches!(field.r#type(), Type::ThreadName | Type::Priority);
            let place = if is_part { field.of_field as usize } else { place };
            stored.binary_search(&place).ok().filter(|_| !is_part || self.fields[place].r#type().is_thread())
        };
        self.fields.iter().enumerate().map(source).collect()
    }
}
