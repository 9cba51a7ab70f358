//! perf.data in Linux's dialect.

use std::io::Write;

use anyhow::Result;
use hiprofiler_analysis::{Selection, Stacks, Weight};
use hiprofiler_import::tables;
use hiprofiler_perf_data::{Assembler, Composer, Dialect, PerfDataPiece};
use hiprofiler_stack_format::{self as model, Event, EventKind, Measure, PerfEvent, TRUNCATED, Unit};

/// Of the one measure, and of the stack and the thread of the sample in hand.
const ID: u32 = 1;

/// Writes the samples as one event. perf finds their names in the binaries, by path and build id.
pub fn linux_perf(selection: &Selection, weight: Weight, out: &mut dyn Write) -> Result<()> {
    // The header has the size of the records, and the output may be a pipe. So they are made twice.
    let mut assembler = Assembler::default();
    for_each_piece(selection, weight, |piece| Ok(assembler.join(piece).map(drop)?))?;
    out.write_all(&assembler.head())?;
    for_each_piece(selection, weight, |piece| Ok(out.write_all(&piece.records)?))?;
    Ok(out.write_all(&assembler.tail())?)
}

fn for_each_piece(
    selection: &Selection,
    weight: Weight,
    mut take: impl FnMut(PerfDataPiece) -> Result<()>,
) -> Result<()> {
    let (stacks, mut composer) = (selection.stacks, Composer::new(Dialect::Linux));
    composer.define(definitions(stacks, weight));
    let tables::PerfGap { ts, cpu, samples, .. } = stacks.trace.table();
    for row in stacks.trace.rows_in::<tables::PerfGap>(selection.range) {
        let [time_ns, amount] = [ts.word(row), samples.word(row)].map(i64::cast_unsigned);
        let lost = Event {
            kind: EventKind::Lost,
            time_ns,
            amount,
            cpu: cpu.int(row).map(|cpu| cpu as u32),
            ..Event::default()
        };
        composer.push(&lost).map_or(Ok(()), &mut take)?;
    }
    for sample in selection.samples(weight) {
        let mut calls = Vec::from_iter(stacks.frame_numbers(sample.stack).filter(|&it| !stacks.frames[it].is_inlined));
        let cut_because = calls.pop_if(|&mut it| stacks.frames[it].path == TRUNCATED).map_or("", |_| TRUNCATED).into();
        composer.define(model::Stacks {
            stacks: vec![model::Stack { id: ID, frames: calls.iter().map(|&it| it as u32).collect(), cut_because }],
            threads: vec![model::Thread {
                id: ID,
                ..model::Thread::new(sample.pid as u32, sample.tid as u32, sample.thread)
            }],
            ..model::Stacks::default()
        });
        let (time_ns, amount, cpu) = (sample.ts.cast_unsigned(), sample.weight, sample.cpu.map(|cpu| cpu as u32));
        let event = Event { time_ns, thread: ID, stack: ID, measure: ID, amount, cpu, ..Event::default() };
        composer.push(&event).map_or(Ok(()), &mut take)?;
    }
    take(composer.take_piece())
}

/// Binaries and frames have their numbers in the tables as ids.
fn definitions(stacks: &Stacks, weight: Weight) -> model::Stacks {
    let details = ["hostname", "os_release", "arch", "cpu", "cmdline"].into_iter();
    let details = details.filter_map(|name| Some((name.into(), stacks.detail(name)?.into()))).collect();
    let binaries = stacks.binaries.iter().zip(0..);
    let binaries = binaries.map(|(it, id)| model::Binary { id, path: it.path.into(), build_id: it.build_id.clone() });
    let frames = stacks.frames.iter().zip(0..).map(|(it, id)| model::Frame {
        id,
        kind: it.kind.into(),
        binary: it.binary as u32,
        offset: it.file_offset,
        address: it.address,
        process_address: it.process_address,
        function_offset: it.function_offset.unwrap_or(0),
        ..model::Frame::named(it.function)
    });
    let (measures, binaries, frames) =
        (vec![Measure { id: ID, ..measure(stacks, weight) }], binaries.collect(), frames.collect());
    model::Stacks { measures, binaries, frames, details, ..model::Stacks::default() }
}

fn measure(stacks: &Stacks, weight: Weight) -> Measure {
    match weight.measure().map(|measure| stacks.measures[measure]).filter(|_| matches!(weight, Weight::Of(_))) {
        None => Measure::new("wall-clock", Unit::Nanoseconds),
        Some(measure) if measure.is_off_cpu() => Measure::new("off-cpu-clock", Unit::Nanoseconds),
        Some(measure) => {
            let event =
                |(r#type, config)| PerfEvent { r#type, config, user: true, kernel: true, ..PerfEvent::default() };
            Measure { perf_event: measure.perf_event.map(event), ..Measure::new(measure.name, Unit::Count) }
        }
    }
}
