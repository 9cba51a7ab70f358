//! Real programs, built here, against the real confined helper.

mod hard_cases;
mod sources;
mod support;
mod unwinding;
