//! Perfetto's own protobuf format.

mod heap;
mod kernel;
mod losses;
mod machine;
mod packets;
mod samples;
mod stacks;
mod tracks;

#[allow(clippy::all, reason = "generated")]
mod proto;

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use hiprofiler_analysis::Measure;
use hiprofiler_import::{KernelEvent, Sample, Slice, TimeRange, Trace, TrackSlice};

use self::packets::Packets;
use self::proto::FtraceBundle;
use self::proto::packet::Data;
use self::tracks::Tracks;
use crate::edges::{self, Edge, Stream, merged};

/// A CPU's events are written when they are this many.
const BUNDLE_EVENTS: usize = 512;

enum Item<'a, 'events> {
    Kernel(KernelEvent<'events>),
    Slice(Edge<Slice<'a>>),
    TrackSlice(Edge<TrackSlice<'a>>),
    Sample(Sample<'a>),
}

/// Writes the kernel events, slices, counters, log, losses, stack samples, heap and names in `range`. Slices are cut to it.
pub fn export(trace: &Trace, range: TimeRange, out: &mut dyn Write) -> Result<()> {
    let (out, tracks) = (&mut Packets::new(out), &mut Tracks::new(trace));
    machine::describe(trace, range, out)?;
    write_timeline(trace, range, tracks, out)?;
    machine::write_log(trace, range, out)?;
    losses::write(trace, range, tracks, out)?;
    heap::write(trace, range, tracks, out)?;
    samples::write(trace, range, out)?;
    Ok(machine::write_names(trace, range, out)?)
}

/// What the trace has, and this format has no place for.
pub fn left_out(trace: &Trace) -> Vec<&'static str> {
    let has_off_cpu = Measure::all(trace).iter().any(Measure::is_off_cpu);
    Vec::from_iter(has_off_cpu.then_some("stacks of time off the CPU"))
}

fn write_timeline<'a>(
    trace: &'a Trace,
    range: TimeRange,
    tracks: &mut Tracks<'a>,
    out: &mut Packets<'_>,
) -> io::Result<()> {
    let (threads, events) = (trace.threads(), trace.kernel_events());
    let mut streams: Vec<Stream<'_, Item<'a, '_>>> = vec![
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
    let mut bundles = BTreeMap::<i64, Vec<_>>::new();
    let bundle = |cpu, event| Data::FtraceEvents(FtraceBundle { cpu, event, lost_events: None });
    for (ts, item) in merged(streams) {
        match item {
            Item::Kernel(event) => {
                let name = if event.name == "sched_wakeup" && !has_wakings { "sched_waking" } else { event.name };
                let waiting = bundles.entry(event.cpu).or_default();
                waiting.push(kernel::event(&event, name, threads[event.itid].tid));
                if waiting.len() >= BUNDLE_EVENTS {
                    out.untimed(bundle(event.cpu, std::mem::take(waiting)))?;
                }
            }
            Item::Slice(edge) => tracks.slice(edge, out)?,
            Item::TrackSlice(edge) => tracks.track_slice(edge, out)?,
            Item::Sample(sample) => tracks.sample(ts, sample, out)?,
        }
    }
    bundles.into_iter().try_for_each(|(cpu, events)| out.untimed(bundle(cpu, events)))
}
