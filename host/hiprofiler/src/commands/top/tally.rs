//! Sums a stream of stacks by function, one period at a time.

use std::collections::HashMap;
use std::rc::Rc;

use hiprofiler_analysis::profile::file_name;
use hiprofiler_stack_format::{EventKind, Stacks};

/// How many of a function's callers make a path.
const CALLERS: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function {
    pub name: Rc<str>,
    pub library: Rc<str>,
    pub program: Rc<str>,
}

/// Samples by their innermost function, and by its callers.
pub type Sums = HashMap<Function, HashMap<Vec<Rc<str>>, u64>>;

/// The definitions are by id.
#[derive(Default)]
pub struct Tally {
    pub sums: Sums,
    libraries: HashMap<u32, Rc<str>>,
    /// The function and the library.
    frames: HashMap<u32, (Rc<str>, Rc<str>)>,
    stacks: HashMap<u32, Vec<u32>>,
    programs: HashMap<u32, Rc<str>>,
}

impl Tally {
    pub fn add(&mut self, record: Stacks) {
        self.libraries.extend(record.binaries.iter().map(|it| (it.id, file_name(&it.path).into())));
        for frame in record.frames.into_iter().chain(record.named_frames) {
            let library = self.libraries.get(&frame.binary).cloned().unwrap_or_default();
            let name =
                if frame.function.is_empty() { format!("{library}+{:#x}", frame.offset) } else { frame.function };
            self.frames.insert(frame.id, (name.into(), library));
        }
        self.stacks.extend(record.stacks.into_iter().map(|it| (it.id, it.frames)));
        let program = |it: hiprofiler_stack_format::Thread| {
            (it.id, if it.process_name.is_empty() { it.name } else { it.process_name }.into())
        };
        self.programs.extend(record.threads.into_iter().map(program));
        for event in record.events.iter().flat_map(|it| it.rows()).flatten().filter(|it| it.kind == EventKind::Sample) {
            let mut frames = self.stacks.get(&event.stack).into_iter().flatten().filter_map(|id| self.frames.get(id));
            let (name, library) = frames.next().cloned().unwrap_or_else(|| ("[unknown]".into(), Rc::default()));
            let program = self.programs.get(&event.thread).cloned().unwrap_or_default();
            let callers = frames.take(CALLERS).map(|it| it.0.clone()).collect();
            *self.sums.entry(Function { name, library, program }).or_default().entry(callers).or_default() += 1;
        }
    }
}
