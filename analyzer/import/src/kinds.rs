//! The kinds of kernel event in a trace, and their fields. Each kind becomes a table.

use hiprofiler_columns::Type;
use hiprofiler_kernel_events as columns;
use rustc_hash::FxHashMap;

/// Kernels have about 2,500 kinds of event.
const MOST_KINDS: usize = 4096;
const MOST_FIELDS: usize = 64;

/// The column that holds what the kernel printed, for events from a text trace.
pub const PRINTED: &str = "printed";

#[derive(Debug)]
pub struct Kind {
    pub name: String,
    pub fields: Vec<(String, Type)>,
}

impl Kind {
    /// The position of a field, which is added if it is new and there is room.
    pub fn slot(&mut self, name: &str, kind: Type) -> Option<usize> {
        let known = self.fields.iter().position(|field| field.0 == name && field.1 == kind);
        known.or_else(|| {
            (self.fields.len() < MOST_FIELDS).then(|| {
                self.fields.push((name.into(), kind));
                self.fields.len() - 1
            })
        })
    }
}

#[derive(Debug, Default)]
pub struct Kinds {
    pub all: Vec<Kind>,
    by_name: FxHashMap<String, usize>,
}

impl Kinds {
    /// The number of a kind, which is added if it is new and there is room.
    pub fn number(&mut self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied().or_else(|| {
            (self.all.len() < MOST_KINDS).then(|| {
                self.by_name.insert(name.into(), self.all.len());
                self.all.push(Kind { name: name.into(), fields: Vec::new() });
                self.all.len() - 1
            })
        })
    }

    /// The number of a kind that a record describes, and the position of each of its fields.
    pub fn slots(&mut self, kind: &columns::Kind) -> Option<(usize, Vec<usize>)> {
        use columns::Type::{Bytes, SignedList, Text, ThreadName, UnsignedList};

        let number = self.number(kind.name.split_once('/').map_or(&kind.name, |(_group, name)| name))?;
        let slot = |field: &columns::Field| {
            let is_text = matches!(field.r#type(), Text | Bytes | SignedList | UnsignedList | ThreadName);
            self.all[number].slot(&field.name, if is_text { Type::Text } else { Type::Int })
        };
        Some((number, kind.fields.iter().map(slot).collect::<Option<_>>()?))
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }
}
