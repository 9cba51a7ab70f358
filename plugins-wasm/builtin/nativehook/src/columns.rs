//! Writes events in the stack model. The probe has interned the stacks already, so their ids are kept, and each column
//! is encoded as it grows. That is several times as fast as the SDK's writer.

use hiprofiler_sdk::stacks::{Stack, Stacks, Thread};
use hiprofiler_sdk::wire::{Buffer, FIELD_ROOM, Key, zigzag};
use hiprofiler_upstream::heap::{Event, Frames, ThreadNames};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

const RECORD_EVENTS: usize = 1 << 15;
const RECORD_DEFINITIONS: usize = 1 << 13;
const AUTHORS: usize = 32;
const MOST_THREADS: usize = 1 << 14;
const EVENTS: Key = Key::nested(7);
/// The numbers of `kind`, `time_step_ns`, `thread`, `stack`, `amount` and `address_step`.
const COLUMNS: [u16; 6] = [1, 2, 3, 4, 6, 8];

#[derive(Default)]
pub struct Columns {
    definitions: Stacks,
    columns: [Buffer; 6],
    /// Of the record's last row.
    time_ns: u64,
    address: u64,
    pub names: ThreadNames,
    /// By pid and tid.
    threads: FxHashMap<(u32, u32), u32>,
    last_thread: u32,
    /// The same for recent threads, by the low bits of their tids.
    authors: [(u32, u32, u32); AUTHORS],
    /// What this segment has defined.
    stacks: Vec<bool>,
    frames: FxHashSet<u32>,
    binaries: FxHashSet<u32>,
    record: Buffer,
}

impl Columns {
    pub fn name_thread(&mut self, pid: u32, tid: u32, name: String) {
        self.names.insert(pid, tid, name);
        self.authors[tid as usize % AUTHORS] = Default::default();
    }

    #[inline(always)]
    pub fn event(&mut self, &Event { kind, pid, tid, stack, time_ns, address, size }: &Event, frames: &dyn Frames) {
        let author = self.authors[tid as usize % AUTHORS];
        let thread = if (author.0, author.1) == (pid, tid) { author.2 } else { self.introduce(pid, tid) };
        if stack != 0 && self.stacks.get(stack as usize) != Some(&true) {
            self.define_stack(stack, frames);
        }
        let [kinds, times, threads, stacks, sizes, addresses] = &mut self.columns;
        kinds.varint(kind as u64);
        times.varint(zigzag(time_ns.wrapping_sub(std::mem::replace(&mut self.time_ns, time_ns))));
        threads.varint(thread.into());
        stacks.varint(stack.into());
        sizes.varint(size);
        addresses.varint(zigzag(address.wrapping_sub(std::mem::replace(&mut self.address, address))));
    }

    #[cold]
    fn introduce(&mut self, pid: u32, tid: u32) -> u32 {
        let name = self.names.take_unwritten(pid, tid);
        let id = self.threads.get(&(pid, tid)).copied().filter(|_| name.is_none()).unwrap_or_else(|| {
            self.last_thread += 1;
            self.definitions
                .threads
                .push(Thread { id: self.last_thread, ..Thread::new(pid, tid, name.unwrap_or_default()) });
            self.threads.insert((pid, tid), self.last_thread);
            self.last_thread
        });
        self.authors[tid as usize % AUTHORS] = (pid, tid, id);
        id
    }

    #[cold]
    fn define_stack(&mut self, id: u32, frames: &dyn Frames) {
        self.stacks.resize(self.stacks.len().max(id as usize + 1), false);
        self.stacks[id as usize] = true;
        for named in
            frames.stack(id).iter().filter(|&&frame| self.frames.insert(frame)).map(|&frame| frames.frame(frame))
        {
            self.definitions.binaries.extend(self.binaries.insert(named.binary.id).then(|| (*named.binary).clone()));
            self.definitions.frames.push(named.frame.clone());
        }
        self.definitions.stacks.push(Stack { id, frames: frames.stack(id).into(), cut_because: String::new() });
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.columns[0].as_slice().len() >= RECORD_EVENTS
            || self.definitions.stacks.len() + self.definitions.frames.len() >= RECORD_DEFINITIONS
    }

    /// Gives `write` the record, unless it is empty.
    #[inline(never)]
    pub fn flush(&mut self, write: &mut dyn FnMut(&[u8])) {
        if self.columns[0].as_slice().is_empty() {
            return;
        }
        self.record.clear();
        self.record.extend(&std::mem::take(&mut self.definitions).encode_to_vec());
        self.record.append(self.columns.iter().map(|column| column.as_slice().len() + 2 * FIELD_ROOM).sum(), |to| {
            let events = to.open(EVENTS);
            COLUMNS
                .iter()
                .zip(&self.columns)
                .for_each(|(&number, column)| to.bytes(Key::nested(number), column.as_slice()));
            to.close(events);
        });
        write(self.record.as_slice());
        self.columns.iter_mut().for_each(Buffer::clear);
        (self.time_ns, self.address) = (0, 0);
        if self.last_thread as usize > MOST_THREADS {
            self.forget_threads();
        }
    }

    /// Makes later records stand without earlier ones. Flush first.
    pub fn begin_segment(&mut self) {
        self.stacks.clear();
        self.frames.clear();
        self.binaries.clear();
        self.forget_threads();
    }

    fn forget_threads(&mut self) {
        self.names.begin_segment();
        (self.threads, self.last_thread, self.authors) = Default::default();
    }
}
