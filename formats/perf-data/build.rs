//! Compiles the schema of the pieces without protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../protos/hiprofiler/v1/perf_data.proto");
    Ok(prost_build::Config::new().compile_fds(protox::compile(["hiprofiler/v1/perf_data.proto"], ["../../protos"])?)?)
}
