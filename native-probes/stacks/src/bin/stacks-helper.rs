//! The helper on its own, for this crate's tests. The product's programs become the helper by a flag.

fn main() -> std::process::ExitCode {
    hiprofiler_stacks::helper_main()
}
