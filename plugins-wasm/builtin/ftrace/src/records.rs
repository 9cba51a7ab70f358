//! Gathers events into records of columns.

use hiprofiler_kernel_events::{Encoder, Field, Head, KernelEvents, Kind, Thread, Type};
use hiprofiler_proc::text::lossy;
use hiprofiler_sdk::ftrace::format::until_nul;

const PRINT: u32 = 1109;
const THREAD_SLOT_BITS: u32 = 12;

/// An app's marker, or anything else that was written to `trace_marker`.
#[derive(Debug, Clone, Copy)]
pub struct Print<'a> {
    pub cpu: u32,
    /// On the clock of the settings.
    pub timestamp_ns: u64,
    pub tid: i32,
    pub tgid: i32,
    pub comm: &'a [u8],
    pub text: &'a [u8],
}

#[derive(Debug, Clone, Copy, Default)]
struct Slot {
    /// The tid and the detail, and the name.
    key: [u64; 3],
    id: u32,
    record: u32,
}

/// The ids of the present record's threads. Nearly every event has two or three, so they are found with no hashing of text.
#[derive(Debug)]
pub struct RecentThreads {
    slots: Box<[Slot; 1 << THREAD_SLOT_BITS]>,
    /// Counts the records.
    pub record: u32,
}

impl RecentThreads {
    #[inline(always)]
    pub fn id(&mut self, encoder: &mut Encoder, tid: i32, detail: i32, name: &[u8; 16]) -> u32 {
        let [low, high] = [0, 1].map(|half| u64::from_le_bytes(name.as_chunks().0[half]));
        let ids = u64::from(tid.cast_unsigned()) << 32 | u64::from(detail.cast_unsigned());
        // Each CPU's idle thread has the same ids, and differs in the end of its name.
        let slot =
            &mut self.slots[((ids ^ high).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - THREAD_SLOT_BITS)) as usize];
        // In wasm, `==` on an array is a call to a loop over bytes.
        if (slot.key[0] ^ ids) | (slot.key[1] ^ low) | (slot.key[2] ^ high) != 0 || slot.record != self.record {
            *slot =
                Slot { key: [ids, low, high], id: thread(encoder, tid, detail, until_nul(name)), record: self.record };
        }
        slot.id
    }
}

#[cold]
#[inline(never)]
pub fn thread(encoder: &mut Encoder, tid: i32, detail: i32, name: &[u8]) -> u32 {
    let name = text(encoder, name);
    encoder.thread(Thread { tid, detail, name })
}

/// The id of what the kernel calls text, which may be any bytes. Parsers refuse a whole record for one that is not UTF-8.
#[inline(never)]
pub fn text(encoder: &mut Encoder, text: &[u8]) -> u32 {
    if text.iter().all(|&byte| byte.is_ascii() && byte != b'>') {
        encoder.text(text)
    } else {
        encoder.text(lossy(text).as_bytes())
    }
}

#[derive(Debug)]
pub struct Records {
    pub kernel: Encoder,
    pub threads: RecentThreads,
    /// Apart from the kernel's events, since they come by another way and in another order.
    markers: Encoder,
    print_kind: u32,
    /// Those that have lost events, and have had no record since.
    overflowed_cpus: Vec<u32>,
    finished: Vec<KernelEvents>,
}

impl Default for Records {
    fn default() -> Self {
        let (mut markers, slots) = (Encoder::default(), vec![Slot::default(); 1 << THREAD_SLOT_BITS]);
        let fields = vec![Field::new("ip", 1, Type::Unsigned), Field::new("buf", 2, Type::Text)];
        Self {
            kernel: Encoder::default(),
            threads: RecentThreads { slots: slots.try_into().expect("the lengths are the same"), record: 1 },
            print_kind: markers.add_kind(Kind { name: "print".into(), id: 0, upstream_number: PRINT, fields }),
            markers,
            overflowed_cpus: Vec::new(),
            finished: Vec::new(),
        }
    }
}

impl Records {
    /// Call this before any id is taken for an event.
    #[inline(always)]
    pub fn make_room(&mut self, timestamp_ns: u64) {
        if !self.kernel.has_room_for(timestamp_ns) {
            self.end_kernel_record();
        }
    }

    pub fn add_print(&mut self, print: Print) {
        let markers = &mut self.markers;
        if !markers.has_room_for(print.timestamp_ns) {
            self.finished.extend(markers.take());
        }
        let running = thread(markers, print.tid, print.tgid, &print.comm[..print.comm.len().min(16)]);
        let head = Head { kind: self.print_kind, cpu: print.cpu, ..Head::default() };
        let values = [0, text(markers, print.text).into()];
        markers.push(head, print.timestamp_ns, running, &values);
    }

    /// Flags the CPU's next events as following a loss.
    pub fn note_overflow(&mut self, cpu: u32) {
        if self.kernel.has_row_of(cpu) {
            self.end_kernel_record();
        }
        if !self.overflowed_cpus.contains(&cpu) {
            self.overflowed_cpus.push(cpu);
        }
    }

    #[cold]
    #[inline(never)]
    fn end_kernel_record(&mut self) {
        let Some(mut record) = self.kernel.take() else { return };
        let has_rows = |cpu: &mut u32| record.heads.iter().any(|head| head.cpu == *cpu);
        record.overflowed_cpus = self.overflowed_cpus.extract_if(.., has_rows).collect();
        self.finished.push(record);
        self.threads.record += 1;
    }

    /// The records that are full, and with `even_unfinished` all that has been added.
    pub fn take(&mut self, even_unfinished: bool) -> Vec<KernelEvents> {
        if even_unfinished {
            self.end_kernel_record();
        }
        self.finished.extend(self.markers.take());
        std::mem::take(&mut self.finished)
    }
}
