//! Compiles a plugin's schema to Rust.

use std::error::Error;

use crate::imports::{STACKS, TRACKS, compiler, read_source};

/// Does a build script's work: writes the types of the plugin in the current folder to `OUT_DIR`.
pub fn write_messages() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=plugin.toml");
    let manifest: toml::Table = read_source("plugin.toml".as_ref())?.parse()?;
    let list = |key: &str| {
        let values = manifest.get("schema").and_then(|schema| schema.get(key)?.as_array());
        let texts = values.and_then(|values| values.iter().map(toml::Value::as_str).collect::<Option<Vec<&str>>>());
        texts.ok_or_else(|| format!("plugin.toml needs a list of paths as `{key}` under [schema]"))
    };
    let (files, include) = (list("files")?, list("include")?);
    for folder in &include {
        println!("cargo::rerun-if-changed={folder}");
    }
    let mut compiler = compiler(include.into_iter().map(Into::into));
    // The `Debug` form is the one with file, line and column.
    compiler.include_source_info(true).open_files(files).map_err(|error| format!("{error:?}"))?;
    let mut descriptors = compiler.file_descriptor_set();
    // Options are for the analyzer. The plugin needs no types for them.
    descriptors.file.retain(|file| ![TRACKS, "google/protobuf/descriptor.proto"].contains(&file.name()));
    // The SDK has the types of stacks, so they are needed only where a message of the plugin's own may hold them.
    let imports_stacks = descriptors.file.iter().flat_map(|file| &file.dependency).any(|name| name == STACKS);
    descriptors.file.retain(|file| imports_stacks || file.name() != STACKS);
    // Maps in key order, so that the same input always gives the same bytes.
    Ok(prost_build::Config::new().btree_map(["."]).include_file("messages.rs").compile_fds(descriptors)?)
}
