//! Pairs the hits of probes into calls.
//!
//! A call is known by its place on the stack, so recursion needs no care, and one that a `longjmp` or an exception has
//! left can never be taken for another.

use std::collections::BTreeMap;
use std::fmt::Write;

use hiprofiler_sdk::ftrace::format::{self, EventFormat};
use hiprofiler_sdk::perf::{Beginning, Ending, Entry, Moment, Probes};
use hiprofiler_sdk::probing::Hit;

use crate::count_loss;
use crate::log::{Call, Kind, Log, Name, Span};

const MOST_OPEN: usize = 200_000;
const NEVER_RETURNED: &str = "they never returned, as after a longjmp, an exception or an exit";

struct Open {
    probed: u32,
    pid: u32,
    tid: u32,
    start_ns: u64,
    arguments: String,
}

/// The calls that share a word: a function with those that it has tail-called, or all of one goroutine's.
#[derive(Default)]
struct Chain {
    calls: Vec<Open>,
    /// The latest hit, if it neither began nor ended a call.
    mark: Option<(Ending, Moment)>,
}

pub struct Functions {
    open: BTreeMap<u64, Chain>,
    /// By `probed`: its text, and a tracepoint's format.
    probed: Vec<(String, Option<EventFormat>)>,
    names: BTreeMap<(u32, bool), Name>,
    text_argument: Option<usize>,
    has_stacks: bool,
}

impl Functions {
    pub fn new(probes: &Probes, text_argument: Option<u32>, has_stacks: bool) -> Self {
        let probed = probes.probed.iter().map(|it| (it.name.clone(), EventFormat::parse(&it.format, 8).ok())).collect();
        Self {
            open: BTreeMap::new(),
            probed,
            names: BTreeMap::new(),
            text_argument: text_argument.map(|it| it as usize),
            has_stacks,
        }
    }

    pub fn follow(&mut self, entry: &Entry, hit: Hit<'_>, probes: &Probes, log: &mut Log) {
        let (&Entry { pid, tid, time_ns, .. }, site) = (entry, hit.site);
        let now = Moment { tid, time_ns };
        if site.beginning == Beginning::Point {
            let span =
                Span { name: log.name(Kind::Point, &hit.probed.name), pid, tid, start_ns: time_ns, end_ns: time_ns };
            return log.keep(Call {
                span,
                arguments: self.arguments(hit),
                samples: Vec::from_iter(self.has_stacks.then_some(now)),
            });
        }
        if self.open.len() == MOST_OPEN {
            self.forget("too many were under way at once", log);
        }
        let mut chain = self.open.remove(&hit.call()).unwrap_or_default();
        if site.beginning == Beginning::Call {
            let is_handed_over = matches!(chain.mark, Some((Ending::HandsOver, _)));
            if !is_handed_over && !hit.probed.nests {
                self.abandon(std::mem::take(&mut chain), NEVER_RETURNED, log);
            }
            // A loop may run through a function's first instruction, and Go begins a call again on a larger stack.
            if !(is_handed_over && chain.calls.last().is_some_and(|call| call.probed == site.probed)) {
                chain.calls.push(Open {
                    probed: site.probed,
                    pid,
                    tid,
                    start_ns: time_ns,
                    arguments: self.arguments(hit),
                });
            }
        }
        chain.mark = matches!(site.ending, Ending::HandsOver | Ending::MayLeave).then_some((site.ending, now));
        if matches!(site.ending, Ending::Returns | Ending::Leaves) {
            let mut ended = std::mem::take(&mut chain.calls);
            if hit.probed.nests {
                let at = ended.iter().rposition(|call| call.probed == site.probed);
                chain.calls = ended.drain(..at.unwrap_or(ended.len())).collect();
                count_loss(NEVER_RETURNED, ended.drain(ended.len().min(1)..).count());
            }
            for mut call in ended {
                let has_returned = site.ending == Ending::Returns;
                if let Some(result) = hit
                    .result(&probes.probed[call.probed as usize])
                    .filter(|_| has_returned && site.beginning == Beginning::Nothing)
                {
                    _ = write!(call.arguments, " result={result}");
                }
                self.end(call, now, has_returned, log);
            }
        }
        if !chain.calls.is_empty() {
            self.open.insert(hit.call(), chain);
        }
    }

    fn arguments(&self, hit: Hit<'_>) -> String {
        let mut text = String::new();
        for field in self.probed[hit.site.probed as usize].1.iter().flat_map(|format| &format.fields) {
            _ = match field.value(hit.raw) {
                Some(format::Value::Signed(number)) => write!(text, " {}={number}", field.name),
                Some(format::Value::Unsigned(address @ 0x10_0000_0000..)) => {
                    write!(text, " {}={address:#x}", field.name)
                }
                Some(format::Value::Unsigned(number)) => write!(text, " {}={number}", field.name),
                Some(format::Value::Text(bytes)) => {
                    write!(text, " {}={:?}", field.name, String::from_utf8_lossy(bytes))
                }
                Some(format::Value::Array(numbers)) => write!(text, " {}={:?}", field.name, Vec::from_iter(numbers)),
                Some(format::Value::Bytes(bytes)) => write!(text, " {}={bytes:?}", field.name),
                None => Ok(()),
            };
        }
        for (index, value) in hit.arguments().enumerate().filter_map(|(index, value)| Some((index, value?))) {
            _ = match Some(index) == self.text_argument && !hit.text().is_empty() {
                true => write!(text, " arg{index}={:?}", hit.text()),
                false => write!(text, " arg{index}={value}"),
            };
        }
        text.trim_start().into()
    }

    /// One that went on in code with no probes gets a name of its own, since its time is only a part of the call's.
    fn end(
        &mut self,
        Open { probed, pid, tid, start_ns, arguments }: Open,
        at: Moment,
        has_returned: bool,
        log: &mut Log,
    ) {
        let name = *self.names.entry((probed, has_returned)).or_insert_with(|| {
            let text = &self.probed[probed as usize].0;
            log.name(Kind::Probe, &format!("{text}{}", if has_returned { "" } else { ", until its tail call" }))
        });
        let span = Span { name, pid, tid, start_ns, end_ns: at.time_ns };
        if log.count(span).0 {
            log.keep(Call {
                span,
                arguments: arguments.trim_start().into(),
                samples: Vec::from_iter(self.has_stacks.then_some(at)),
            });
        }
    }

    fn abandon(&mut self, chain: Chain, cause: &str, log: &mut Log) {
        match chain.mark {
            Some((Ending::MayLeave, at)) if cause == NEVER_RETURNED => {
                chain.calls.into_iter().for_each(|call| self.end(call, at, false, log))
            }
            _ => count_loss(cause, chain.calls.len()),
        }
    }

    fn abandon_where(&mut self, is_over: impl Fn(&Open) -> bool, cause: &str, log: &mut Log) {
        let over = Vec::from_iter(self.open.extract_if(.., |_, chain| chain.calls.iter().all(&is_over)));
        over.into_iter().for_each(|(_, chain)| self.abandon(chain, cause, log));
    }

    pub fn end_thread(&mut self, tid: u32, log: &mut Log) {
        self.abandon_where(|call| call.tid == tid, NEVER_RETURNED, log);
    }

    pub fn end_program(&mut self, pid: u32, log: &mut Log) {
        self.abandon_where(|call| call.pid == pid, NEVER_RETURNED, log);
    }

    pub fn forget(&mut self, cause: &str, log: &mut Log) {
        self.abandon_where(|_| true, cause, log);
    }
}
