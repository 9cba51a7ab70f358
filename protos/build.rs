//! Compiles the schemas without protoc.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use prost::Message;

/// The schemas that host code names types from. Plugins' results are read by reflection.
const GENERATED: [&str; 1] = ["hiprofiler/v1/service.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=upstream");
    println!("cargo::rerun-if-changed=hiprofiler");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let upstream = fs::read_dir("upstream")?.map(|entry| entry.map(|entry| entry.path()));
    let mut upstream = upstream.collect::<Result<Vec<_>, _>>()?;
    upstream.sort();
    write_descriptors(&upstream, &out.join("upstream.pb"))?;
    write_descriptors(&GENERATED, &out.join("service.pb"))?;

    write_descriptors(&["hiprofiler/v1/kernel_events.proto"], &out.join("kernel_events.pb"))?;

    let grpc = env::var_os("CARGO_FEATURE_GRPC").is_some();
    tonic_prost_build::configure()
        .build_client(grpc)
        .build_server(grpc)
        .bytes(".")
        .compile_fds(protox::compile(GENERATED, ["."])?)?;
    Ok(())
}

fn write_descriptors(files: &[impl AsRef<Path>], to: &Path) -> Result<(), Box<dyn Error>> {
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).open_files(files)?;
    Ok(fs::write(to, compiler.file_descriptor_set().encode_to_vec())?)
}
