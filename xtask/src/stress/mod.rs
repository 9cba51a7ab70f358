//! The long checks of docs/stress.md.

pub mod fuzz;
mod generate;
pub mod scaling;
mod site;
pub mod soak;
