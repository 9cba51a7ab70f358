//! Puts the events of all CPUs in order of time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use crate::{Cursor, Page, PageError, PageLayout, Record};

/// Holds pages until no earlier event can arrive from another CPU.
#[derive(Debug, Default)]
pub struct Merger {
    /// By CPU number.
    queues: Vec<VecDeque<Pending>>,
    /// Each CPU that has pages, under a time that its next event is not before.
    earliest: BinaryHeap<Reverse<(u64, u32)>>,
}

#[derive(Debug)]
struct Pending {
    /// A whole batch, or a copy of this page's entries.
    bytes: Rc<Vec<u8>>,
    entries: Range<usize>,
    cursor: Cursor,
}

impl Merger {
    /// Adds a CPU's next page, which is the part `span` of a batch. Returns [`Page::follows_loss`].
    pub fn push(
        &mut self,
        cpu: u16,
        layout: PageLayout,
        batch: &Rc<Vec<u8>>,
        span: Range<usize>,
    ) -> Result<bool, PageError> {
        let start = span.start + layout.header_size();
        let page = Page::parse(layout, batch.get(span).ok_or(PageError::CutPage)?)?;
        if self.queues.len() <= cpu.into() {
            self.queues.resize_with(usize::from(cpu) + 1, VecDeque::new);
        }
        let queue = &mut self.queues[usize::from(cpu)];
        if queue.is_empty() {
            self.earliest.push(Reverse((page.timestamp_ns, cpu.into())));
        }
        let entries = start..start + page.entries.len();
        queue.push_back(Pending { bytes: batch.clone(), entries, cursor: Cursor::new(page.timestamp_ns) });
        Ok(page.follows_loss)
    }

    /// Hands over each event up to `until_ns`, with its CPU. Returns how many pages were cut short by a fault.
    #[inline]
    pub fn drain(&mut self, until_ns: u64, mut visit: impl FnMut(u32, Record)) -> u64 {
        let mut faults = 0;
        while let Some(&Reverse((_, cpu))) = self.earliest.peek().filter(|first| first.0.0 <= until_ns) {
            self.earliest.pop();
            // This CPU runs on, at no cost in the heap, until another has an earlier event.
            // Of two at one time, that of the lower CPU is first.
            let limit = |&Reverse((time_ns, other)): &Reverse<(u64, u32)>| time_ns - u64::from(other < cpu);
            let limit_ns = self.earliest.peek().map_or(until_ns, limit).min(until_ns);
            let queue = &mut self.queues[cpu as usize];
            'cpu: while let Some(page) = queue.front_mut() {
                let (mut cursor, entries) = (page.cursor, &page.bytes[page.entries.clone()]);
                loop {
                    let before = cursor;
                    match cursor.next(entries) {
                        Ok(Some(record)) if record.timestamp_ns <= limit_ns => visit(cpu, record),
                        Ok(Some(later)) => {
                            page.cursor = before;
                            self.earliest.push(Reverse((later.timestamp_ns, cpu)));
                            break 'cpu;
                        }
                        Ok(None) => break,
                        Err(_) => faults += 1,
                    }
                }
                queue.pop_front();
            }
        }
        self.release_batches();
        faults
    }

    /// Copies the pages that are held back, or each CPU could keep a whole batch alive with one.
    fn release_batches(&mut self) {
        for page in self.queues.iter_mut().flatten().filter(|page| page.entries.start != 0) {
            page.bytes = Rc::new(page.bytes[page.entries.clone()].to_vec());
            page.entries = 0..page.bytes.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::PageBuilder;

    const LAYOUT: PageLayout = PageLayout { long_size: 8, page_size: 4096 };

    fn push(merger: &mut Merger, cpu: u16, page: Vec<u8>) {
        let batch = Rc::new([&[0xff; 4], page.as_slice(), &[0xff; 4]].concat());
        assert_eq!(merger.push(cpu, LAYOUT, &batch, 4..4 + page.len()), Ok(false));
    }

    proptest! {
        #[test]
        fn events_come_out_once_and_in_order(times in prop::collection::vec((0..500u64, 0..4u16), 0..80), until in 0..500u64) {
            let mut times = times;
            times.sort();
            let mut merger = Merger::default();
            for cpu in 0..4 {
                let own: Vec<u64> = times.iter().filter(|event| event.1 == cpu).map(|event| event.0).collect();
                for page in own.chunks(5) {
                    let mut builder = PageBuilder::new(LAYOUT, page[0]);
                    for &time in page {
                        builder.push(time, &[0; 8]);
                    }
                    push(&mut merger, cpu, builder.finish(false));
                }
            }
            let mut merged = Vec::new();
            merger.drain(until, |cpu, record| merged.push((record.timestamp_ns, cpu as u16)));
            prop_assert_eq!(merged.len(), times.iter().filter(|event| event.0 <= until).count());
            merger.drain(u64::MAX, |cpu, record| merged.push((record.timestamp_ns, cpu as u16)));
            prop_assert_eq!(merged, times);
        }
    }

    #[test]
    fn a_fault_costs_only_the_rest_of_its_page() {
        let mut merger = Merger::default();
        for time in [10, 20] {
            let mut builder = PageBuilder::new(LAYOUT, time);
            let bytes = builder.push(time, &[0; 8]).push(time + 1, &[0; 4]).push(time + 2, &[0; 8]).finish(false);
            push(&mut merger, 0, bytes);
        }
        let mut times = Vec::new();
        assert_eq!(merger.drain(u64::MAX, |_, record| times.push(record.timestamp_ns)), 2);
        assert_eq!(times, [10, 20]);
    }
}
