//! Compiles the seam's schema without protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    Ok(prost_build::Config::new().bytes(["."]).compile_fds(protox::compile(["seam.proto"], ["proto"])?)?)
}
