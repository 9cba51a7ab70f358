//! Keeps a capture from filling its disk, which would harm every other program that writes there.

use std::time::{Duration, Instant};

use hiprofiler_portable::{Open, Space};

const LARGEST_RESERVE_BYTES: u64 = 512 << 20;
/// Asking can take a round trip to a server, so an answer serves for this long, or for a small share of the reserve.
const MEASUREMENT_LIFE: Duration = Duration::from_millis(200);

/// The bytes of a disk that are never written.
#[derive(Debug, Clone, Copy)]
pub struct Reserve(u64);

impl Reserve {
    /// A disk that is nearly full already can still take a trace, since that may be just when one is needed.
    pub fn for_disk_of(file: impl Open) -> Self {
        Self(Space::of(file).map_or(0, |Space { size, free }| (size / 20).min(free / 4).min(LARGEST_RESERVE_BYTES)))
    }

    pub fn allows(self, file: impl Open, bytes: u64) -> bool {
        free_bytes(file).saturating_sub(self.0) >= bytes
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Room {
    Plenty,
    /// The capture must stop. What is on its way is still written.
    Scarce,
    /// Only this many of the bytes fit, and after them only the receipt.
    Only(u64),
}

/// Follows the free space of one disk.
#[derive(Debug, Default)]
pub struct Gauge {
    measured: Option<(Instant, u64)>,
    written_since: u64,
}

impl Gauge {
    /// The room that there is if `bytes` are written now, and `owed` later.
    pub fn room_after(&mut self, Reserve(reserve): Reserve, file: impl Open, bytes: u64, owed: u64) -> Room {
        let recent =
            self.measured.filter(|(at, _)| at.elapsed() < MEASUREMENT_LIFE && self.written_since < reserve / 16);
        let (_, free) = recent.unwrap_or_else(|| {
            self.written_since = 0;
            *self.measured.insert((Instant::now(), free_bytes(file)))
        });
        let spare = free.saturating_sub(self.written_since + reserve);
        self.written_since += bytes;
        // Records matter more than the copy that SmartPerf needs, so none is dropped for its sake.
        match spare.checked_sub(bytes) {
            Some(left) if left >= reserve + owed => Room::Plenty,
            Some(_) => Room::Scarce,
            None => Room::Only(spare),
        }
    }
}

fn free_bytes(file: impl Open) -> u64 {
    Space::of(file).map_or(u64::MAX, |disk| disk.free)
}
