//! JSON that is safe to print on a terminal.

use std::io::{self, Write};

use prost_reflect::{DynamicMessage, SerializeOptions};
use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

/// Writes `value` on one line. Characters that a terminal would act on become `\u` escapes, so the value is unchanged.
pub fn write(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, TerminalSafe))?)
}

struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        let mut written = 0;
        for (at, active) in fragment.match_indices(hiprofiler_text::is_active) {
            out.write_all(&fragment.as_bytes()[written..at])?;
            active.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            written = at + active.len();
        }
        out.write_all(&fragment.as_bytes()[written..])
    }
}

/// Serializes a message with its fields' own names, integers as numbers, enums by name and no default values.
#[derive(Debug, Clone, Copy)]
pub struct Decoded<'a>(pub &'a DynamicMessage);

impl Serialize for Decoded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let options = SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false);
        self.0.serialize_with_options(serializer, &options)
    }
}
