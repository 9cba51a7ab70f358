//! Deals a trace's rows out into lanes.

use hiprofiler_analysis::reports::frames::Listed;
use hiprofiler_analysis::{Meaning, Measure, heap};
use hiprofiler_import::{Home, KERNEL_SOURCES, Thread, Trace, tables};
use rustc_hash::FxHashMap;

use super::arrange::{Owner, arrange};
use super::curve::{Curve, Point};
use super::deal::{deal, stack_up};
use super::gaps::Gap;
use super::lane::{FTRACE, Group, Kind, Lane};

const IDLE: usize = 0;

pub fn lay_out(trace: &Trace, frames: &[Listed], gaps: &[Gap]) -> (Vec<Group>, Vec<Lane>) {
    let mut layout = Layout { trace, threads: trace.threads(), lanes: Vec::new() };
    layout.losses(gaps);
    layout.scheduling();
    layout.slices();
    layout.frames(frames);
    layout.samples();
    layout.tracks();
    layout.heaps();
    layout.logs();
    layout.spans();
    arrange(trace, frames, layout.lanes)
}

struct Layout<'a> {
    trace: &'a Trace,
    threads: Vec<Thread<'a>>,
    lanes: Vec<(Owner<'a>, Lane)>,
}

impl<'a> Layout<'a> {
    fn add_to_thread(&mut self, itid: usize, kind: Kind, source: &str, rows: Vec<Vec<u32>>) {
        let Thread { tid, name, ipid, .. } = self.threads[itid];
        let lane = Lane { tid: Some(tid), itid: Some(itid), ..Lane::new(kind, name, source, rows) };
        self.lanes.push((Owner::Process(ipid), lane));
    }

    /// Tells each lane when its source was watching. The lane of a CPU begins with its first switch, unless it was idle.
    fn spans(&mut self) {
        let (trace, mut spans) = (self.trace, FxHashMap::default());
        let (turn, leads) = (trace.sched_slice(), Vec::from_iter(trace.leads(trace.span())));
        for (_, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.kind != Kind::Loss) {
            let Some(mut span) = *spans.entry(lane.source.clone()).or_insert_with(|| trace.span_of(&lane.source))
            else {
                continue;
            };
            if lane.kind == Kind::Cpu {
                let mut turns = (0..trace.rows::<tables::SchedSlice>()).map(turn);
                let first_ts = turns.find(|turn| Some(turn.cpu) == lane.cpu).map_or(span.from, |turn| turn.ts);
                let idled = leads.iter().find(|lead| Some(lead.cpu) == lane.cpu && lead.itid == IDLE);
                span.from = idled.map_or(first_ts, |lead| lead.ts.min(first_ts));
            }
            lane.known = Some([span.from, span.to].map(|ts| ts - trace.span().from));
        }
    }

    fn losses(&mut self, gaps: &[Gap]) {
        for ((plugin, cpu), rows) in deal(gaps.len(), |row| Some(((gaps[row].source(), gaps[row].cpu), 0))) {
            let name = cpu.map_or(plugin.into(), |cpu| format!("CPU {cpu} {}", gaps[rows[0][0] as usize].unit));
            self.lanes.push((Owner::Losses, Lane { cpu, ..Lane::new(Kind::Loss, name, plugin, rows) }));
        }
    }

    fn scheduling(&mut self) {
        let tables::SchedSlice { cpu, itid, .. } = self.trace.table();
        let running = |row| Some(itid.word(row) as usize).filter(|&itid| itid != IDLE);
        for (cpu, rows) in deal(self.trace.rows::<tables::SchedSlice>(), |row| running(row).map(|_| (cpu.word(row), 0)))
        {
            let lane = Lane::new(Kind::Cpu, format!("CPU {cpu}"), FTRACE, rows);
            self.lanes.push((Owner::Cpus, Lane { cpu: Some(cpu), ..lane }));
        }
        for (ipid, rows) in
            deal(self.trace.rows::<tables::SchedSlice>(), |row| Some((self.threads[running(row)?].ipid, 0)))
        {
            self.lanes.push((Owner::Process(ipid), Lane::new(Kind::Activity, "", FTRACE, rows)));
        }
        let tables::ThreadState { itid, .. } = self.trace.table();
        for (itid, rows) in deal(self.trace.rows::<tables::ThreadState>(), |row| Some((itid.word(row) as usize, 0))) {
            self.add_to_thread(itid, Kind::State, FTRACE, rows);
        }
        let tables::Irq { callid: cpu, depth, .. } = self.trace.table();
        for (cpu, rows) in deal(self.trace.rows::<tables::Irq>(), |row| Some((cpu.word(row), depth.word(row) as usize)))
        {
            let lane = Lane::new(Kind::Irq, format!("CPU {cpu} interrupts"), FTRACE, rows);
            self.lanes.push((Owner::Cpus, Lane { cpu: Some(cpu), ..lane }));
        }
    }

    fn slices(&mut self) {
        let tables::Callstack { callid: itid, depth, cookie, plain_name: name, custom_category: category, .. } =
            self.trace.table();
        let place = |row| {
            let track = cookie.int(row).map(|_| category.text(row).or_else(|| name.text(row)).unwrap_or_default());
            Some(((itid.word(row) as usize, track), depth.word(row) as usize))
        };
        // An app that numbers its async slices would otherwise get a lane for each.
        let mut tracks = FxHashMap::<_, Vec<u32>>::default();
        for ((itid, track), rows) in deal(self.trace.rows::<tables::Callstack>(), place) {
            match track.map(hiprofiler_analysis::reports::slice_names::group) {
                None => self.add_to_thread(itid, Kind::Slices, FTRACE, rows),
                Some(track) => tracks.entry((self.threads[itid].ipid, track)).or_default().extend(rows.concat()),
            }
        }
        for ((ipid, track), rows) in tracks {
            let lane = Lane::new(Kind::Async, track, FTRACE, stack_up(self.trace, rows));
            self.lanes.push((Owner::Process(ipid), lane));
        }
    }

    fn frames(&mut self, frames: &[Listed]) {
        let series = deal(frames.len(), |row| Some(((frames[row].itid, frames[row].series), 0)));
        for ((itid, _), rows) in series {
            let Thread { ipid, tid, pid, name } = self.threads[itid];
            let name = if tid == pid { "Frames".into() } else { format!("Frames of {name}") };
            let lane = Lane { tid: Some(tid), ..Lane::new(Kind::Frames, name, FTRACE, rows) };
            self.lanes.push((Owner::Process(ipid), lane));
        }
    }

    /// Samples know their thread only by its numbers, and it need not be in the table `thread`.
    fn samples(&mut self) {
        let measures = Measure::all(self.trace);
        let tables::StackSample { ts, pid, tid, thread: name, measure_id: measure, .. } = self.trace.table();
        let tables::Thread { start_ts: birth, .. } = self.trace.table();
        let mut by_tid = FxHashMap::<i64, Vec<usize>>::default();
        self.threads.iter().enumerate().for_each(|(itid, thread)| by_tid.entry(thread.tid).or_default().push(itid));
        let place = |row| {
            let is_born = |itid: &&usize| birth.int(**itid).is_none_or(|birth| birth <= ts.word(row));
            let itid = by_tid.get(&tid.word(row)).and_then(|all| all.iter().rfind(is_born).or(all.first()));
            let Measure { name, meaning, plugin, perf_event, .. } = measures[measure.word(row) as usize];
            // The kernel's events share a thread's lane, and any other measure has its own.
            let key = (itid.copied(), pid.word(row), tid.word(row), plugin, perf_event.is_none().then_some(name));
            (meaning != Meaning::Leaving).then_some((key, 0))
        };
        let ipids = self.ipids();
        let mut dealt = Vec::from_iter(deal(self.trace.rows::<tables::StackSample>(), place));
        // A process is named after its main thread, or else its first.
        dealt.sort_by_key(|&((_, pid, tid, ..), _)| (tid != pid, tid));
        let mut names = FxHashMap::default();
        for ((itid, pid, tid, plugin, measure), rows) in dealt {
            let sampled = rows[0].last().and_then(|&row| name.text(row as usize)).unwrap_or_default();
            let (owner, name) = match itid.map(|itid| self.threads[itid]) {
                _ if measure.is_some() && pid == 0 => (Owner::Plugin(plugin), sampled),
                Some(thread) => (Owner::Process(thread.ipid), thread.name),
                None => match ipids.get(&pid) {
                    Some(&ipid) => (Owner::Process(ipid), sampled),
                    None => (Owner::Sampled(pid, names.entry(pid).or_insert(sampled)), sampled),
                },
            };
            let name = measure.map_or(name.into(), |measure| format!("{name} {measure}").trim_start().to_owned());
            self.lanes.push((owner, Lane { tid: Some(tid), itid, ..Lane::new(Kind::Samples, name, plugin, rows) }));
        }
    }

    /// The latest process with each pid.
    fn ipids(&self) -> FxHashMap<i64, usize> {
        self.trace.processes().iter().enumerate().map(|(ipid, process)| (process.pid, ipid)).collect()
    }

    fn tracks(&mut self) {
        let tracks = self.trace.tracks();
        let slices: tables::TrackSlice = self.trace.table();
        for home in Home::COUNTERS.into_iter().chain([Home::TrackSlice]) {
            let is_slices = home == Home::TrackSlice;
            let id = if is_slices { slices.track_id } else { self.trace.measures(home).filter_id };
            let place =
                |row| Some((id.word(row) as usize, if is_slices { slices.depth.word(row) as usize } else { 0 }));
            for (id, rows) in deal(id.rows(), place) {
                let track = tracks[id];
                let source = if KERNEL_SOURCES.contains(&track.source) { FTRACE } else { track.source };
                let own = track.name;
                let (owner, name) = match (track.cpu, track.ipid, track.itid.map(|itid| self.threads[itid])) {
                    (Some(cpu), ..) => (Owner::Cpus, format!("CPU {cpu} {own}")),
                    (_, _, Some(it)) if is_slices => (Owner::Process(it.ipid), format!("{own} of {}", it.name)),
                    (_, _, Some(it)) => (Owner::Process(it.ipid), format!("{own} of {} {}", it.name, it.tid)),
                    (_, Some(ipid), _) => (Owner::Process(ipid), own.into()),
                    _ => (Owner::Plugin(source), own.into()),
                };
                let lane = Lane::new(if is_slices { Kind::PluginSlices } else { Kind::Counter }, name, source, rows);
                let (itid, home) = (track.itid.filter(|_| is_slices), (!is_slices).then_some(home));
                let (tid, unit) = (itid.map(|itid| self.threads[itid].tid), track.unit.into());
                self.lanes.push((owner, Lane { unit, cpu: track.cpu, tid, itid, home, ..lane }));
            }
        }
    }

    fn heaps(&mut self) {
        let (mut curves, start) = (FxHashMap::<_, Vec<Point>>::default(), self.trace.span().from);
        heap::for_each_growth(self.trace, |growth| {
            let points = curves.entry((growth.ipid, growth.is_mapping)).or_default();
            let point = Point {
                time: growth.ts.saturating_sub(start),
                value: points.last().map_or(0.0, |last| last.value) + growth.bytes,
            };
            // The sums of one moment come stack by stack, and only their total ever held.
            points.pop_if(|last| last.time == point.time);
            points.push(point);
        });
        let plugin = heap::recorders(self.trace).first().copied().unwrap_or_default();
        for ((ipid, is_mapping), points) in curves {
            let curve = Curve::new(points.into_iter().map(|point| Point { value: point.value.round(), ..point }));
            let lane = Lane::new(Kind::Heap, if is_mapping { "Mapped" } else { "Heap" }, plugin, Vec::new());
            self.lanes.push((Owner::Process(ipid), Lane { unit: "bytes".into(), curve: curve.into(), ..lane }));
        }
    }

    fn logs(&mut self) {
        let (tables::Log { pid, plugin, .. }, ipids) = (self.trace.table(), self.ipids());
        let of_process =
            |row| ipids.get(&pid.word(row)).filter(|&&ipid| ipid != IDLE).map(|&ipid| Owner::Process(ipid));
        let place = |row| Some(((of_process(row).unwrap_or(Owner::Logs), plugin.text(row).unwrap_or_default()), 0));
        for ((owner, plugin), rows) in deal(pid.rows(), place) {
            self.lanes.push((owner, Lane::new(Kind::Log, "Log", plugin, rows)));
        }
    }
}
