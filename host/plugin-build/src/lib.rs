//! Builds a plugin's sources into one self-describing file. Built-in plugins are made the same way as any other.

#[path = "../../../plugins-wasm/sdk-build/src/imports.rs"]
mod imports;
mod rust;
pub mod toolchain;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use hiprofiler_manifest::{MANIFEST_FILE, Manifest, Package};

/// A plugin's file.
#[derive(Debug)]
pub struct Built {
    /// The name in its manifest.
    pub name: String,
    /// The component, with its manifest and schema.
    pub file: Vec<u8>,
}

/// Builds the plugin whose manifest is in `folder`.
pub fn build(folder: &Path) -> Result<Built> {
    let path = folder.join(MANIFEST_FILE);
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let manifest = Manifest::parse(&text).with_context(|| format!("{} cannot be used", path.display()))?;
    let descriptors = compile_schema(folder, &manifest)?;
    let module = rust::compile(folder)?;
    let component = wit_component::ComponentEncoder::default().module(&module)?.validate(true).encode()?;
    let file = Package::assemble(component, &text, &descriptors);
    Package::read(&file)?.pool()?;
    Ok(Built { name: manifest.name, file })
}

fn compile_schema(folder: &Path, manifest: &Manifest) -> Result<Vec<u8>> {
    let compile = || {
        let mut compiler = imports::compiler(manifest.schema.include.iter().map(|path| folder.join(path)));
        compiler.open_files(&manifest.schema.files)?;
        Ok(compiler.encode_file_descriptor_set())
    };
    // The `Debug` form is the one with file, line and column.
    compile().map_err(|error: protox::Error| anyhow!("the plugin's schema cannot be compiled: {error:?}"))
}
