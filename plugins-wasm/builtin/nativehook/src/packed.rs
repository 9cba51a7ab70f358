//! The sizes and stacks of a service's many blocks, in a word each.
//!
//! Each MiB of address space has a table of its own. So an address takes 20 bits, and a table that grows is small.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHashSet};

const PLACE_BITS: u32 = 20;
const SIZE_BITS: u32 = 20;
const STACK_BITS: u32 = 24;

/// From the lowest bit: the place in the region, which is the key, the size and the stack.
#[derive(Clone, Copy, Eq)]
struct Entry(u64);

impl Entry {
    fn place(self) -> u32 {
        self.0 as u32 & ((1 << PLACE_BITS) - 1)
    }

    fn size_and_stack(self) -> (u64, u32) {
        (self.0 >> PLACE_BITS & ((1 << SIZE_BITS) - 1), (self.0 >> (PLACE_BITS + SIZE_BITS)) as u32)
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.place() == other.place()
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.place());
    }
}

#[derive(Default)]
pub struct Packed {
    regions: FxHashMap<u64, FxHashSet<Entry>>,
    pub count: usize,
}

impl Packed {
    /// For an address that is not here. False if the block does not fit in a word.
    pub fn insert(&mut self, address: u64, size: u64, stack: u32) -> bool {
        if size >> SIZE_BITS != 0 || stack >> STACK_BITS != 0 {
            return false;
        }
        let region = self.regions.entry(address >> PLACE_BITS).or_default();
        if region.len() == region.capacity() {
            // Left to itself, a table that is only half full may double, to be rid of the marks of removed entries.
            let mut fresh = FxHashSet::with_capacity_and_hasher(region.len() * 5 / 4 + 1, Default::default());
            fresh.extend(region.drain());
            *region = fresh;
        }
        let place = u64::from(Entry(address).place());
        region.insert(Entry(place | size << PLACE_BITS | u64::from(stack) << (PLACE_BITS + SIZE_BITS)));
        self.count += 1;
        true
    }

    /// The block's size and stack.
    pub fn remove(&mut self, address: u64) -> Option<(u64, u32)> {
        let region = self.regions.get_mut(&(address >> PLACE_BITS))?;
        let entry = region.take(&Entry(address))?;
        self.count -= 1;
        if region.len() + 16 < region.capacity() / 4 {
            region.shrink_to(region.len() * 5 / 4);
        }
        Some(entry.size_and_stack())
    }

    /// Each address, with its size and stack.
    pub fn into_blocks(self) -> impl Iterator<Item = (u64, (u64, u32))> {
        self.regions.into_iter().flat_map(|(region, entries)| {
            let address = move |entry: Entry| region << PLACE_BITS | u64::from(entry.place());
            entries.into_iter().map(move |entry| (address(entry), entry.size_and_stack()))
        })
    }
}

#[test]
fn blocks_that_come_and_go_are_found_again_and_take_under_32_bytes() {
    let address = |number: u64| (0x7f12 << 32) + number * 7919 % 100_003 * 48;
    let block = |number: u64| (number * 31 % (1 << SIZE_BITS), (number * 977 % (1 << STACK_BITS)) as u32);
    for live in [9_000, 17_000, 33_000, 50_000] {
        let mut packed = Packed::default();
        for number in 0..4 * live {
            assert!(packed.insert(address(number), block(number).0, block(number).1));
            if let Some(old) = number.checked_sub(live) {
                assert_eq!([(); 2].map(|()| packed.remove(address(old))), [Some(block(old)), None]);
            }
        }
        let slots: usize = packed.regions.values().map(|region| region.capacity().next_power_of_two()).sum();
        assert!(9 * slots < 32 * packed.count, "{slots} slots for {live}");
        let left: FxHashMap<_, _> = packed.into_blocks().collect();
        assert_eq!(left, (3 * live..4 * live).map(|number| (address(number), block(number))).collect());
    }
    assert!(!Packed::default().insert(0, 1 << SIZE_BITS, 0) && !Packed::default().insert(0, 0, 1 << STACK_BITS));
}
