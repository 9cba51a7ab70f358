//! What was lost: on a track, for the eye, and in the statistics that Perfetto warns by.

use anyhow::Result;
use hiprofiler_import::{TimeRange, Trace, tables};
use hiprofiler_sql::Database;

use super::packets::Packets;
use super::proto::packet::Data;
use super::proto::{BufferStats, EventType, FtraceBundle, PerfSample, TraceStats};
use super::tracks::{Key, Tracks};

pub fn write(trace: &Trace, range: TimeRange, tracks: &mut Tracks<'_>, out: &mut Packets<'_>) -> Result<()> {
    let losses = trace.losses();
    for loss in &losses {
        tracks.event(range.from, Key::Lost { lane: 0 }, EventType::Instant, Some(&loss.to_string()), out)?;
    }
    if !losses.is_empty() {
        let buffer_stats = BufferStats { trace_writer_packet_loss: losses.len() as i64 };
        out.at(range.to, Data::TraceStats(TraceStats { buffer_stats }))?;
    }

    let tables::CpuGap { cpu, .. } = trace.table();
    for row in trace.rows_in::<tables::CpuGap>(range) {
        out.untimed(Data::FtraceEvents(FtraceBundle {
            cpu: cpu.word(row),
            event: Vec::new(),
            lost_events: Some(true),
        }))?;
    }
    let tables::PerfGap { ts, cpu, samples, .. } = trace.table();
    for row in trace.rows_in::<tables::PerfGap>(range).filter(|&row| samples.word(row) > 0) {
        let lost =
            PerfSample { cpu: cpu.int(row).unwrap_or(0), kernel_records_lost: samples.int(row), ..Default::default() };
        out.at(ts.word(row).max(range.from), Data::PerfSample(lost))?;
    }
    write_gaps(trace, range, tracks, out)
}

/// A slice for each row of the view `gaps`.
fn write_gaps(trace: &Trace, range: TimeRange, tracks: &mut Tracks<'_>, out: &mut Packets<'_>) -> Result<()> {
    const GAPS: &str = "SELECT ts, dur, plugin || ifnull(' on CPU ' || cpu, '') || ': ' || cause FROM gaps ORDER BY ts";
    let database = Database::new(trace)?;
    let mut statement = database.connection().prepare(GAPS)?;
    let mut lane_ends = Vec::new();
    for gap in statement.query_map([], |row| <(i64, Option<i64>, String)>::try_from(row))? {
        let (ts, dur, name) = gap?;
        let Some(TimeRange { from, to }) = range.clip(ts, dur) else { continue };
        let lane = lane_ends.iter().position(|&end| end < from).unwrap_or(lane_ends.len());
        lane_ends.resize(lane_ends.len().max(lane + 1), to);
        lane_ends[lane] = to;
        // Lane 0 has the totals.
        tracks.event(from, Key::Lost { lane: lane + 1 }, EventType::SliceBegin, Some(&name), out)?;
        tracks.event(to, Key::Lost { lane: lane + 1 }, EventType::SliceEnd, None, out)?;
    }
    Ok(())
}
