//! The main command.

fn main() -> std::process::ExitCode {
    hiprofiler::run(hiprofiler::commands::main)
}
