//! Inside a pid namespace, turns the host's ids in kernel events into those that /proc and perf give.
//!
//! No file relates the two. But perf writes our ids in its records of a switch and of a birth, right beside the
//! tracepoint of the same moment, which has the host's. So a thread is known from its birth, or from when it first runs.

use std::os::fd::{AsFd, OwnedFd};

use hiprofiler_ftrace_format::{Common, Content, EventFormat, Field, Integer, PageLayout};
use hiprofiler_perf_abi as sys;
use rustc_hash::FxHashMap;

use crate::cpu::cpus_that_are;
use crate::{Instance, PageSpan, Ring, pages};

/// Added to the id of a thread that is outside. The kernel's own ids stay below 2^22.
const OUTSIDE: i32 = 10_000_000;
const RING_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct LocalIds {
    /// Each with the events that write to it.
    rings: Vec<(Ring<OwnedFd>, OwnedFd)>,
    /// Of `sched_switch` and `task_newtask`.
    watched: Vec<EventFormat>,
    by_host_id: FxHashMap<i32, i32>,
    /// By event, the fields that hold an id.
    fields: FxHashMap<u16, Vec<Field>>,
}

impl LocalIds {
    /// Where perf is not allowed, every thread counts as outside.
    pub fn open(instance: &Instance, layout: PageLayout) -> Self {
        let format =
            |event| EventFormat::parse(&instance.read(&format!("events/{event}/format")).ok()?, layout.long_size).ok();
        let watched = Vec::from_iter(["sched/sched_switch", "task/task_newtask"].into_iter().map_while(format));
        let watch = |cpu| {
            let ring = Ring::map(open_event(watched.first()?, cpu, true)?, RING_BYTES).ok()?;
            let births = open_event(watched.get(1)?, cpu, false)?;
            sys::ask(births.as_fd(), sys::Request::WriteTo(ring.as_fd())).is_ok().then_some((ring, births))
        };
        let rings = cpus_that_are("online").into_iter().flatten().filter_map(watch).collect();
        Self { rings, watched, ..Self::default() }
    }

    /// Of an event that was not added, only the id of the thread that ran is changed.
    pub fn add_event(&mut self, format: &EventFormat) {
        let is_id = |field: &&Field| {
            let is_named_so = matches!(field.name.rsplit('_').next(), Some("pid" | "tid" | "tgid"))
                && !format.name.starts_with("sys_");
            is_named_so && matches!(field.content, Content::Integer(Integer { size: 4, .. }))
        };
        self.fields.insert(format.id, format.fields.iter().filter(is_id).cloned().collect());
    }

    pub fn of(&self, host_id: i32) -> i32 {
        self.by_host_id.get(&host_id).copied().unwrap_or(if host_id > 0 {
            host_id.saturating_add(OUTSIDE)
        } else {
            host_id
        })
    }

    /// Returns how many pages could not be read to their end.
    pub fn rewrite(&mut self, layout: PageLayout, spans: &mut [PageSpan], bytes: &mut Vec<u8>) -> u64 {
        self.learn();
        pages::rebuild(layout, spans, bytes, |record, page| {
            let mut data = record.data.to_vec();
            data[..Common::SIZE]
                .copy_from_slice(&Common { tid: self.of(record.common.tid), ..record.common }.to_bytes());
            for field in self.fields.get(&record.common.id).into_iter().flatten() {
                if let Some((range, id)) = field.location.range(record.data).zip(field.integer(record.data)) {
                    data[range].copy_from_slice(&self.of(id as i32).to_ne_bytes());
                }
            }
            page.push(record.timestamp_ns, &data);
            true
        })
    }

    pub fn learn(&mut self) {
        let word = |bytes: &[u8], index: usize| bytes.as_chunks().0.get(index).map_or(-1, |&it| i32::from_ne_bytes(it));
        let mut pairs = Vec::new();
        for (ring, _) in &mut self.rings {
            let (mut host_next, mut local_child) = (None, None);
            ring.drain(|kind, misc, body| match kind {
                // Our pid and tid of the thread that runs, the payload's size, and the payload.
                sys::PERF_RECORD_SAMPLE => {
                    let payload = body.get(12..).unwrap_or_default();
                    let Some(common) = Common::read(payload) else { return };
                    let field = |name| {
                        Some(self.watched.iter().find(|it| it.id == common.id)?.field(name)?.integer(payload)? as i32)
                    };
                    pairs.push((common.tid, word(body, 1)));
                    pairs.extend(field("pid").and_then(|child| Some((child, local_child.take()?))));
                    host_next = field("next_pid");
                }
                sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                    let is_out = u32::from(misc) & sys::PERF_RECORD_MISC_SWITCH_OUT != 0;
                    // A creator may be preempted between the two records of a birth.
                    local_child = None;
                    pairs.extend(host_next.take().filter(|_| is_out).map(|next| (next, word(body, 1))));
                }
                sys::PERF_RECORD_FORK => local_child = Some(word(body, 2)),
                _ => (host_next, local_child) = (None, None),
            });
        }
        // Zero is outside, and less is a thread that has ended.
        for (host, local) in pairs.into_iter().filter(|&(host, local)| host > 0 && local >= 0) {
            _ = if local == 0 { self.by_host_id.remove(&host) } else { self.by_host_id.insert(host, local) };
        }
    }
}

fn open_event(format: &EventFormat, cpu: u32, has_records: bool) -> Option<OwnedFd> {
    let mut attributes = sys::perf_event_attr {
        type_: sys::PERF_TYPE_TRACEPOINT,
        config: format.id.into(),
        sample_period: 1,
        sample_type: (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_RAW).into(),
        ..Default::default()
    };
    attributes.set_context_switch(has_records.into());
    attributes.set_task(has_records.into());
    sys::open(attributes, -1, cpu as i32, None).ok()
}
