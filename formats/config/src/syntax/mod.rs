//! The syntax of the protobuf text format, with no knowledge of schemas.
//!
//! The grammar is that of <https://protobuf.dev/reference/protobuf/textformat-spec/>.

mod cursor;
mod hints;
mod literal;
mod parser;

pub(crate) use parser::parse;

use crate::diagnostic::Span;

/// `name: value`, `name { ... }` or `name: [value, ...]`.
#[derive(Debug, Clone)]
pub(crate) struct Field {
    /// The name of an extension, or the type of an `Any`, keeps its square brackets.
    pub name: String,
    pub name_span: Span,
    pub values: Vec<Value>,
    /// Whether the values stood in square brackets.
    pub is_list: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Value {
    pub form: Form,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub(crate) enum Form {
    Block(Vec<Field>),
    /// Adjacent strings joined, with their escapes resolved.
    String(Vec<u8>),
    Word {
        negative: bool,
        word: String,
    },
    Integer {
        negative: bool,
        digits: String,
        radix: u32,
    },
    Float {
        negative: bool,
        digits: String,
    },
}
