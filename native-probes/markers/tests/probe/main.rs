//! The probe against the real kernel and the real library.

mod apps;
mod support;
mod trace_marker;
