//! Puts the stacks and blocks that a plugin's own messages hold into the stack model.

use hiprofiler_columns::Word;
use hiprofiler_stack_format::{Encoder, Event, EventKind, Measure, Thread};
use prost::Message;
use rustc_hash::FxHashMap;

use super::scope::Scope;
use crate::decode::Output;
use crate::decode::stacks::Streams;

#[derive(Debug, Default)]
pub struct Stacks {
    /// A new one for each record.
    pub encoder: Encoder,
    pub thread_names: FxHashMap<Word, String>,
    pub process_names: FxHashMap<Word, String>,
    /// With their pids and tids. They wait for the names that the rest of the record may give.
    events: Vec<(Event<'static>, Word, Word)>,
    streams: Streams,
}

impl Stacks {
    pub fn sample(&mut self, measure: &Measure, amount: u64, scope: &Scope) {
        let measure = self.encoder.measure(measure.clone());
        self.add(Event { measure, amount, ..Event::default() }, scope);
    }

    pub fn block(&mut self, kind: EventKind, address: u64, amount: u64, scope: &Scope) {
        self.add(Event { kind, address, amount, ..Event::default() }, scope);
    }

    fn add(&mut self, event: Event<'static>, scope: &Scope) {
        let event = Event { time_ns: scope.ts.max(0).cast_unsigned(), stack: scope.stack, ..event };
        self.events.push((event, scope.pid, if scope.tid > 0 { scope.tid } else { scope.pid }));
    }

    pub fn end_record(&mut self, record: &str, out: &mut Output) {
        let mut encoder = std::mem::take(&mut self.encoder);
        for (event, pid, tid) in self.events.drain(..) {
            let process_name = self.process_names.get(&pid).cloned().unwrap_or_default();
            let name = self.thread_names.get(&tid).or((pid == tid).then_some(&process_name)).cloned();
            let thread = encoder
                .thread(Thread { process_name, ..Thread::new(pid as u32, tid as u32, name.unwrap_or_default()) });
            encoder.push(&Event { thread, ..event });
        }
        if let Some(stacks) = encoder.take() {
            self.streams.record(record, &stacks.encode_to_vec(), out);
        }
    }
}
