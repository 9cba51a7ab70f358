//! Fields, blocks and lists.

use std::char::REPLACEMENT_CHARACTER;

use hiprofiler_encoding::NO_BREAK_SPACE;

use super::cursor::{Cursor, is_word, starts_word};
use super::{Field, Form, Value, hints, literal};
use crate::diagnostic::{Fault, Span, quoted};

/// The limit of protobuf's own decoders, so that a plugin can decode whatever we accept.
const MAX_DEPTH: usize = 100;

/// Parses a whole text into its fields and the warnings about them.
///
/// `is_exact` is false when U+FFFD in the text may stand for bytes that could not be decoded.
pub(crate) fn parse(text: &str, is_exact: bool) -> Result<(Vec<Field>, Vec<Fault>), Fault> {
    let mut parser = Parser::new(text, is_exact, false);
    let mut fields = parser.document()?;
    if parser.cursor.skipped_no_break_space && !parser.warnings.is_empty() {
        // Whatever replaced the spaces between the tokens also replaced those in the strings.
        parser = Parser::new(text, is_exact, true);
        fields = parser.document()?;
    }
    Ok((fields, parser.warnings))
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    is_exact: bool,
    restore_spaces: bool,
    warnings: Vec<Fault>,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, is_exact: bool, restore_spaces: bool) -> Self {
        Self { cursor: Cursor::new(text), is_exact, restore_spaces, warnings: Vec::new() }
    }

    fn document(&mut self) -> Result<Vec<Field>, Fault> {
        let mut fields = Vec::new();
        while let Some(next) = self.cursor.next_token() {
            if next == '}' {
                return Err(Fault::new(
                    &self.cursor.token_span(),
                    "this `}` closes no block; remove it or add its `{`",
                ));
            }
            fields.push(self.field(0).map_err(|fault| hints::foreign_text(self.cursor.text, fault))?);
        }
        Ok(fields)
    }

    fn field(&mut self, depth: usize) -> Result<Field, Fault> {
        let (name, name_span) = self.name()?;
        let has_colon = self.cursor.eat(':');
        let is_list = self.cursor.eat('[');
        let mut values = Vec::new();
        let mut is_complete = is_list && self.cursor.eat(']');
        while !is_complete {
            if !has_colon && !matches!(self.cursor.next_token(), Some('{' | '<')) {
                return Err(hints::missing_colon(&self.cursor, &name, &name_span));
            }
            values.push(self.value(&name, &name_span, depth)?);
            is_complete = !is_list || self.cursor.eat(']');
            if !is_complete && !self.cursor.eat(',') {
                return Err(hints::unexpected(&self.cursor, &format!("`,` or `]` in the list of {}", quoted(&name))));
            }
        }
        if !self.cursor.eat(',') {
            self.cursor.eat(';');
        }
        Ok(Field { name, name_span, values, is_list })
    }

    fn name(&mut self) -> Result<(String, Span), Fault> {
        let start = self.cursor.at;
        let name = match self.cursor.peek() {
            Some(first) if starts_word(first) => self.cursor.take_while(is_word).to_owned(),
            Some('[') => self.type_name()?,
            _ => return Err(hints::unexpected(&self.cursor, "a field name")),
        };
        Ok((name, start..self.cursor.at))
    }

    /// `[package.extension]` or `[domain/package.Message]`.
    fn type_name(&mut self) -> Result<String, Fault> {
        let in_url = |character| is_word(character) || "./-~!$&()*+,;=%".contains(character);
        self.cursor.advance();
        let mut name = String::new();
        while self.cursor.next_token().is_some_and(in_url) {
            name.push_str(self.cursor.take_while(in_url));
        }
        if name.is_empty() || !self.cursor.eat(']') {
            return Err(hints::unexpected(&self.cursor, "the name of an extension or a type, and `]`"));
        }
        Ok(format!("[{name}]"))
    }

    fn value(&mut self, name: &str, name_span: &Span, depth: usize) -> Result<Value, Fault> {
        let first = self.cursor.next_token();
        let start = self.cursor.at;
        let form = match first {
            Some('{') => self.block(name, '}', depth)?,
            Some('<') => self.block(name, '>', depth)?,
            Some('"' | '\'') => return self.strings(),
            _ => self.scalar(name, name_span)?,
        };
        Ok(Value { form, span: start..self.cursor.at })
    }

    fn block(&mut self, name: &str, closer: char, depth: usize) -> Result<Form, Fault> {
        let opener = self.cursor.token_span();
        if depth == MAX_DEPTH {
            return Err(Fault::new(&opener, format!("blocks are nested more than {MAX_DEPTH} deep")));
        }
        self.cursor.advance();
        let mut fields = Vec::new();
        while !self.cursor.eat(closer) {
            match self.cursor.peek() {
                None => {
                    let message = format!("the block of {} is never closed; a `{closer}` is missing", quoted(name));
                    return Err(Fault::new(&opener, message));
                }
                Some('}' | '>' | ']') => {
                    return Err(hints::unexpected(&self.cursor, &format!("`{closer}` to close {}", quoted(name))));
                }
                Some(_) => fields.push(self.field(depth + 1)?),
            }
        }
        Ok(Form::Block(fields))
    }

    fn scalar(&mut self, name: &str, name_span: &Span) -> Result<Form, Fault> {
        let negative = self.cursor.eat('-');
        match self.cursor.next_token() {
            Some('0'..='9' | '.') => literal::number(&mut self.cursor, negative),
            Some(first) if starts_word(first) => {
                let start = self.cursor.at;
                let word = self.cursor.take_while(is_word).to_owned();
                match hints::not_a_value(&self.cursor, start, name, name_span) {
                    Some(fault) => Err(fault),
                    None => Ok(Form::Word { negative, word }),
                }
            }
            _ => Err(hints::unexpected(&self.cursor, &format!("a value for {}", quoted(name)))),
        }
    }

    fn strings(&mut self) -> Result<Value, Fault> {
        let mut bytes = Vec::new();
        let mut span = self.cursor.at..self.cursor.at;
        while matches!(self.cursor.next_token(), Some('"' | '\'')) {
            let start = self.cursor.at;
            literal::string(&mut self.cursor, self.restore_spaces, &mut bytes)?;
            span.end = self.cursor.at;
            self.check_characters(&(start..span.end))?;
        }
        Ok(Value { form: Form::String(bytes), span })
    }

    fn check_characters(&mut self, string: &Span) -> Result<(), Fault> {
        let written = &self.cursor.text[string.clone()];
        if !self.is_exact && written.contains(REPLACEMENT_CHARACTER) {
            return Err(Fault::new(string, "this string is in an unknown encoding; save the file as UTF-8"));
        }
        if !self.restore_spaces && written.contains(NO_BREAK_SPACE) {
            let message = r"this string holds a non-breaking space; retype it as a space, or as \u00a0 if you mean it";
            self.warnings.push(Fault::new(string, message));
        }
        Ok(())
    }
}
