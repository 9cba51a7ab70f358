//! What one process has mapped.

use crate::Location;

/// A range of addresses that shows part of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Where `start` is.
    pub location: Location,
}

impl Region {
    fn locate(&self, address: u64) -> Location {
        Location { offset: self.location.offset.wrapping_add(address - self.start), ..self.location }
    }
}

/// One process's code at one time.
#[derive(Debug, Clone, Default)]
pub struct Space {
    /// Sorted, and never overlapping.
    regions: Vec<Region>,
}

impl Space {
    /// Adds a region, and keeps only those parts of earlier ones that it does not cover.
    pub fn insert(&mut self, new: Region) {
        if new.start >= new.end {
            return;
        }
        let first = self.regions.partition_point(|old| old.end <= new.start);
        let after = self.regions.partition_point(|old| old.start < new.end);
        let covered = &self.regions[first..after];
        let head = covered.first().filter(|old| old.start < new.start).map(|old| Region { end: new.start, ..*old });
        let tail = covered.last().filter(|old| old.end > new.end);
        let tail = tail.map(|old| Region { start: new.end, end: old.end, location: old.locate(new.end) });
        self.regions.splice(first..after, head.into_iter().chain([new]).chain(tail));
    }

    /// Where an address is, if it is mapped.
    pub fn locate(&self, address: u64) -> Option<Location> {
        let region = self.regions.get(self.regions.partition_point(|region| region.end <= address))?;
        (region.start <= address).then(|| region.locate(address))
    }

    /// In the order of their addresses.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }
}
