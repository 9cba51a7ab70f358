//! Reads little-endian fields, and gives `None` at the end.

#[derive(Debug, Clone, Copy, Default)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    pub fn u16(&mut self) -> Option<u16> {
        Some(u16::from_le_bytes(self.take(2)?.try_into().ok()?))
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.take(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.take(8)?.try_into().ok()?))
    }

    pub fn words(&mut self, count: u64) -> Option<&'a [[u8; 8]]> {
        Some(self.take(count.checked_mul(8)?)?.as_chunks().0)
    }

    /// A 32-bit length and that many bytes.
    pub fn sized(&mut self) -> Option<&'a [u8]> {
        let size = self.u32()?;
        self.take(size.into())
    }

    /// The same, as text that ends at its first NUL.
    pub fn sized_text(&mut self) -> Option<String> {
        Some(Fields(self.sized()?).text())
    }

    /// Text up to a NUL, or to the end.
    pub fn text(&mut self) -> String {
        let mut parts = self.0.splitn(2, |&byte| byte == 0);
        let text = parts.next().unwrap_or_default();
        self.0 = parts.next().unwrap_or_default();
        String::from_utf8_lossy(text).into()
    }
}
