//! The header of a section. All numbers are little-endian and unaligned.

/// The size of every header.
pub const HEADER_SIZE: usize = 1024;
/// The first bytes of every header.
pub const MAGIC: &[u8; 8] = b"OHOSPROF";

const VERSION: u32 = 0x0001_0000;

const LENGTH_AT: usize = 8;
const VERSION_AT: usize = 16;
const SEGMENTS_AT: usize = 20;
const DIGEST_AT: usize = 24;
const KIND_AT: usize = 56;
const CLOCKS_AT: usize = 60;
const NAME: std::ops::Range<usize> = 108..236;
const DURATION_AT: usize = 244;

/// What a section's payload is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum SectionKind {
    /// Framed records.
    #[default]
    Records,
    /// A perf.data file.
    PerfData,
    /// A file of some other plugin's, with its type number.
    Other(u32),
}

/// The kernel's clocks at one moment, in nanoseconds. All zero in old files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[expect(missing_docs, reason = "each field is the Linux clock of that name")]
pub struct Clocks {
    pub boot: u64,
    pub real: u64,
    pub real_coarse: u64,
    pub monotonic: u64,
    pub monotonic_coarse: u64,
    pub monotonic_raw: u64,
}

/// A section's header.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Header {
    /// The size of the payload. Zero also when the writer never filled the length in.
    pub payload_size: u64,
    /// Twice the number of records: upstream counts a record's length and its body apart.
    pub segments: u32,
    /// SHA-256 of the payload. Upstream's is often wrong, so never reject a file for it.
    pub digest: [u8; 32],
    /// What the payload is.
    pub kind: SectionKind,
    /// The clocks when the capture began.
    pub clocks: Clocks,
    /// The plugin that a stand-alone section came from.
    pub plugin: String,
    /// How long the capture ran.
    pub duration_ns: u64,
}

/// Why bytes are not a header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    /// The magic is missing.
    #[error("it does not begin with OHOSPROF, so it is not an .htrace section")]
    Magic,
    /// There are too few bytes.
    #[error("it ends after {0} of the {HEADER_SIZE} bytes of a header")]
    Cut(usize),
}

impl Header {
    /// Reads the header at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, HeaderError> {
        if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
            return Err(HeaderError::Magic);
        }
        let bytes: &[u8; HEADER_SIZE] = bytes.first_chunk().ok_or(HeaderError::Cut(bytes.len()))?;
        let u32_at = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let u64_at = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let [boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw] =
            std::array::from_fn(|i| u64_at(CLOCKS_AT + 8 * i));
        let name = bytes[NAME].split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(Self {
            payload_size: u64_at(LENGTH_AT).saturating_sub(HEADER_SIZE as u64),
            segments: u32_at(SEGMENTS_AT),
            digest: std::array::from_fn(|i| bytes[DIGEST_AT + i]),
            kind: match u32_at(KIND_AT) {
                0 => SectionKind::Records,
                1 => SectionKind::PerfData,
                other => SectionKind::Other(other),
            },
            clocks: Clocks { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw },
            plugin: String::from_utf8_lossy(name).into_owned(),
            duration_ns: u64_at(DURATION_AT),
        })
    }

    /// The header as it stands in a file.
    pub fn to_bytes(&self) -> [u8; HEADER_SIZE] {
        let mut bytes = [0; HEADER_SIZE];
        let mut put = |at: usize, value: &[u8]| bytes[at..at + value.len()].copy_from_slice(value);
        put(0, MAGIC);
        put(LENGTH_AT, &(self.payload_size + HEADER_SIZE as u64).to_le_bytes());
        put(VERSION_AT, &VERSION.to_le_bytes());
        put(SEGMENTS_AT, &self.segments.to_le_bytes());
        put(DIGEST_AT, &self.digest);
        let kind = match self.kind {
            SectionKind::Records => 0,
            SectionKind::PerfData => 1,
            SectionKind::Other(number) => number,
        };
        put(KIND_AT, &kind.to_le_bytes());
        let Clocks { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw } = self.clocks;
        let clocks = [boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw];
        put(CLOCKS_AT, clocks.map(u64::to_le_bytes).as_flattened());
        put(NAME.start, &self.plugin.as_bytes()[..self.plugin.len().min(NAME.len() - 1)]);
        put(DURATION_AT, &self.duration_ns.to_le_bytes());
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_stand_at_upstreams_offsets() {
        let header = Header {
            payload_size: 5,
            segments: 6,
            digest: [7; 32],
            kind: SectionKind::PerfData,
            clocks: Clocks { boot: 8, real: 9, monotonic_raw: 10, ..Clocks::default() },
            plugin: "p".into(),
            duration_ns: 11,
        };
        let bytes = header.to_bytes();
        assert_eq!(bytes[8..16], 1029u64.to_le_bytes());
        let at = [18, 20, 24, 55, 56, 60, 68, 100, 108, 244].map(|at| bytes[at]);
        assert_eq!(at, [1, 6, 7, 7, 1, 8, 9, 10, b'p', 11]);
        assert_eq!(Header::parse(&bytes), Ok(header));
    }

    #[test]
    fn a_cut_header_differs_from_another_format() {
        assert_eq!(Header::parse(b"OHOSPROF\0\0"), Err(HeaderError::Cut(10)));
        assert_eq!(Header::parse(b"OHO"), Err(HeaderError::Cut(3)));
        assert_eq!(Header::parse(b"PERFILE2"), Err(HeaderError::Magic));
    }
}
