//! Text from a trace or a binary, made safe to show.

use std::borrow::Cow;

use hiprofiler_text::for_terminal;
use serde::{Serialize, Serializer};
use ts_rs::TS;

/// Text from outside. The page gets it with its control characters spelled out, since some of them reorder a line.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, TS)]
pub struct Text<'a>(pub Cow<'a, str>);

impl<'a, T: Into<Cow<'a, str>>> From<T> for Text<'a> {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&for_terminal(&self.0))
    }
}

/// `a, b, c and 4 more`.
pub fn some_of(names: &[&str]) -> String {
    const SHOWN: usize = 3;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| for_terminal(name)).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
