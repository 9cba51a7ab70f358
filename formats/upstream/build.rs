//! Generates the types of upstream's heap messages.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const SCHEMA: &str = "upstream/native_hook.proto";
    println!("cargo::rerun-if-changed=../../protos/{SCHEMA}");
    let descriptors = protox::compile([SCHEMA], ["../../protos"])?;
    Ok(prost_build::Config::new().include_file("messages.rs").compile_fds(descriptors)?)
}
