//! A plugin's file: a WebAssembly component with two custom sections at its top level.

use hiprofiler_protos::v1::{PluginSchema, SectionSchema, SideFileSchema, StreamSchema};
use prost_reflect::DescriptorPool;
use sha2::{Digest, Sha256};
use wasmparser::{BinaryReader, Parser};

use crate::{Manifest, ManifestError, Section, SideFile};

const MANIFEST_SECTION: &str = "hiprofiler.manifest";
const SCHEMA_SECTION: &str = "hiprofiler.schema";
const MAX_MANIFEST_BYTES: usize = 64 << 10;
const PREAMBLE_BYTES: usize = 8;
const CUSTOM_SECTION: u8 = 0;

/// What a plugin's file says about itself.
#[derive(Debug, Clone)]
pub struct Package {
    /// Its manifest.
    pub manifest: Manifest,
    /// Its messages, as a serialized `FileDescriptorSet`.
    pub descriptors: Vec<u8>,
    /// SHA-256 of the whole file, in hex.
    pub digest: String,
}

/// Why a file is not a plugin.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum PackageError {
    #[error("the file is empty")]
    Empty,
    #[error("it is not WebAssembly: a plugin is the .wasm file that `hiprofiler plugin build` writes")]
    NotWasm,
    #[error("it is a core WebAssembly module, not a component: build it with `hiprofiler plugin build`")]
    CoreModule,
    #[error("it is cut short or damaged at byte {0}: copy or build it again")]
    Damaged(usize),
    #[error("it has no `{0}` section, so it is cut short or is not a plugin: build it with `hiprofiler plugin build`")]
    Missing(&'static str),
    #[error("it has more than one `{0}` section")]
    Repeated(&'static str),
    #[error("its `{0}` section is over the limit of {1} bytes")]
    TooLarge(&'static str, usize),
    #[error("its manifest cannot be used: {0}")]
    Manifest(ManifestError),
    #[error("its schema cannot be used: {0}")]
    Schema(String),
}

/// SHA-256 in hex, which is how plugins are pinned, granted and cached.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Manifest {
    /// The one in a plugin's file.
    pub fn of_plugin(file: &[u8]) -> Result<Self, PackageError> {
        if file.is_empty() {
            return Err(PackageError::Empty);
        } else if Parser::is_core_wasm(file) {
            return Err(PackageError::CoreModule);
        } else if !Parser::is_component(file) {
            return Err(PackageError::NotWasm);
        }
        let text = custom_section(file, MANIFEST_SECTION, MAX_MANIFEST_BYTES)?;
        Self::parse(&String::from_utf8_lossy(text)).map_err(PackageError::Manifest)
    }
}

impl Package {
    /// Reads a plugin's sections. Its code is not validated, and neither is its schema: see [`Self::pool`].
    pub fn read(file: &[u8]) -> Result<Self, PackageError> {
        Ok(Self {
            manifest: Manifest::of_plugin(file)?,
            descriptors: custom_section(file, SCHEMA_SECTION, hiprofiler_schema::MAX_BYTES)?.to_vec(),
            digest: digest(file),
        })
    }

    /// Makes a plugin's file from a bare component.
    pub fn assemble(mut component: Vec<u8>, manifest: &str, descriptors: &[u8]) -> Vec<u8> {
        for (name, content) in [(SCHEMA_SECTION, descriptors), (MANIFEST_SECTION, manifest.as_bytes())] {
            // WebAssembly's LEB128 and protobuf's varint are the same encoding. Both names take one byte to count.
            component.push(CUSTOM_SECTION);
            prost::encoding::encode_varint((1 + name.len() + content.len()) as u64, &mut component);
            component.push(name.len() as u8);
            component.extend_from_slice(name.as_bytes());
            component.extend_from_slice(content);
        }
        component
    }

    /// Decodes the schema, and checks that it has every message that the manifest names.
    pub fn pool(&self) -> Result<DescriptorPool, PackageError> {
        let pool = hiprofiler_schema::decode(&self.descriptors).map_err(PackageError::Schema)?;
        let named = self.manifest.all_streams().map(|(_, message)| message);
        match named.chain([self.manifest.schema.config.as_str()]).find(|name| pool.get_message_by_name(name).is_none())
        {
            Some(name) => Err(PackageError::Schema(format!("it has no message {name}; include the package name"))),
            None => Ok(pool),
        }
    }

    /// The record that tells a trace's reader how to decode this plugin.
    pub fn schema(&self) -> PluginSchema {
        let stream = |(stream, message): (&str, &str)| StreamSchema {
            record_name: self.manifest.record_name(stream),
            message_type: message.to_owned(),
        };
        let section = |section: &Section| SectionSchema {
            record_name: self.manifest.record_name(&section.stream),
            copy_field: section.copy_field.clone(),
            split_copy_field: section.split_copy_field.clone(),
        };
        let side_file = |(name, file): (&String, &SideFile)| SideFileSchema {
            record_name: self.manifest.record_name(name),
            field: file.field.clone(),
            default_name: file.default.clone(),
        };
        PluginSchema {
            plugin: self.manifest.name.clone(),
            version: self.manifest.version.clone(),
            digest: self.digest.clone(),
            descriptors: self.descriptors.clone().into(),
            config_type: self.manifest.schema.config.clone(),
            streams: self.manifest.all_streams().map(stream).collect(),
            section: self.manifest.section.as_ref().map(section),
            side_files: self.manifest.side_files.iter().map(side_file).collect(),
        }
    }
}

/// Walks the top level only, so that the daemon parses nothing of the code inside.
fn custom_section<'a>(file: &'a [u8], name: &'static str, limit: usize) -> Result<&'a [u8], PackageError> {
    let mut sections = BinaryReader::new(&file[PREAMBLE_BYTES..], PREAMBLE_BYTES);
    let mut found = None;
    while !sections.eof() {
        let at = sections.original_position();
        let damaged = |_| PackageError::Damaged(at);
        let id = sections.read_u8().map_err(damaged)?;
        let mut section = sections.read_reader().map_err(damaged)?;
        if id == CUSTOM_SECTION && section.read_string().map_err(damaged)? == name {
            if section.bytes_remaining() > limit {
                return Err(PackageError::TooLarge(name, limit));
            }
            if found.replace(section.read_bytes(section.bytes_remaining()).map_err(damaged)?).is_some() {
                return Err(PackageError::Repeated(name));
            }
        }
    }
    found.ok_or(PackageError::Missing(name))
}

#[cfg(test)]
mod tests {
    use hiprofiler_protos::UPSTREAM_DESCRIPTORS;

    use super::*;

    const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

    fn file(result: &str, descriptors: &[u8]) -> Vec<u8> {
        let schema = format!("[schema]\nfiles = []\ninclude = []\nconfig = 'CpuConfig'\nresult = '{result}'");
        let manifest = format!("format = 1\nname = 'p'\nversion = '1'\n{schema}");
        Package::assemble(EMPTY_COMPONENT.to_vec(), &manifest, descriptors)
    }

    #[test]
    fn the_schema_must_hold_the_named_messages() {
        let package = Package::read(&file("CpuData", UPSTREAM_DESCRIPTORS)).unwrap();
        assert!(package.pool().is_ok());
        assert_eq!(package.schema().streams[0].message_type, "CpuData");
        let error = Package::read(&file("Absent", UPSTREAM_DESCRIPTORS)).unwrap().pool().unwrap_err();
        assert!(error.to_string().contains("no message Absent"));
    }

    #[test]
    fn a_file_cut_anywhere_is_refused() {
        let whole = file("CpuData", b"descriptors");
        assert!(Package::read(&whole).is_ok());
        assert!((0..whole.len()).all(|size| Package::read(&whole[..size]).is_err()));
    }

    #[test]
    fn a_second_manifest_cannot_hide_behind_the_first() {
        let twice = Package::assemble(file("CpuData", b""), "format = 1", b"");
        assert!(matches!(Package::read(&twice), Err(PackageError::Repeated(MANIFEST_SECTION))));
    }
}
