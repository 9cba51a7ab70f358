//! A JavaScript function's name, its script, and the line of a position in that.

use std::rc::Rc;

use hiprofiler_sdk::unwinder::{self, Cache};

use crate::heap::{Heap, Type, small};

/// The lines of a longer script are not counted beyond this.
const MOST_SOURCE_UNITS: u64 = 4 << 20;
/// With this many, a scope has its variables' names in a table of their own.
const MOST_LISTED_VARIABLES: u64 = 75;

#[derive(Default)]
pub struct Functions {
    functions: Cache<Function>,
    scripts: Cache<Script>,
}

pub struct Function {
    named: Rc<unwinder::Function>,
    script: Option<Rc<Script>>,
    start: u64,
}

struct Script {
    name: String,
    /// Where each line ends, as far as the source was read.
    line_ends: Vec<u32>,
}

pub type Frame = (Rc<unwinder::Function>, u32);

impl Functions {
    pub fn frame(&mut self, heap: Heap, shared: u64, position: Option<u64>) -> Option<Frame> {
        Some(self.get(heap, shared)?.at(position))
    }

    pub fn get(&mut self, heap: Heap, shared: u64) -> Option<Rc<Function>> {
        self.functions.get(heap.memory, shared, || {
            let (name, start) =
                name_and_start(heap, heap.field(heap.of_type(shared, Type::Shared)?, heap.layout.shared_name)?)?;
            let script = heap.field(shared, heap.layout.shared_script).and_then(|it| heap.of_type(it, Type::Script));
            let script = script.and_then(|it| self.scripts.get(heap.memory, it, || Script::read(heap, it)));
            let (name, file) =
                (name.unwrap_or("(anonymous)".into()), script.as_ref().map(|it| it.name.clone()).unwrap_or_default());
            Some((Function { named: unwinder::Function { name, file }.into(), script, start }, [(shared - 1, 8)]))
        })
    }
}

impl Function {
    /// With no position, it is at its first line.
    pub fn at(&self, position: Option<u64>) -> Frame {
        let position = position.unwrap_or(self.start);
        let line =
            |ends: &[u32]| Some(ends.partition_point(|&end| u64::from(end) < position)).filter(|&it| it < ends.len());
        (self.named.clone(), self.script.as_ref().and_then(|it| line(&it.line_ends)).map_or(0, |it| it as u32 + 1))
    }
}

impl Script {
    fn read(heap: Heap, script: u64) -> Option<(Self, [(u64, u64); 1])> {
        let name = heap.text(heap.field(script, heap.layout.script_name)?).unwrap_or_default();
        let source = heap.units(heap.field(script, heap.layout.script_source)?, MOST_SOURCE_UNITS).unwrap_or_default();
        let breaks = (0..).zip(&source).filter(|&(_, &unit)| unit == u16::from(b'\n')).map(|(at, _)| at);
        Some((Self { name, line_ends: breaks.chain([source.len() as u32]).collect() }, [(script - 1, 8)]))
    }
}

/// A function that has been compiled has both in its scope, after its variables: its own name, the one that was inferred
/// for it, and before V8 13 its start and its end.
fn name_and_start(heap: Heap, scope: u64) -> Option<(Option<String>, u64)> {
    if heap.type_of(scope) != Some(Type::Scope) {
        return Some((heap.text(scope).filter(|name| !name.is_empty()), u64::MAX));
    }
    let slot = |index: u64| heap.field(scope, 8 + 8 * index);
    let variables = small(slot(2)?)?;
    let first = heap.layout.scope_variables + variables + if variables < MOST_LISTED_VARIABLES { variables } else { 1 };
    let is_plain = |word: &u64| small(*word).is_some() || matches!(heap.type_of(*word), Some(Type::String(_)));
    let words = Vec::from_iter((first..first + 5).map_while(slot));
    let name = words
        .iter()
        .take(3)
        .take_while(|it| is_plain(it))
        .filter_map(|&word| heap.text(word))
        .find(|name| !name.is_empty());
    let span = |&[start, end]: &[u64; 2]| {
        small(start).filter(|&start| small(end).is_some_and(|end| start < end && end < 1 << 31))
    };
    let start =
        if heap.layout.scope_variables > 3 { slot(3).and_then(small) } else { words.array_windows().find_map(span) };
    Some((name, start.unwrap_or(u64::MAX)))
}
