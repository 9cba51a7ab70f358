//! Bytes and blocks together.

use std::ops::{AddAssign, Sub};

/// Real numbers, since a sampled block stands for a fraction of others. Whole numbers stay exact.
#[derive(Debug, Clone, Copy, Default)]
pub struct Amount {
    pub bytes: f64,
    pub count: f64,
}

impl Amount {
    /// The bytes and the count.
    pub fn rounded(self) -> (u64, u64) {
        (self.bytes.round() as u64, self.count.round() as u64)
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = Self { bytes: self.bytes + other.bytes, count: self.count + other.count };
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, count: self.count - other.count }
    }
}
