//! Reads an input as the steps that an app takes.

/// Beyond its end it gives zeros, so that any bytes are a script.
pub struct Script<'a>(pub &'a [u8]);

impl<'a> Script<'a> {
    pub fn is_over(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count.min(self.0.len())).unwrap_or_default()
    }

    /// A little-endian number of `size` bytes.
    pub fn number(&mut self, size: usize) -> u64 {
        self.bytes(size).iter().rfold(0, |number, byte| number << 8 | u64::from(*byte))
    }
}
