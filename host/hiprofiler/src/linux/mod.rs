//! The roles that a program has only on Linux.

mod errand_server;
pub mod serving;
mod tunnel;

use std::process::ExitCode;

use anyhow::Result;
use hiprofiler_client::connection::local::{PRIVATE_FLAG, SHARED_FLAG};
use hiprofiler_client::launch;

pub fn run(main: fn() -> Result<ExitCode>) -> Result<ExitCode> {
    keep_batch_buffers();
    avoid_name_service_modules();
    match std::env::args_os().nth(1).as_deref().and_then(|flag| flag.to_str()) {
        Some(hiprofiler_sandbox::WORKER_FLAG) => Ok(hiprofiler_sandbox::worker_main()),
        Some(hiprofiler_stacks::HELPER_FLAG) => Ok(hiprofiler_stacks::helper_main()),
        Some(hiprofiler_ftrace_probe::JANITOR_FLAG) => Ok(hiprofiler_ftrace_probe::janitor_main()),
        Some(launch::LAUNCHER_FLAG) => Ok(launch::launcher_main()),
        Some(PRIVATE_FLAG) => serving::private_main(),
        Some(SHARED_FLAG) => serving::shared_main(),
        _ => main(),
    }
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
