//! Makes a plugin's project, builds it into one self-describing file, and describes such a file.
//!
//! Built-in plugins are made the same way as any other.

mod c;
mod comments;
mod inspect;
mod project;
mod rust;
mod sdk;
pub mod toolchain;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail};
use hiprofiler_manifest::{MANIFEST_FILE, Manifest, Package};
use hiprofiler_sdk_build::read_source;
use wasmparser::{Parser, Payload};

pub use c::clang::find as find_clang;
pub use hiprofiler_sdk_build::generate as write_messages;
pub use inspect::Inspection;
pub use project::{Language, create};

/// A plugin's file.
#[derive(Debug)]
pub struct Built {
    /// The name in its manifest.
    pub name: String,
    /// The component, with its manifest and schema.
    pub file: Vec<u8>,
}

impl Built {
    /// Writes `NAME.wasm` in `folder`, whole or not at all, and returns its path.
    pub fn save(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(format!("{}.wasm", self.name));
        let write = || {
            // Opened as any new file is, since a temporary one would be private.
            let mut file = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
            file.write_all(&self.file)?;
            file.persist(&path).map_err(io::Error::from)
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

/// Builds the plugin whose manifest is in `folder`. Without a Rust toolchain, the error is [`toolchain::Missing`].
pub fn build(folder: &Path) -> Result<Built> {
    let path = folder.join(MANIFEST_FILE);
    let text = read_source(&path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => anyhow!(
            "there is no {}: name a plugin's folder, or make one with `hiprofiler plugin new NAME`",
            path.display()
        ),
        _ => anyhow!("cannot read {}: {error}", path.display()),
    })?;
    let manifest = Manifest::parse(&text).with_context(|| format!("{} cannot be used", path.display()))?;
    let descriptors = compile_schema(folder, &manifest)?;
    // Checked now, since compiling the code takes far longer.
    let package = Package { manifest, descriptors, digest: String::new() };
    let pool = package.pool().with_context(|| format!("{} does not fit the .proto files", path.display()))?;

    let module = if folder.join("Cargo.toml").exists() { rust::compile(folder)? } else { c::compile(folder, &pool)? };
    check_imports(&module)?;
    let component = wit_component::ComponentEncoder::default().module(&module)?.validate(true).encode()?;
    let file = Package::assemble(component, &text, &package.descriptors);
    Package::read(&file).context("the built plugin would be refused")?;
    Ok(Built { name: package.manifest.name, file })
}

fn compile_schema(folder: &Path, manifest: &Manifest) -> Result<Vec<u8>> {
    let mut compiler = hiprofiler_sdk_build::compiler(manifest.schema.include.iter().map(|path| folder.join(path)));
    // The `Debug` form is the one with file, line and column.
    let opened = compiler.include_source_info(true).open_files(&manifest.schema.files);
    let compiled = opened.map_err(|error| anyhow!("the plugin's schema cannot be compiled: {error:?}"))?;
    comments::keep_those_of(&manifest.schema.config, &compiled.encode_file_descriptor_set())
}

/// Says in an author's words what the component's encoder would say in its own, or not notice.
fn check_imports(module: &[u8]) -> Result<()> {
    let (mut foreign, mut has_callbacks) = (Vec::new(), false);
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(imports) => {
                let imports = imports.into_imports().collect::<Result<Vec<_>, _>>()?;
                let imports = imports.iter().filter(|import| !import.module.starts_with("hiprofiler:"));
                foreign.extend(imports.map(|import| format!("{}.{}", import.module, import.name)));
            }
            Payload::ExportSection(exports) => {
                has_callbacks |= exports.into_iter().flatten().any(|export| export.name.starts_with("hiprofiler:"));
            }
            _ => {}
        }
    }
    if !foreign.is_empty() {
        bail!(
            "the plugin's code needs {}. A plugin has no files, sockets, environment or random numbers of its own: \
             use the SDK in place of calls such as fopen and getenv, and of crates that need WASI or JavaScript",
            foreign.join(", ")
        );
    } else if !has_callbacks {
        bail!("the code exports no plugin: add `hiprofiler_sdk::export_plugin!(YourType);` to src/lib.rs");
    }
    Ok(())
}
