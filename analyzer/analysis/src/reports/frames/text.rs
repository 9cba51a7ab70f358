//! The report on frames, for people.

use std::io::{self, Write};

use super::{Cause, Explanation, LateFrame, Report, Wait};
use crate::reports::layout::{self, duration, moment};
use crate::reports::slices;

impl Report {
    /// Writes the whole report, with the `top` rows of its tables.
    pub fn write(&self, top: usize, out: &mut dyn Write) -> io::Result<()> {
        self.write_series(top, out)?;
        let late: usize = self.series.iter().map(|series| series.late).sum();
        if late == 0 && !self.series.is_empty() {
            writeln!(out, "\nNo frame was late.")?;
        } else if self.late_frames.len() < late {
            writeln!(out, "\nThe longest {} of {late} late frames follow. --top shows more.", self.late_frames.len())?;
        }
        self.late_frames.iter().try_for_each(|frame| self.write_late(frame, out))?;
        slices::write(&self.slices, top, out)
    }

    pub(crate) fn write_series(&self, top: usize, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.series.iter().take(top).map(|series| {
            let mut row = vec![series.frames.to_string(), series.late.to_string()];
            row.extend([series.p50_ns, series.p90_ns, series.p99_ns, series.max_ns].map(duration));
            row.extend([layout::name(&series.name), series.thread.to_string()]);
            row
        });
        let budgets = match (self.frames_by_budget_ns.first_key_value(), self.frames_by_budget_ns.last_key_value()) {
            (Some((least, _)), Some((most, _))) if least < most => {
                format!("budgets from {} to {}", duration(*least), duration(*most))
            }
            _ => format!("a budget of {}", duration(self.budget_ns)),
        };
        let title = layout::titled(&format!("Frames, against {budgets}"), top, self.series.len());
        layout::table(&title, ">Frames|>Late|>p50|>p90|>p99|>Longest|Slice|Thread", rows, out)?;
        if self.frames_in_gaps > 0 {
            writeln!(out, "\nFrames left out, since events were lost during them: {}", self.frames_in_gaps)?;
        }
        Ok(())
    }

    fn write_late(&self, frame: &LateFrame, out: &mut dyn Write) -> io::Result<()> {
        let (name, at) = (layout::name(&frame.name), moment(frame.ts, self.trace_start_ts));
        let took = format!("{}{}", duration(frame.dur_ns), if frame.is_finished { "" } else { " and never ended" });
        writeln!(out, "\nFrame {} of {name} on {}, at {at} s, took {took}", frame.number, frame.thread)?;
        if self.frames_by_budget_ns.len() > 1 {
            writeln!(out, "  budget   {}", duration(frame.budget_ns))?;
        }
        frame.explanation.write(out)?;
        for stack in &frame.stacks {
            let (took, usual) = (duration(stack.ns), duration(stack.usual_ns));
            let state = if stack.is_off_cpu { "off the CPU" } else { "running" };
            let path: Vec<_> = stack.functions.iter().map(|function| layout::name(function)).collect();
            writeln!(out, "  function {took} {state} (usually {usual}) in {}", path.join(" < "))?;
        }
        Ok(())
    }
}

impl Explanation {
    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { cause, times, slices, waits, rivals } = self;
        writeln!(out, "  cause    {}", self.in_words())?;
        if *cause != Cause::Unknown {
            let parts = [
                ("running", times.running_ns),
                ("waiting for a CPU", times.runnable_ns),
                ("sleeping", times.sleeping_ns),
                ("uninterruptible", times.blocked_ns),
            ];
            let parts = parts.iter().filter(|part| part.1 > 0).map(|(state, ns)| format!("{} {state}", duration(*ns)));
            writeln!(out, "  thread   {}", parts.collect::<Vec<_>>().join(", "))?;
        }
        for slice in slices {
            let count = if slice.count > 1 { format!(" x{}", slice.count) } else { String::new() };
            let meaning = slice.meaning.map_or(String::new(), |meaning| format!(": {meaning}"));
            writeln!(out, "  slice    {} in {}{count}{meaning}", duration(slice.self_ns), layout::name(&slice.name))?;
        }
        for wait in waits {
            writeln!(out, "  waited   {} for {}", duration(wait.ns), waker_of(wait))?;
        }
        for rival in rivals {
            let more =
                if rival.threads > 1 { format!(" and {} more of that name", rival.threads - 1) } else { String::new() };
            writeln!(out, "  lost CPU {} to {}{more}", duration(rival.ns), rival.thread)?;
        }
        Ok(())
    }

    /// The main cause as a phrase.
    pub fn in_words(&self) -> String {
        match self.cause {
            Cause::Running => "running: too much work".into(),
            Cause::WaitingForCpu => "waiting for a CPU".into(),
            Cause::BlockedOnThread => match self.waits.iter().find_map(|wait| wait.waker.as_ref()) {
                Some(waker) => format!("blocked on {waker}"),
                None => "blocked on many threads".into(),
            },
            Cause::Sleeping => "sleeping".into(),
            Cause::BlockedInKernel => "blocked in the kernel, as for a disk".into(),
            Cause::Unknown => "unknown, since the trace lacks scheduling for it: record with --sched".into(),
        }
    }
}

fn waker_of(wait: &Wait) -> String {
    match (&wait.waker, &wait.waker_slice) {
        (Some(waker), Some(slice)) => format!("{waker}, which was in {}", layout::name(slice)),
        (Some(waker), None) => waker.to_string(),
        (None, _) => "a timer or a device: no thread was seen to wake it".into(),
    }
}
