//! What a file may ask of its reader. docs/trace-format.md repeats these figures.

/// The largest record, in bytes. A longer one is taken for damage.
pub const RECORD_SIZE: usize = 128 << 20;

/// How many values a record may hold, if it is decoded by its schema. That takes up to about 1 GiB.
pub const RECORD_VALUES: usize = 8_000_000;

/// How many values a message inside a record counts as.
pub const MESSAGE_WEIGHT: usize = 8;

/// How many layers of zlib, gzip and zip may wrap a trace.
pub const WRAPPINGS: usize = 3;

/// How many times its own size a compressed file may expand to. Traces reach about twenty.
pub const EXPANSION_RATIO: u64 = 500;

/// What any compressed file may expand to, however small it is.
pub const EXPANSION_FLOOR: u64 = 256 << 20;

/// How many damaged places are described one by one. The rest are only counted.
pub const DAMAGE_REPORTS: usize = 20;
