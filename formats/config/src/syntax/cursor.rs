//! A position in the text, and the white space and comments between tokens.

use hiprofiler_encoding::NO_BREAK_SPACE;

use crate::diagnostic::Span;

pub(super) struct Cursor<'a> {
    pub text: &'a str,
    pub at: usize,
    /// Whether a non-breaking space stood between tokens, which only a web page or a word processor brings about.
    pub skipped_no_break_space: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, skipped_no_break_space: false }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn advance(&mut self) -> Option<char> {
        let next = self.peek()?;
        self.at += next.len_utf8();
        Some(next)
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|character| !wanted(character)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    /// Moves to the next token, and returns its first character.
    pub fn next_token(&mut self) -> Option<char> {
        loop {
            self.skipped_no_break_space |= self.take_while(is_blank).contains(NO_BREAK_SPACE);
            if self.peek() != Some('#') {
                return self.peek();
            }
            self.take_while(|character| character != '\n');
        }
    }

    /// Takes the next token if it is `symbol`.
    pub fn eat(&mut self, symbol: char) -> bool {
        self.next_token() == Some(symbol) && self.advance().is_some()
    }

    /// The word or the one character that comes next.
    pub fn token_span(&self) -> Span {
        let word = self.rest().find(|character| !is_word(character)).unwrap_or(self.rest().len());
        self.at..self.at + word.max(self.peek().map_or(0, char::len_utf8))
    }
}

/// White space, and the invisible characters that copying from a page or joining two files leaves behind.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}

pub(super) fn starts_word(character: char) -> bool {
    character.is_ascii_alphabetic() || character == '_'
}

pub(super) fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}
