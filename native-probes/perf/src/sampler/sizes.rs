//! How large each CPU's rings are. The kernel pins them, so all of them together have a limit.

use super::plan::Channel;
use super::{CallGraph, Options};

/// What `buffer_pages` counts, whatever the machine's pages are, so that a config means the same everywhere.
pub const PAGE_BYTES: usize = 4096;
const TASK_BYTES: usize = 256 << 10;
const SWITCH_BYTES: usize = 512 << 10;
const MOST_BYTES: usize = 1 << 30;
/// The rings take at most the machine's memory over this.
const MEMORY_SHARE: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    asked: usize,
    samples: usize,
    least: usize,
    machine_page: usize,
}

impl Sizes {
    pub fn new(options: &Options, machine_page: usize) -> Self {
        let is_dwarf = options.call_graph == CallGraph::Dwarf;
        let default = if is_dwarf || !options.probes.is_empty() { 4 << 20 } else { 1 << 20 };
        // A server may switch some ten thousand times a second, and each switch takes the room of a whole stack.
        let default = if is_dwarf && options.lazy_stacks && options.off_cpu { 16 << 20 } else { default };
        let asked = if options.buffer_pages == 0 { default } else { options.buffer_pages as usize * PAGE_BYTES };
        let two_stacks = if is_dwarf { 2 * options.stack_bytes as usize } else { 0 };
        let least = (two_stacks + PAGE_BYTES).next_power_of_two();
        Self { asked, samples: asked.max(least), least, machine_page }
    }

    /// As large as the machine can spare. `rings` has the channel of each.
    pub fn within(self, memory_bytes: usize, rings: &[Channel]) -> Self {
        let total: usize = rings.iter().map(|&channel| self.machine_page + self.of(channel)).sum();
        let smaller = self.halved().filter(|_| total > MOST_BYTES.min(memory_bytes / MEMORY_SHARE));
        smaller.map_or(self, |smaller| smaller.within(memory_bytes, rings))
    }

    pub fn halved(self) -> Option<Self> {
        (self.samples > self.least).then_some(Self { samples: self.samples / 2, ..self })
    }

    /// A power of two, and whole pages of the machine.
    pub fn of(self, channel: Channel) -> usize {
        let is_tight = 4 * self.samples < self.asked;
        let most = if is_tight { (self.samples / 4).max(2 * PAGE_BYTES) } else { usize::MAX };
        let bytes = match channel {
            Channel::Tasks => TASK_BYTES.min(most),
            Channel::Switches => SWITCH_BYTES.min(most),
            Channel::Samples | Channel::Hits => self.samples,
        };
        bytes.max(self.machine_page)
    }

    /// Of a ring for samples, as `buffer_pages` counts them.
    pub fn pages(self) -> u32 {
        (self.samples / PAGE_BYTES) as u32
    }
}

#[test]
fn rings_do_not_grow_with_the_page_size_and_together_stay_within_the_machines_means() {
    let dwarf = Options { call_graph: CallGraph::Dwarf, stack_bytes: 65528, ..Options::default() };
    let kib = |options: &Options, page: usize, cpus: usize, memory_mib: usize| {
        let channels = [Channel::Tasks, Channel::Switches, Channel::Samples];
        let sizes = Sizes::new(options, page).within(memory_mib << 20, &channels.repeat(cpus));
        channels.map(|channel| sizes.of(channel) >> 10)
    };
    assert_eq!([4096, 16384, 65536].map(|page| kib(&dwarf, page, 8, 8192)), [[256, 512, 4096]; 3]);
    assert_eq!(kib(&dwarf, 65536, 256, 1 << 20), [256, 512, 2048]);
    assert_eq!(kib(&dwarf, 4096, 4, 256), [256, 512, 1024]);
    assert_eq!(kib(&dwarf, 4096, 64, 256), [64, 64, 256]);
    assert_eq!(kib(&Options { buffer_pages: 2, ..Options::default() }, 65536, 8, 8192), [256, 512, 64]);
}
