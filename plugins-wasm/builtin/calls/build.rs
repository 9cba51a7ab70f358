//! Generates the message types.

fn main() {
    hiprofiler_sdk_build::generate();
}
