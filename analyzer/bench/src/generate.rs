//! Writes the trace of a busy machine, in the batches that a capture would.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use hiprofiler_htrace::{Clocks, Envelope, Header};
use prost::encoding::{bytes, string, uint64};

const CPUS: usize = 8;
const THREADS: u64 = 2000;
const THREADS_IN_A_PROCESS: u64 = 10;
const FIRST_TID: u64 = 100_000;
const BATCH_SIZE: usize = 256 << 10;
const START_NS: u64 = 86_400_000_000_000;

/// One process in this many marks its work.
const MARKING_PROCESSES: u64 = 4;
const SLICE_NAMES: [&str; 4] = ["OnVsyncEvent", "Layout", "Measure", "DecodeImage"];

/// When a trace is long enough.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Size {
    Bytes(u64),
    Events(u64),
}

/// What a trace's events are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mix {
    /// Only wake-ups and switches.
    Scheduling,
    /// Some threads also mark nested slices and a counter in each turn.
    WithMarkers,
}

/// What was written.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Counts {
    pub bytes: u64,
    pub events: u64,
    pub switches: u64,
    pub markers: u64,
}

struct Machine {
    random: u64,
    now_ns: u64,
    running: [u64; CPUS],
    sleeping: Vec<u64>,
    batches: [Vec<u8>; CPUS],
    names: Vec<String>,
    counts: Counts,
}

/// Each step is a `sched_waking`, a `sched_wakeup` and a `sched_switch`. CPUs differ in how busy they are, so that the
/// batches of the quiet ones come seconds late.
pub fn trace(mut file: &File, size: Size, mix: Mix) -> io::Result<Counts> {
    let mut header = Header { clocks: Clocks { boot: START_NS, ..Clocks::default() }, ..Header::default() };
    file.write_all(&header.to_bytes())?;
    let mut machine = Machine {
        random: 1,
        now_ns: START_NS,
        running: std::array::from_fn(|cpu| cpu as u64),
        sleeping: (CPUS as u64..THREADS).collect(),
        batches: Default::default(),
        names: (0..THREADS).map(|thread| format!("worker-{thread}")).collect(),
        counts: Counts::default(),
    };
    let is_short = |counts: &Counts| match size {
        Size::Bytes(bytes) => counts.bytes < bytes,
        Size::Events(events) => counts.events < events,
    };
    while is_short(&machine.counts) {
        let cpu = (machine.below(1 << 20).trailing_zeros() as usize).min(CPUS - 1);
        machine.step(cpu);
        if mix == Mix::WithMarkers {
            machine.mark(cpu);
        }
        if machine.batches[cpu].len() >= BATCH_SIZE {
            machine.flush(cpu, file)?;
        }
    }
    (0..CPUS).try_for_each(|cpu| machine.flush(cpu, file))?;
    header.payload_size = machine.counts.bytes;
    file.write_all_at(&header.to_bytes(), 0)?;
    Ok(machine.counts)
}

impl Machine {
    fn below(&mut self, limit: u64) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) % limit
    }

    fn step(&mut self, cpu: usize) {
        let chosen = self.below(self.sleeping.len() as u64) as usize;
        let prev = self.running[cpu];
        let next = std::mem::replace(&mut self.sleeping[chosen], prev);
        let mut wake = Vec::new();
        self.put_thread(next, 1, &mut wake);
        uint64::encode(5, &(cpu as u64), &mut wake);
        self.put_event(cpu, 2422, &wake);
        self.put_event(cpu, 2420, &wake);
        let mut switch = Vec::new();
        self.put_thread(prev, 1, &mut switch);
        uint64::encode(4, &if self.below(10) == 0 { 2 } else { 1 }, &mut switch);
        self.put_thread(next, 5, &mut switch);
        self.put_event(cpu, 2417, &switch);
        self.running[cpu] = next;
        self.counts.switches += 1;
    }

    fn mark(&mut self, cpu: usize) {
        let process = self.running[cpu] / THREADS_IN_A_PROCESS;
        if !process.is_multiple_of(MARKING_PROCESSES) {
            return;
        }
        let (pid, depth) = (FIRST_TID + process * THREADS_IN_A_PROCESS, 1 + self.below(4) as usize);
        let mut markers = vec![format!("C|{pid}|queue|{}", self.below(100))];
        markers.extend(SLICE_NAMES[..depth].iter().map(|name| format!("B|{pid}|{name} {}", self.below(1000))));
        markers.extend((0..depth).map(|_| format!("E|{pid}")));
        for marker in markers {
            let mut print = Vec::new();
            string::encode(2, &marker, &mut print);
            self.put_event(cpu, 1109, &print);
            self.counts.markers += 1;
        }
    }

    /// Its name, tid and priority, in three fields from `first`.
    fn put_thread(&self, thread: u64, first: u32, to: &mut Vec<u8>) {
        string::encode(first, &self.names[thread as usize], to);
        uint64::encode(first + 1, &(FIRST_TID + thread), to);
        uint64::encode(first + 2, &120, to);
    }

    fn put_event(&mut self, cpu: usize, kind: u32, body: &Vec<u8>) {
        self.now_ns += 1 + self.below(10_000);
        let (thread, mut event, mut common) = (self.running[cpu], Vec::with_capacity(128), Vec::new());
        uint64::encode(1, &self.now_ns, &mut event);
        uint64::encode(2, &(FIRST_TID + thread - thread % THREADS_IN_A_PROCESS), &mut event);
        string::encode(3, &self.names[thread as usize], &mut event);
        for (field, value) in [(1, 300), (2, 1), (3, 2), (4, FIRST_TID + thread)] {
            uint64::encode(field, &value, &mut common);
        }
        bytes::encode(50, &common, &mut event);
        bytes::encode(kind, body, &mut event);
        bytes::encode(2, &event, &mut self.batches[cpu]);
        self.counts.events += 1;
    }

    fn flush(&mut self, cpu: usize, mut file: &File) -> io::Result<()> {
        let (mut batch, mut data) = (std::mem::take(&mut self.batches[cpu]), Vec::new());
        uint64::encode(1, &(cpu as u64), &mut batch);
        bytes::encode(2, &batch, &mut data);
        let frame = Envelope { name: "ftrace-plugin", data: &data, ..Envelope::default() }.to_frame();
        self.counts.bytes += frame.len() as u64;
        file.write_all(&frame)
    }
}
