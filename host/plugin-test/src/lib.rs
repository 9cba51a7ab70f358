//! Runs a plugin with no daemon: on this machine's probes, or on a cassette of what they once said.
//!
//! A plugin reaches the world only through the seam, so the same answers there give the same records, on any machine.

mod cassette;
mod live;
mod replay;
mod transcript;
mod unwound;

pub use live::Live;
pub use replay::Replay;
pub use transcript::Transcript;
