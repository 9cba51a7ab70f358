//! Makes a plugin that does nothing, but imports every function in `wit/`. Committed at a release, it stops loading
//! as soon as a host changes or drops any of them.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use hiprofiler_manifest::Package;
use wit_component::{ComponentEncoder, StringEncoding};
use wit_parser::abi::{AbiVariant, WasmType};
use wit_parser::{Resolve, WorldId, WorldItem};

use crate::repository;

const MANIFEST: &str = r#"format = 1
name = "every-import"
version = "1"
sample_interval_ms = 1000
schema = { files = [], include = [], config = "google.protobuf.Empty", result = "google.protobuf.Empty" }
"#;

pub fn run(to: &Path) -> Result<()> {
    let (resolve, world) = world_of_everything()?;
    let mut module = wat::parse_str(module_text(&resolve, world)?)?;
    wit_component::embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)?;
    let component = ComponentEncoder::default().module(&module)?.validate(true).encode()?;
    let schema =
        hiprofiler_sdk_build::compiler([]).open_file("google/protobuf/empty.proto")?.encode_file_descriptor_set();
    Ok(fs::write(to, Package::assemble(component, MANIFEST, &schema))?)
}

fn world_of_everything() -> Result<(Resolve, WorldId)> {
    let wit = repository().join("wit");
    let mut folders = fs::read_dir(&wit)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    // The probes use the core package's types.
    folders.sort_by_key(|folder| (!folder.ends_with("plugin"), folder.clone()));
    let (mut resolve, mut includes) = (Resolve::new(), String::new());
    for folder in folders {
        let (package, _) = resolve.push_dir(folder)?;
        for world in resolve.packages[package].worlds.keys() {
            writeln!(includes, "include {};", resolve.id_of_name(package, world))?;
        }
    }
    let package = resolve.push_source("all.wit", &format!("package hiprofiler:frozen; world all {{ {includes} }}"))?;
    let world = resolve.select_world(&[package], None)?;
    Ok((resolve, world))
}

/// Each export returns the address of zeros, which read as success with no bytes.
fn module_text(resolve: &Resolve, world: WorldId) -> Result<String> {
    let world = &resolve.worlds[world];
    let mut text = String::new();
    for (items, variant) in [(&world.imports, AbiVariant::GuestImport), (&world.exports, AbiVariant::GuestExport)] {
        for (key, item) in items {
            let WorldItem::Interface { id, .. } = item else { continue };
            let interface = resolve.name_world_key(key);
            for (name, function) in &resolve.interfaces[*id].functions {
                let signature = resolve.wasm_signature(variant, function);
                let types = format!("(param {}) (result {})", words(&signature.params), words(&signature.results));
                if variant == AbiVariant::GuestImport {
                    writeln!(text, r#"(import "{interface}" "{name}" (func {types}))"#)?;
                } else {
                    writeln!(text, r#"(func (export "{interface}#{name}") {types} i32.const 0)"#)?;
                }
            }
        }
    }
    let allocator = r#"(func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) i32.const 64)"#;
    Ok(format!(r#"(module {text} {allocator} (memory (export "memory") 1))"#))
}

fn words(types: &[WasmType]) -> String {
    let word = |kind: &WasmType| match kind {
        WasmType::I32 | WasmType::Pointer | WasmType::Length => "i32 ",
        WasmType::I64 | WasmType::PointerOrI64 => "i64 ",
        WasmType::F32 => "f32 ",
        WasmType::F64 => "f64 ",
    };
    types.iter().map(word).collect()
}
