//! Stack samples on the CPU, from which Perfetto draws its flame graphs.

use std::io;

use hiprofiler_model::{TimeRange, Trace};
use hiprofiler_samples::{Samples, Selection};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Packets;
use super::message::Message;

/// Interned data belongs to a sequence, so samples have their own.
const SEQUENCE_ID: i64 = 3;
const STATE_CLEARED: i64 = 1;
const NEEDS_STATE: i64 = 2;

/// Writes those of the first event. Perfetto counts samples and does not weigh them, so time off the CPU is left out.
pub(super) fn write(trace: &Trace, range: TimeRange, out: &mut Packets<'_>) -> io::Result<()> {
    let Some(samples) = Samples::of(trace) else { return Ok(()) };
    let Some(selection) = Selection::of_each_event(&samples, range).find(|it| !it.event().is_off_cpu) else {
        return Ok(());
    };
    let mut write = |packet: Message| out.0.write_all(&Message::new().message(1, packet.int(10, SEQUENCE_ID)).0);
    // Interned ids begin at 1. Perfetto puts a slash before each part of a path.
    let text = |id, text: &str| Message::new().int(1, id).text(2, text);
    let binaries = (1..).zip(&samples.binaries).fold(Message::new(), |interned, (id, binary)| {
        let mapping = Message::new().int(1, id).int(7, id);
        interned.message(17, text(id, binary.path.trim_start_matches('/'))).message(19, mapping)
    });
    write(Message::new().int(13, STATE_CLEARED).message(12, binaries))?;

    let (chains, mut frames) = (samples.chains(), FxHashMap::default());
    let (mut in_kernel_by_chain, mut threads) = (FxHashMap::default(), FxHashSet::default());
    for (row, _) in selection.rows() {
        if threads.insert((row.pid, row.tid, row.thread_name)) {
            let process = (row.pid == row.tid).then(|| Message::new().int(1, row.pid).text(3, row.thread_name));
            let thread = Message::new().int(1, row.tid).text(2, row.thread_name).int(3, row.pid);
            let tree = Message::new().with(process, |tree, process| tree.message(1, process)).message(2, thread);
            write(Message::new().int(8, row.ts).message(2, tree))?;
        }
        let mut interned = None;
        let is_in_kernel = *in_kernel_by_chain.entry(row.callchain_id).or_insert_with(|| {
            let (calls, mut new) = (chains(row.callchain_id), Message::new());
            let mut stack = Message::new().int(1, row.callchain_id + 1);
            for call in calls.iter().rev() {
                let next = frames.len() as i64 + 1;
                let id = *frames.entry((call.binary, call.address, call.function)).or_insert(next);
                if id == next {
                    let frame = Message::new().int(1, id).int(2, id).int(3, call.binary as i64 + 1);
                    new = new.message(5, text(id, call.function)).message(6, frame.int(4, call.address.cast_signed()));
                }
                stack = stack.int(2, id);
            }
            interned = Some(new.message(7, stack));
            calls.first().is_some_and(|call| call.is_in_kernel())
        });
        let sample = Message::new().int(1, row.cpu.unwrap_or(0)).int(2, row.pid).int(3, row.tid);
        let sample = sample.int(4, row.callchain_id + 1).int(5, if is_in_kernel { 1 } else { 2 });
        let packet = Message::new().int(8, row.ts).int(13, NEEDS_STATE).with(interned, |it, new| it.message(12, new));
        write(packet.message(66, sample))?;
    }
    Ok(())
}
