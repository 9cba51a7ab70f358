//! From the kernel's record of a hit to what a plugin may see of it.

use std::hash::{BuildHasher, RandomState};

use hiprofiler_contract::perf::{Beginning, Ending, Probe};
use hiprofiler_ftrace_format::{Common, Location, Record, until_nul};
use hiprofiler_ftrace_probe::Concealer;
use rustc_hash::FxHashSet;

use super::fields::WORDS;
use super::{Layout, Probes};

const MOST_OPEN: usize = 1 << 20;
const MOST_TEXT_BYTES: usize = 1024;

pub struct Hits {
    /// What tells a call holds a word of the stack, which only a keyed hash of it hides.
    key: RandomState,
    /// The calls that are under way. An exit that a tail call reaches also fires for calls that were never granted.
    open: FxHashSet<u64>,
    concealer: Option<Concealer>,
}

impl Hits {
    pub fn new(probes: &Probes) -> Self {
        Self { key: RandomState::new(), open: FxHashSet::default(), concealer: probes.concealer() }
    }

    /// The site and the payload. `None` for a hit that is of no probed call.
    pub fn read(
        &mut self,
        probes: &Probes,
        asked: &[Probe],
        event: usize,
        [pid, tid, cpu]: [u32; 3],
        data: &[u8],
    ) -> Option<(usize, Vec<u8>)> {
        let event = probes.events.get(event)?;
        let asked = &asked[event.probe];
        let start = match (event.layout, &mut self.concealer) {
            (Layout::Ours(start), _) => start,
            (Layout::Tracepoint(site), _) if !asked.arguments => return Some((site, Vec::new())),
            (Layout::Tracepoint(site), None) => return Some((site, data.into())),
            (Layout::Tracepoint(site), Some(concealer)) => {
                return Some((
                    site,
                    concealer.conceal(Record { timestamp_ns: 0, common: Common::read(data)?, data }).into(),
                ));
            }
        };
        let (number, rest) = data.get(start..)?.split_first_chunk()?;
        let number = u32::from_le_bytes(*number) as usize;
        let (site, words) = (probes.told.sites.get(number)?, rest.as_chunks().0.first_chunk::<WORDS>()?);
        let [first, second, values @ ..] = words.map(u64::from_le_bytes);
        // Each CPU's idle thread has the id 0.
        let thread = (first == 0).then_some((tid, if tid == 0 { cpu } else { 0 }));
        let call = self.key.hash_one((event.probe, pid, thread, first, second));
        if !probes.told.probed[site.probed as usize].nests && site.beginning != Beginning::Point {
            if self.open.len() == MOST_OPEN {
                self.open.clear();
            }
            self.open.extend((site.beginning == Beginning::Call).then_some(call));
            let is_last = matches!(site.ending, Ending::Returns | Ending::Leaves);
            if is_last { self.open.remove(&call) } else { self.open.contains(&call) }.then_some(())?;
        }
        let mut payload = call.to_le_bytes().to_vec();
        if asked.arguments || asked.text_argument.is_some() {
            payload.extend(values.map(u64::to_le_bytes).as_flattened());
            let text =
                Location::Dynamic { offset: (start + 4 + 8 * WORDS) as u16 }.bytes(data).filter(|_| event.has_text);
            payload.extend(until_nul(text.unwrap_or_default()).iter().take(MOST_TEXT_BYTES));
        }
        Some((number, payload))
    }
}
