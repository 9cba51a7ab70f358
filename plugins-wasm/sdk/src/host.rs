//! What every plugin may do without a grant: log, count losses, read the clocks, and ask for the capture's target.

use crate::bindings::hiprofiler::plugin::host::{self as imports, Aim};
pub use crate::bindings::hiprofiler::plugin::host::{
    Clocks, Context, Level, Target, count_loss, get_context, get_group, log, now, wants_compact,
};
use crate::{ErrorKind, ProbeError};

/// The processes that `-p`, `-t`, `--app` or a launched command chose, as far as the grant covers them. `None` means
/// the whole system. Fails with [`ErrorKind::Denied`] when the grant covers none of them.
pub fn get_target() -> Result<Option<Target>, ProbeError> {
    match imports::get_target() {
        Aim::WholeSystem => Ok(None),
        Aim::Processes(target) => Ok(Some(target)),
        Aim::Withheld => {
            let message = "the capture's target is not among the processes that the plugin may observe".into();
            Err(ProbeError { kind: ErrorKind::Denied, message })
        }
    }
}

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
