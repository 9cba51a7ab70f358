//! Lets a test say that it was skipped and why. In CI, a skip is a failure.

use std::io::Write;
use std::path::PathBuf;

/// Returns from the test, as skipped for `reason`, unless `condition` holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $reason:expr) => {
        if !$condition {
            return $crate::skipped(&$reason);
        }
    };
}

/// Returns from the test, as skipped, unless it runs as root.
#[macro_export]
macro_rules! require_root {
    () => {
        $crate::require!($crate::is_root(), "it needs root")
    };
}

/// Returns from the test, as skipped, unless the program is on the PATH.
#[macro_export]
macro_rules! require_program {
    ($name:expr) => {
        $crate::require!($crate::find_program($name).is_some(), format!("it needs the program {}", $name))
    };
}

/// Says that the present test is skipped.
pub fn skipped(reason: &str) {
    let thread = std::thread::current();
    let message = format!("SKIPPED {}: {reason}", thread.name().unwrap_or("a test"));
    assert!(std::env::var_os("CI").is_none(), "{message}, and in CI no test may be skipped");
    // Not `eprintln!`, which the test harness hides when the test passes.
    let _ = writeln!(std::io::stderr(), "{message}");
}

/// Whether the tests run as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Where a program is on the PATH.
pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}
