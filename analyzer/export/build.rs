//! Compiles Perfetto's and pprof's schemas without protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    Ok(prost_build::compile_fds(protox::compile(["perfetto.proto", "pprof.proto"], ["proto"])?)?)
}
