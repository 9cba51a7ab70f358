//! What one stack of one process did.

use super::amount::Amount;
use super::changes::Change;

/// Into how many equal times the capture is cut, to judge growth.
pub const SLICES: usize = 8;

#[derive(Debug, Default)]
pub struct Site {
    pub allocated: Amount,
    released: Amount,
    pub short_lived: Amount,
    pub at_peak: Amount,
    /// The fewest bytes that it held in each slice so far.
    floors: Vec<f64>,
}

impl Site {
    pub fn live(&self) -> Amount {
        self.allocated - self.released
    }

    pub fn take(&mut self, change: &Change, slice: usize) {
        self.floors.resize(self.floors.len().max(slice + 1), self.live().bytes);
        self.allocated += change.gained;
        self.released += change.lost;
        if change.ends_short_life {
            self.short_lived += change.lost;
        }
        self.floors[slice] = self.floors[slice].min(self.live().bytes);
    }

    pub fn finish(&mut self) {
        self.floors.resize(SLICES, self.live().bytes);
    }

    /// By how many bytes it grew in each slice of the second half, if it keeps growing.
    ///
    /// What is held at the end does not tell a leak from a cache or from requests in flight. But a cache levels off,
    /// and requests come and go, while under a leak the least that is held rises from slice to slice, to the end.
    pub fn growth(&self) -> Option<f64> {
        let rises: Vec<bool> = self.floors.windows(2).map(|pair| pair[1] >= pair[0] + 1.0).collect();
        let never_falls = self.floors.windows(2).all(|pair| pair[1] > pair[0] - 1.0);
        let is_steady =
            rises.iter().filter(|&&rises| rises).count() >= SLICES / 2 && rises[SLICES - 3..].contains(&true);
        (never_falls && is_steady)
            .then(|| (self.floors[SLICES - 1] - self.floors[SLICES / 2 - 1]) / (SLICES / 2) as f64)
    }
}

#[test]
fn only_a_floor_that_rises_to_the_end_is_growth() {
    let growth = |floors: [u32; SLICES]| Site { floors: floors.map(f64::from).into(), ..Site::default() }.growth();
    assert_eq!(growth([0, 10, 20, 30, 40, 50, 60, 70]), Some(10.0));
    assert_eq!(growth([0, 10, 20, 30, 40, 40, 40, 40]), None);
    assert_eq!(growth([0, 10, 5, 20, 10, 30, 20, 40]), None);
    assert_eq!(growth([0, 0, 0, 0, 0, 0, 0, 90]), None);
}
