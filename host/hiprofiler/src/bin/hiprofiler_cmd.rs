//! The command of OpenHarmony's profiler.

fn main() -> std::process::ExitCode {
    hiprofiler::run(hiprofiler::upstream_cmd::main)
}
