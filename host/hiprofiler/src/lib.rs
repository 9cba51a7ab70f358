//! The three programs. Each can also become a daemon, a worker or a launcher, by running itself again with an
//! internal flag, so one copied file is enough to record with.

mod analysis;
mod capture;
mod client;
pub mod commands;
mod control;
pub mod daemon;
mod errand;
mod html_report;
mod installation;
mod launch;
mod messages;
mod output;
mod profiles;
mod signals;
pub mod upstream_cmd;

use std::process::ExitCode;

use anyhow::Result;

/// Runs `main`, unless the first argument gives this process another role.
pub fn run(main: fn() -> Result<ExitCode>) -> ExitCode {
    keep_batch_buffers();
    avoid_name_service_modules();
    let result = match std::env::args_os().nth(1).as_deref().and_then(|flag| flag.to_str()) {
        Some(hiprofiler_sandbox::WORKER_FLAG) => return hiprofiler_sandbox::worker_main(),
        Some(hiprofiler_stacks::HELPER_FLAG) => return hiprofiler_stacks::helper_main(),
        Some(launch::LAUNCHER_FLAG) => return launch::launcher_main(),
        Some(daemon::PRIVATE_FLAG) => daemon::private_main(),
        Some(daemon::SHARED_FLAG) => daemon::shared_main(),
        _ => main(),
    };
    result.unwrap_or_else(|error| {
        let is_broken_pipe = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::BrokenPipe;
        // As in `hiprofiler dump FILE | head`.
        if error.root_cause().downcast_ref().is_some_and(is_broken_pipe) {
            return ExitCode::SUCCESS;
        }
        messages::error(&error);
        ExitCode::FAILURE
    })
}

/// glibc would give each batch's buffers back to the kernel, and fault them in again for the next.
fn keep_batch_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` only sets the allocator's thresholds, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

/// A static program would load the board's own modules to look a user up, and those need the board's own C library.
fn avoid_name_service_modules() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this is glibc's declaration, the strings end in NUL, and no other thread exists yet.
    unsafe {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
        }
        if libc::getauxval(libc::AT_BASE) == 0 {
            for database in [c"passwd", c"group", c"initgroups"] {
                __nss_configure_lookup(database.as_ptr(), c"files".as_ptr());
            }
        }
    }
}

/// Everything here runs on one thread: the work is in the plugins' own threads and processes.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, work);
    runtime.shutdown_background();
    result
}
