//! Finds the symbols by which an unwinder knows its runtime.

use object::{Object, ObjectSymbol};

use super::Binary;
use crate::Symbol;

const MOST_SYMBOLS: usize = 4096;

impl Binary {
    /// The symbols with these names, of which each may end in `*`. None unless the first is exported, or is in a static
    /// program: every binary that is sampled is asked, and its full table may be long.
    pub fn runtime_symbols(&self, names: &[String]) -> Vec<Symbol> {
        let is_among = |names: &[String], symbol: &object::Symbol| {
            let is_called = |name: &String| match (name.strip_suffix('*'), symbol.name_bytes()) {
                (Some(start), Ok(actual)) => actual.starts_with(start.as_bytes()),
                (None, actual) => actual == Ok(name.as_bytes()),
                _ => false,
            };
            !symbol.is_undefined() && names.iter().any(is_called)
        };
        let Some((_, file)) = self.files().next() else { return Vec::new() };
        let mut exported =
            if file.dynamic_symbols().next().is_some() { file.dynamic_symbols() } else { file.symbols() };
        if !exported.any(|symbol| is_among(names.get(..1).unwrap_or_default(), &symbol)) {
            return Vec::new();
        }
        let found = file.dynamic_symbols().chain(file.symbols()).filter(|symbol| is_among(names, symbol));
        let symbol =
            |it: object::Symbol| Some(Symbol { name: it.name().ok()?.into(), address: it.address(), size: it.size() });
        found.filter_map(symbol).take(MOST_SYMBOLS).collect()
    }
}
