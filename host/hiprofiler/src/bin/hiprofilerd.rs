//! The daemon.

fn main() -> std::process::ExitCode {
    hiprofiler::run(hiprofiler::daemon::main)
}
