//! Traces that grow in every direction at once: longer, and with more threads, names and stacks.

use std::io::{Result, Write};

use hiprofiler_htrace::{Envelope, Header};
use hiprofiler_perf_data::*;
use prost::Message;
use prost::encoding::{bytes, string, uint64};

/// One in this many steps brings a new thread, name or stack.
const NOVELTY: u64 = 50;

/// Spreads the steps over `steps / NOVELTY` values.
fn variety(step: u64, steps: u64) -> u64 {
    (step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20) % (steps / NOVELTY + 1)
}

/// Kernel text. In each step a thread is woken, draws a frame and sleeps. Every tenth frame is late.
pub fn scheduling(steps: u64, out: &mut dyn Write) -> Result<()> {
    let mut time_us = 1_000_000;
    for step in 0..steps {
        let (tid, cpu) = (1000 + variety(step, steps), step % 4);
        let pid = tid - tid % 4;
        let switch = |from, state, to| {
            format!(
                "sched_switch: prev_comm=t{from} prev_pid={from} prev_prio=120 prev_state={state} ==> \
                 next_comm=t{to} next_pid={to} next_prio=120"
            )
        };
        let mark = |text| format!("tracing_mark_write: {text}");
        for (thread, event, lasts_us) in [
            (0, format!("sched_wakeup: comm=t{tid} pid={tid} prio=120 target_cpu={cpu:03}"), 5),
            (0, switch(0, 'R', tid), 5),
            (tid, mark(format!("B|{pid}|H:OnVsyncEvent now:{step}")), 5),
            (tid, mark(format!("S|{pid}|load|{step}")), 5),
            (tid, mark(format!("C|{pid}|queue{tid}|{step}")), if step % 10 == 0 { 20_000 } else { 50 }),
            // Async slices pile up for half of the trace.
            (tid, mark(format!("F|{}|load|{}", 1000 + variety(step / 2, steps) / 4 * 4, step / 2)), 5),
            (tid, mark(format!("E|{pid}")), 5),
            (tid, switch(tid, 'S', 0), 5),
        ] {
            let (seconds, rest, group) = (time_us / 1_000_000, time_us % 1_000_000, thread - thread % 4);
            writeln!(out, " t{thread}-{thread} ({group}) [{cpu:03}] .... {seconds}.{rest:06}: {event}")?;
            time_us += lasts_us;
        }
    }
    Ok(())
}

/// The eight functions of a stack, innermost first. Stacks share their outer ones.
fn stack(number: u64) -> [u64; 8] {
    std::array::from_fn(|depth| (number >> (2 * depth)) * 8 + depth as u64)
}

/// A perf.data file with a sample for each step.
pub fn samples(steps: u64, out: &mut dyn Write) -> Result<()> {
    const CODE: u64 = 0x7000_0000;
    let (rate, mut records) = (Rate::Frequency(1000), Vec::new());
    let attributes = EventAttributes {
        kind: 1,
        config: 0,
        rate,
        user: true,
        kernel: false,
        raw: false,
        switches: false,
        clock_id: 7,
    };
    let origin = |tid: u64, time_ns| Origin { pid: 1000, tid: 1000 + tid as u32, time_ns, cpu: 0, id: 1 };
    let mapping = Mapping { start: CODE, size: 1 << 30, file_offset: 0, path: "/lib/app.so", build_id: &[] };
    Record::Mapping(mapping).write(&origin(0, 1), &mut records);
    for step in 0..steps {
        let number = variety(step, steps);
        let chain = [&[CONTEXT_USER][..], &stack(number).map(|function| CODE + function * 16 + 8)].concat();
        let sample = Sample { address: chain[1], in_kernel: false, period: 1_000_000, call_chain: &chain, raw: None };
        Record::Sample(sample).write(&origin(number / 8, 2 + step * 1_000_000), &mut records);
    }
    let symbol = |function| PerfSymbol { address: function * 16, size: 16, name: format!("function{function}") };
    let symbols = (0..(steps / NOVELTY + 1) * 8).map(symbol).collect();
    let piece = PerfDataPiece {
        events: vec![PerfEvent { name: "cpu-clock".into(), attributes: attributes.to_bytes(), ids: vec![1] }],
        files: vec![PerfFile { path: mapping.path.into(), symbols, ..PerfFile::default() }],
        records,
        ..PerfDataPiece::default()
    };
    out.write_all(&assemble([&piece.encode_to_vec()[..]]).map_err(std::io::Error::other)?)
}

/// nativehook's records. Each step allocates a block, and every other one releases a block of long before.
pub fn allocations(steps: u64, out: &mut dyn Write) -> Result<()> {
    const ALLOCATION: u32 = 3;
    const RELEASE: u32 = 4;
    let numbered = |numbers: &[u64]| {
        let mut message = Vec::new();
        (1..).zip(numbers).for_each(|(field, number)| uint64::encode(field, number, &mut message));
        message
    };
    out.write_all(&Header::default().to_bytes())?;
    for step in 0..steps {
        let mut allocation = numbered(&[1000, 1000, 4096 + step * 64, 48]);
        for function in stack(variety(step, steps)) {
            let mut frame = numbered(&[function]);
            string::encode(3, &format!("function{function}"), &mut frame);
            bytes::encode(5, &frame, &mut allocation);
        }
        let release = (step % 2 == 1).then(|| (RELEASE, numbered(&[1000, 1000, 4096 + step / 2 * 64])));
        let mut batch = Vec::new();
        for (kind, body) in [(ALLOCATION, allocation)].into_iter().chain(release) {
            let mut event = numbered(&[1 + step / 1000, step % 1000 * 1_000_000]);
            bytes::encode(kind, &body, &mut event);
            bytes::encode(1, &event, &mut batch);
        }
        out.write_all(&Envelope { name: "nativehook", data: &batch, ..Envelope::default() }.to_frame())?;
    }
    Ok(())
}
