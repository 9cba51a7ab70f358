//! What every plugin may do without a grant: log, count losses, and read the clocks.

pub use crate::bindings::hiprofiler::plugin::host::{Clocks, Context, Level, count_loss, get_context, log, now};

/// Adds a line to the plugin's receipt, formatted as by `format!`.
#[macro_export]
macro_rules! info {
    ($($argument:tt)*) => { $crate::host::log($crate::host::Level::Info, &format!($($argument)*)) };
}

/// As [`info!`], and the user sees the line. For something that was asked for and will be missing.
#[macro_export]
macro_rules! warn {
    ($($argument:tt)*) => { $crate::host::log($crate::host::Level::Warning, &format!($($argument)*)) };
}

/// As [`warn!`], for something that went wrong.
#[macro_export]
macro_rules! error {
    ($($argument:tt)*) => { $crate::host::log($crate::host::Level::Error, &format!($($argument)*)) };
}
