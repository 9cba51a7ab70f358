//! Puts the stacks and blocks that a plugin's own messages hold into the stack model.

use hiprofiler_columns::Word;
use hiprofiler_stack_format::{Encoder, Event, EventKind, Thread};
use prost::Message;
use prost_reflect::DynamicMessage;
use rustc_hash::FxHashMap;

use super::marks::{Marks, Role};
use super::scope::Scope;
use crate::decode::Output;
use crate::decode::message::int_of;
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
    /// Adds a message's samples and blocks. Returns false if it had to leave out an allocation that has no address.
    pub fn follow(&mut self, marks: &Marks, message: &DynamicMessage, scope: &Scope) -> bool {
        let number = |field| int_of(&message.get_field(field)).unwrap_or(0);
        for (field, measure) in marks.weights.iter().filter(|(field, _)| number(field) > 0) {
            let (measure, amount) = (self.encoder.measure(measure.clone()), number(field).cast_unsigned());
            self.add(Event { measure, amount, ..Event::default() }, scope);
        }
        let with = |wanted| marks.roles.iter().filter(move |(_, role)| *role == wanted).map(|(field, _)| number(field));
        for address in with(Role::ReleasedAddress).filter(|&address| address != 0) {
            self.add(Event { kind: EventKind::Release, address: address.cast_unsigned(), ..Event::default() }, scope);
        }
        let amount = with(Role::AllocatedBytes).next_back().unwrap_or(0).max(0).cast_unsigned();
        if amount > 0 && scope.address != 0 {
            self.add(Event { kind: EventKind::Allocate, address: scope.address, amount, ..Event::default() }, scope);
        }
        amount == 0 || scope.address != 0
    }

    fn add(&mut self, event: Event<'static>, scope: &Scope) {
        let event = Event { time_ns: scope.ts.max(0).cast_unsigned(), stack: scope.stack, ..event };
        self.events.push((event, scope.pid, if scope.tid > 0 { scope.tid } else { scope.pid }));
    }

    pub fn end_record(&mut self, record: &str, out: &mut Output) {
        if let Some(stacks) = self.take() {
            self.streams.record(record, &stacks.encode_to_vec(), out);
        }
    }

    /// What the record has held.
    pub fn take(&mut self) -> Option<hiprofiler_stack_format::Stacks> {
        let mut encoder = std::mem::take(&mut self.encoder);
        for (event, pid, tid) in self.events.drain(..) {
            let process_name = self.process_names.get(&pid).cloned().unwrap_or_default();
            let name = self.thread_names.get(&tid).or((pid == tid).then_some(&process_name)).cloned();
            let thread = encoder
                .thread(Thread { process_name, ..Thread::new(pid as u32, tid as u32, name.unwrap_or_default()) });
            encoder.push(&Event { thread, ..event });
        }
        encoder.take()
    }
}
