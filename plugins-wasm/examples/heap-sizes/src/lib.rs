//! Counts the blocks that processes allocate, by size.

use std::collections::BTreeMap;

use hiprofiler_sdk::heap::{EventKind, Options, Reader};
use hiprofiler_sdk::{Output, Plugin, Result, Wake, export_plugin};

use messages::heap_sizes::histogram::Bucket;
use messages::heap_sizes::{Config, Histogram};

hiprofiler_sdk::include_messages!();

struct HeapSizes {
    reader: Reader,
    buckets: BTreeMap<u64, Bucket>,
}

impl Plugin for HeapSizes {
    type Config = Config;
    type Report = Histogram;

    fn start(config: Config) -> Result<Self> {
        // Stacks are not needed, and one frame is the cheapest.
        let options =
            Options { pids: config.pid, name: config.name, mappings: false, max_frames: 1, ..Options::default() };
        Ok(Self { reader: Reader::open(&options)?, buckets: BTreeMap::new() })
    }

    fn report(&mut self, why: Wake) -> Result<Option<Histogram>> {
        for event in self.reader.read()?.events.iter().filter(|event| event.kind == EventKind::Allocate) {
            let up_to_bytes = event.size.next_power_of_two();
            let bucket = self.buckets.entry(up_to_bytes).or_insert(Bucket { up_to_bytes, blocks: 0, bytes: 0 });
            bucket.blocks += 1;
            bucket.bytes += event.size;
        }
        Ok(if why == Wake::Interval { self.take() } else { None })
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.take().inspect(|histogram| Output::main().write(histogram));
        Ok(())
    }
}

impl HeapSizes {
    fn take(&mut self) -> Option<Histogram> {
        let buckets: Vec<_> = std::mem::take(&mut self.buckets).into_values().collect();
        (!buckets.is_empty()).then_some(Histogram { buckets })
    }
}

export_plugin!(HeapSizes);
