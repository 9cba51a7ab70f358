//! What a plugin's file says about itself, in plain words. No guest code runs.

mod schema;

use std::io::{self, Write};

use hiprofiler_manifest::{Package, PackageError};
use hiprofiler_text::{for_terminal, size};
use prost_reflect::DescriptorPool;
use serde_json::{Value, json};
use wasmparser::{Parser, Payload};

/// A plugin's file, read.
#[derive(Debug)]
pub struct Inspection {
    package: Package,
    pool: DescriptorPool,
    interfaces: Vec<String>,
    file_bytes: u64,
}

impl Inspection {
    /// Reads the manifest, the schema and the names of the imports.
    pub fn of(file: &[u8]) -> Result<Self, PackageError> {
        let package = Package::read(file)?;
        let pool = package.pool()?;
        let interfaces = imports(file).map_err(|error| PackageError::Damaged(error.offset()))?;
        Ok(Self { package, pool, interfaces, file_bytes: file.len() as u64 })
    }

    /// Writes the description for a terminal. Unless `whole_schema` is set, a long schema is cut short.
    pub fn write(&self, whole_schema: bool, out: &mut dyn Write) -> io::Result<()> {
        let manifest = &self.package.manifest;
        let polling = match manifest.sample_interval_ms {
            0 => "only when the config gives a sample_interval".to_owned(),
            interval => format!("every {interval} ms, unless the config gives a sample_interval"),
        };
        let mut lines = vec![format!("{} {}", manifest.name, manifest.version)];
        lines.extend(Some(manifest.description.clone()).filter(|description| !description.is_empty()));
        lines.extend([
            String::new(),
            format!("SHA-256      {}", self.package.digest),
            format!("Size         {}", size(self.file_bytes)),
            format!("Polled       {polling}"),
            format!("Buffer hint  {}", size(manifest.buffer_size_hint.into())),
        ]);

        let mut section = |title: String, items: Vec<String>| {
            lines.extend([String::new(), title]);
            lines.extend(items.iter().map(|item| format!("  {item}")));
        };
        let listing = |message: &str| schema::listing(&self.pool, message, whole_schema);
        section("It asks to:".into(), manifest.capabilities.in_words());
        section("It imports:".into(), self.interfaces.iter().map(|name| describe_import(name)).collect());
        match &manifest.unwinder {
            Some(unwinder) => section("It unwinds the programs that have:".into(), unwinder.symbols[..1].into()),
            None => section("Its config_data:".into(), listing(&manifest.schema.config)),
        }
        for (stream, message) in manifest.all_streams().filter(|_| manifest.unwinder.is_none()) {
            section(format!("Its records named {}:", manifest.record_name(stream)), listing(message));
        }
        lines.iter().try_for_each(|line| writeln!(out, "{}", for_terminal(line)))
    }

    /// The same facts for a program, with the schema's messages by name only.
    pub fn to_json(&self) -> Value {
        let manifest = &self.package.manifest;
        let stream =
            |(stream, message)| json!({ "record_name": manifest.record_name(stream), "message_type": message });
        json!({
            "name": manifest.name,
            "version": manifest.version,
            "description": manifest.description,
            "digest": self.package.digest,
            "size_bytes": self.file_bytes,
            "sample_interval_ms": manifest.sample_interval_ms,
            "buffer_size_hint": manifest.buffer_size_hint,
            "capabilities": manifest.capabilities,
            "imports": self.interfaces,
            "config_type": manifest.schema.config,
            "streams": manifest.all_streams().map(stream).collect::<Vec<_>>(),
        })
    }
}

fn describe_import(name: &str) -> String {
    if name.starts_with("hiprofiler:") {
        name.to_owned()
    } else {
        format!("{name} (not offered, so it cannot be installed)")
    }
}

/// Those of the outermost component, which are all that the host is asked for.
fn imports(file: &[u8]) -> wasmparser::Result<Vec<String>> {
    let (mut names, mut depth) = (Vec::new(), 0);
    for payload in Parser::new(0).parse_all(file) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                for import in section {
                    names.push(import?.name.name.to_owned());
                }
            }
            _ => {}
        }
    }
    names.sort();
    Ok(names)
}
