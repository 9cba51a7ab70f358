//! Errors and warnings that point into a config.

use std::fmt;
use std::ops::Range;

use hiprofiler_text::{for_terminal, truncated};
use unicode_width::UnicodeWidthStr;

/// How many characters of a long line are shown before the fault, and from it on.
const CONTEXT_CHARS: usize = 60;

/// Byte offsets into the decoded text.
pub(crate) type Span = Range<usize>;

/// A [`Diagnostic`] whose line and column have not been counted yet.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub span: Span,
    pub message: String,
}

impl Fault {
    pub fn new(span: &Span, message: impl Into<String>) -> Self {
        Self { span: span.clone(), message: message.into() }
    }

    pub fn locate(self, text: &str) -> Diagnostic {
        let (before, after) = text.split_at(self.span.start);
        let before_on_line = before.rsplit('\n').next().unwrap_or_default();
        let after_on_line = after.split('\n').next().unwrap_or_default().trim_end();
        let column = before_on_line.chars().count();

        let skipped = column.saturating_sub(CONTEXT_CHARS);
        let lead = if skipped > 0 { "..." } else { "" };
        let lead = shown(&lead.chars().chain(before_on_line.chars().skip(skipped)).collect::<String>());
        let rest: String = after_on_line.chars().take(CONTEXT_CHARS).collect();
        let cut = if rest.len() < after_on_line.len() { "..." } else { "" };
        let carets = "^".repeat(shown(truncated(&rest, self.span.len())).width().max(1));

        Diagnostic {
            line: before.matches('\n').count() + 1,
            column: column + 1,
            message: for_terminal(&self.message).into_owned(),
            excerpt: format!("    {lead}{}{cut}\n    {}{carets}", shown(&rest), " ".repeat(lead.width())),
        }
    }
}

fn shown(text: &str) -> String {
    for_terminal(&text.replace('\t', " ")).into_owned()
}

/// Text from the config, as a message cites it.
pub(crate) fn quoted(text: &str) -> String {
    let start = truncated(text.lines().next().unwrap_or_default(), CONTEXT_CHARS);
    format!("`{start}{}`", if start.len() < text.len() { "..." } else { "" })
}

/// An error or a warning about one place in a config.
///
/// It displays as `line L, column C: message`, then the text at fault with carets under it, all safe for a terminal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// What is wrong, and what to write instead.
    pub message: String,
    excerpt: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: {}\n{}", self.line, self.column, self.message, self.excerpt)
    }
}

impl std::error::Error for Diagnostic {}
