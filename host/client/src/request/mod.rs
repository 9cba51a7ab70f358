//! From flags and presets to the request that a config would have made.

pub mod aim;
mod calls;
mod heap;
pub mod presets;
pub mod processes;
mod sampling;
pub mod sources;
