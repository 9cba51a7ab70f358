//! What a trace says: its frames and scheduling, its call stacks under any weight, and its heap.

pub mod blame;
mod gather;
pub mod heap;
pub mod pages;
pub mod profile;
pub mod reports;
mod selection;
mod stacks;
pub mod summary;
mod summing;
mod weight;

pub use gather::{Gathered, gather};
pub use hiprofiler_stack_format::Meaning;
pub use selection::{Filter, Selection, is_named};
pub use stacks::{Binary, Frame, Measure, Sample, Stacks};
pub use weight::Weight;
