//! Between the records of an `.htrace` file and those of a `.hiprof` file. Each converter is given a file's records in
//! their order, and leaves alone what it has no other form for.

mod compact;
mod stream_types;
mod upstream;

pub use compact::{ToCompact, describe_event};
pub use stream_types::StreamTypes;
pub use upstream::ToUpstream;
