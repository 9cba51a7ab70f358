//! End-to-end tests. They drive the real programs, against the real kernel, with real components.

mod support;

mod command;
mod ftrace;
mod kernel_log;
mod markers;
