//! Perfetto's own protobuf format. The field numbers here are those of its `perfetto_trace.proto`.

mod kernel;
mod message;
mod samples;
mod tracks;

use std::collections::BTreeMap;
use std::io::{self, Write};

use hiprofiler_model::{KernelEvent, Sample, Slice, TimeRange, Trace, TrackSlice};

use self::message::Message;
use self::tracks::Tracks;
use crate::edges::{self, Edge, Stream, merged};

/// A CPU's events are written when they fill this.
const BUNDLE_SIZE: usize = 32 << 10;

enum Item<'a> {
    Kernel(KernelEvent<'a>),
    Slice(Edge<Slice<'a>>),
    TrackSlice(Edge<TrackSlice<'a>>),
    Sample(Sample<'a>),
}

/// Writes the scheduling, slices, counters, stack samples, names and other kernel events in `range`. Slices are cut to it.
pub fn export(trace: &Trace, range: TimeRange, out: &mut dyn Write) -> io::Result<()> {
    let (threads, events) = (trace.threads(), trace.kernel_events());
    let mut out = Packets(out);
    // A `SystemInfo`, since Perfetto reads `prev_state` by the kernel's version, and ours are as in current kernels.
    let kernel = Message::new().text(1, "Linux").text(3, kernel_release(trace));
    out.write(Message::new().int(13, 1).message(45, Message::new().message(1, kernel)))?;

    let mut streams: Vec<Stream<'_, Item<'_>>> = vec![
        // Markers are left out, since they come as slices and counters.
        Box::new(
            events.within(range).filter(|event| event.name != "print").map(|event| (event.ts, Item::Kernel(event))),
        ),
        Box::new(edges::of_slices(trace, range).map(|edge| (edge.ts, Item::Slice(edge)))),
        Box::new(edges::of_track_slices(trace, range).map(|edge| (edge.ts, Item::TrackSlice(edge)))),
    ];
    for samples in trace.samples(range) {
        streams.push(Box::new(samples.map(move |sample| (sample.ts.max(range.from), Item::Sample(sample)))));
    }
    // Perfetto takes wake-ups from `sched_waking` alone.
    let has_wakings = trace.store().table("ftrace_sched_waking").is_some();
    let (mut tracks, mut bundles) = (Tracks::new(trace), BTreeMap::<i64, Message>::new());
    for (ts, item) in merged(streams) {
        match item {
            Item::Kernel(event) => {
                let name = if event.name == "sched_wakeup" && !has_wakings { "sched_waking" } else { event.name };
                let bundle = bundles.entry(event.cpu).or_default();
                *bundle = std::mem::take(bundle).message(2, kernel::event(&event, name, threads[event.itid].tid));
                if bundle.0.len() >= BUNDLE_SIZE {
                    out.bundle(event.cpu, std::mem::take(bundle))?;
                }
            }
            Item::Slice(edge) => tracks.slice(edge, &mut out)?,
            Item::TrackSlice(edge) => tracks.track_slice(edge, &mut out)?,
            Item::Sample(sample) => tracks.sample(ts, sample, &mut out)?,
        }
    }
    bundles.into_iter().try_for_each(|(cpu, bundle)| out.bundle(cpu, bundle))?;
    samples::write(trace, range, &mut out)?;
    write_names(trace, range, &mut out)
}

/// That of the recording, or else any that is recent enough.
fn kernel_release(trace: &Trace) -> &str {
    let [name, value] = trace.columns("meta", ["name", "value"]);
    let row = (0..trace.table("meta").rows()).find(|&row| name.text(row) == Some("kernel"));
    row.and_then(|row| value.text(row)).filter(|release| !release.is_empty()).unwrap_or("5.10")
}

/// A `ProcessTree` for each thread, at the end of its life, when its number still means it and its name is its last.
fn write_names(trace: &Trace, range: TimeRange, out: &mut Packets<'_>) -> io::Result<()> {
    let processes = trace.processes();
    let [start, end] = trace.columns("thread", ["start_ts", "end_ts"]);
    for (itid, thread) in trace.threads().iter().enumerate().skip(1) {
        let (born, died) = (start.int(itid).unwrap_or(range.from), end.int(itid).unwrap_or(range.to));
        if born > range.to || died < range.from {
            continue;
        }
        let process = Some(&processes[thread.ipid]).filter(|process| process.pid == thread.tid).map(|process| {
            let entry =
                Message::new().int(1, process.pid).with(process.parent_pid, |entry, parent| entry.int(2, parent));
            entry.with(Some(process.name).filter(|name| !name.is_empty()), |entry, name| entry.text(3, name))
        });
        let name = Some(thread.name).filter(|name| !name.is_empty());
        let entry = Message::new().int(1, thread.tid).with(name, |entry, name| entry.text(2, name)).int(3, thread.pid);
        let tree = Message::new().with(process, |tree, process| tree.message(1, process)).message(2, entry);
        out.write(Message::new().int(8, died.min(range.to)).message(2, tree))?;
    }
    Ok(())
}

/// Writes each `TracePacket` as a field of the `Trace` that the file is.
struct Packets<'a>(&'a mut dyn Write);

impl Packets<'_> {
    fn write(&mut self, packet: Message) -> io::Result<()> {
        const SEQUENCE_ID: i64 = 2;
        self.0.write_all(&Message::new().message(1, packet.int(10, SEQUENCE_ID)).0)
    }

    fn bundle(&mut self, cpu: i64, events: Message) -> io::Result<()> {
        self.write(Message::new().message(1, events.int(1, cpu)))
    }

    fn track_event(&mut self, ts: i64, event: Message) -> io::Result<()> {
        self.write(Message::new().int(8, ts).message(11, event))
    }
}
