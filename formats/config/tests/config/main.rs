//! Tests of the config parser, through its public interface.

mod forms;
mod messages;
mod properties;
mod requests;
mod saved_files;

use std::sync::LazyLock;

use hiprofiler_config::{Diagnostic, Document, parse_message};
use hiprofiler_protos::upstream::CreateSessionRequest;
use hiprofiler_protos::{UPSTREAM_DESCRIPTORS, UPSTREAM_PLUGINS};
use prost_reflect::{DescriptorPool, MessageDescriptor};

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut compiler = protox::Compiler::new([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/config")]).unwrap();
    compiler.open_files(["kinds.proto", "legacy.proto"]).unwrap();
    let mut pool = compiler.descriptor_pool();
    pool.decode_file_descriptor_set(UPSTREAM_DESCRIPTORS).unwrap();
    pool
});

fn message(name: &str) -> MessageDescriptor {
    POOL.get_message_by_name(name).unwrap()
}

fn kinds(text: &str) -> Result<(Vec<u8>, Vec<Diagnostic>), Diagnostic> {
    parse_message(text.as_bytes(), &message("test.Kinds"))
}

fn request(bytes: impl AsRef<[u8]>) -> Result<(CreateSessionRequest, Vec<Diagnostic>), Diagnostic> {
    let config_type =
        |name: &str| UPSTREAM_PLUGINS.iter().find(|known| known.name == name).map(|it| message(it.config));
    Document::parse(bytes.as_ref())?.to_request(&config_type)
}
