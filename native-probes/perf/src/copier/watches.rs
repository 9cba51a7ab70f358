//! What is to be copied for each thread.

use std::collections::{BTreeMap, BTreeSet};

use hiprofiler_contract::unwinding::{Link, Mark, Piece, Watch};

use super::program::{MOST_LINKS, MOST_PAGES, MOST_PIECES, PIECE_BYTES, Recipe};
use crate::memory;

/// A pid, and a tid or zero.
type Key = (u32, u32);

#[derive(Default)]
pub struct Watches {
    chains: BTreeMap<Key, Watch>,
    /// The latest first.
    pages: BTreeMap<Key, Vec<u64>>,
    changed: BTreeSet<Key>,
}

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.chains.is_empty() && self.pages.is_empty()
    }

    /// False if it breaks the limits of the WIT.
    pub fn set_chain(&mut self, pid: u32, watch: Watch) -> bool {
        let fits =
            |it: &Link| usize::from(it.bytes) <= PIECE_BYTES && it.next <= it.bytes.saturating_sub(8) && it.bytes >= 8;
        let (key, is_valid) = ((pid, watch.tid), watch.links.len() <= MOST_LINKS && watch.links.iter().all(fits));
        if is_valid {
            self.changed.insert(key);
            // A thread with pages of its own has a copy of its process's chain.
            self.changed.extend(self.pages.range(key..=(pid, u32::MAX)).filter(|_| key.1 == 0).map(|(key, _)| key));
            _ = if watch.links.is_empty() { self.chains.remove(&key) } else { self.chains.insert(key, watch) };
        }
        is_valid
    }

    /// A forked child has its parent's memory, at the same addresses.
    pub fn inherit(&mut self, parent: u32, child: u32) {
        self.chains.get(&(parent, 0)).cloned().map(|watch| self.set_chain(child, watch));
    }

    /// They push out those that were wanted longest ago.
    pub fn add_pages(&mut self, key: Key, new: &[u64]) {
        let pages = self.pages.entry(key).or_default();
        pages.retain(|page| !new.contains(page));
        pages.splice(..0, new.iter().copied());
        pages.truncate(MOST_PAGES);
        self.changed.insert(key);
    }

    /// With no `tid`, of the whole process.
    pub fn forget(&mut self, pid: u32, tid: Option<u32>) {
        let keys = (pid, tid.unwrap_or(0))..=(pid, tid.unwrap_or(u32::MAX));
        self.changed.extend(self.chains.extract_if(keys.clone(), |_, _| true).map(|(key, _)| key));
        self.changed.extend(self.pages.extract_if(keys, |_, _| true).map(|(key, _)| key));
    }

    fn chain(&self, (pid, tid): Key) -> Option<&Watch> {
        self.chains.get(&(pid, tid)).or(self.chains.get(&(pid, 0)))
    }

    /// Does what the kernel would, for a thread that stays asleep meanwhile.
    pub fn copy_now(&self, pid: u32, tid: u32) -> Vec<Piece> {
        let Some(watch) = self.chain((pid, tid)) else { return Vec::new() };
        let mut pointer = watch.start;
        let piece = |link: &Link| {
            let address = pointer.checked_add(link.offset.into()).filter(|_| pointer != 0)?;
            let bytes = memory::read(tid, address, link.bytes.into());
            pointer = u64::from_ne_bytes(*bytes.get(link.next.into()..)?.first_chunk()?);
            (bytes.len() == usize::from(link.bytes)).then_some(Piece {
                mark: watch.mark.and_then(|it| mark_of(tid, &bytes, it)).unwrap_or(0),
                address,
                bytes,
            })
        };
        links_of(watch).take(MOST_PIECES).map_while(piece).collect()
    }

    pub(super) fn take_changes(&mut self) -> impl Iterator<Item = (Key, Option<Recipe>)> {
        let recipe = |key: Key| {
            let mut recipe = Recipe::default();
            let (chain, pages) = recipe.split_at_mut(1 + MOST_LINKS);
            let word = |it: &Link| u64::from(it.offset) | u64::from(it.bytes) << 32 | u64::from(it.next) << 48;
            let words =
                self.chain(key).into_iter().flat_map(|it| std::iter::once(it.start).chain(links_of(it).map(word)));
            chain.iter_mut().zip(words).for_each(|(place, word)| *place = word);
            pages.iter_mut().zip(self.pages.get(&key).into_iter().flatten()).for_each(|(place, page)| *place = *page);
            let mark = self.chain(key).and_then(|it| it.mark).unwrap_or(Mark { at: u16::MAX, first: 0, second: 0 });
            recipe[recipe.len() - 1] = u64::from(mark.at) | u64::from(mark.first) << 16 | u64::from(mark.second) << 32;
            (key, (self.chains.contains_key(&key) || self.pages.contains_key(&key)).then_some(recipe))
        };
        let changes = Vec::from_iter(self.changed.iter().copied().map(recipe));
        self.changed.clear();
        changes.into_iter()
    }
}

fn mark_of(tid: u32, piece: &[u8], Mark { at, first, second }: Mark) -> Option<u64> {
    let word = |bytes: &[u8]| bytes.first_chunk().copied().map(u64::from_ne_bytes);
    let step = |pointer: u64, offset: u16| word(&memory::read(tid, pointer.wrapping_add(offset.into()), 8));
    step(step(word(piece.get(at.into()..)?)? & !3, first)?, second)
}

/// Without end.
fn links_of(watch: &Watch) -> impl Iterator<Item = &Link> {
    watch.links.iter().chain(watch.links.last().into_iter().cycle())
}
