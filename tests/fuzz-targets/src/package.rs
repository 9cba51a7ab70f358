//! A stranger's plugin file: its sections, its manifest and its schema, all of which root reads.

use std::path::Path;

use hiprofiler_manifest::{Capabilities, Manifest, Package, Place};
use prost::Message;
use prost_reflect::DynamicMessage;

use crate::{KINDS, Target};

/// What is accepted names no other plugin's records and no folder, and its grant can be stored, read and narrowed.
pub const TARGET: Target = Target { check, seeds };

const MANIFEST: &str = r#"format = 1
name = "probe"
version = "1.0"
description = "A seed"
sample_interval_ms = 20
[schema]
files = ["kinds.proto"]
include = ["proto"]
config = "test.Kinds"
result = "test.Kinds"
[streams]
extra = "test.Kinds"
[side_files.notes]
field = "output"
default = "notes_{text|i32}.txt"
[capabilities]
files = ["/proc/[pid]/s*", "/sys/fs/cgroup/**/cpu.stat"]
tracepoints = ["sched/*", "irq/*_entry"]
processes = ["name:app", "pid:7", "uid:0"]
markers = true
memory_mib = 32
"#;
const CONFIG: &str = "i32: 7 text: '../a' level: 1 child { counts { key: 'a' value: 2 } } unknown: 1";

#[derive(Message)]
struct Input {
    #[prost(bytes = "vec", tag = "1")]
    component: Vec<u8>,
    #[prost(string, tag = "2")]
    manifest: String,
    #[prost(bytes = "vec", tag = "3")]
    descriptors: Vec<u8>,
}

fn check(bytes: &[u8]) {
    let Ok(Input { component, manifest, descriptors }) = Input::decode(bytes) else { return };
    let Ok(package) = Package::read(&Package::assemble(component, &manifest, &descriptors)) else { return };
    let manifest = &package.manifest;
    check_grant(&manifest.capabilities);
    for record in manifest.all_outputs().map(|output| manifest.record_name(output)) {
        assert!(!record.starts_with("hiprofiler.") && !record.ends_with("_config") && !record.contains('/'));
    }
    assert_eq!(package.schema().streams.len(), 1 + manifest.streams.len());

    let Ok(pool) = package.pool() else { return };
    let config_type = pool.get_message_by_name(&manifest.schema.config).expect("the schema has the config");
    let Ok((config, _)) = hiprofiler_config::parse_message(CONFIG.as_bytes(), &config_type) else { return };
    let Ok(config) = DynamicMessage::decode(config_type, &config[..]) else { return };
    _ = hiprofiler_reader::json::write(&hiprofiler_reader::json::Decoded(&config), &mut Vec::new());
    for file in manifest.side_files.values() {
        match file.place(&manifest.name, &config).expect("the manifest was checked") {
            Some(Place::BesideTrace(name)) => assert!(!name.contains('/'), "{name}"),
            Some(Place::Path(path)) if config.has_field_by_name(&file.field) => drop(path),
            Some(Place::Path(path)) => assert_eq!(path.parent(), Some(Path::new("/data/local/tmp"))),
            None => {}
        }
    }
}

fn check_grant(asked: &Capabilities) {
    assert_eq!(&Capabilities::from_toml(&asked.to_toml()).unwrap(), asked);
    assert_eq!(asked.beyond(asked), [""; 0]);
    asked.files.iter().for_each(|pattern| _ = hiprofiler_served::is_served(pattern));
    let other = Manifest::parse(MANIFEST).unwrap().capabilities;
    let both = asked.intersection(&other);
    assert_eq!([both.beyond(asked), both.beyond(&other)].concat(), [""; 0]);
    assert_eq!(asked.narrowed_as_before(&other, &both).beyond(asked), [""; 0]);
}

fn seeds() -> Vec<Vec<u8>> {
    let section = "extra = 'hiprofiler.v1.PerfDataPiece'\n[section]\nstream = 'extra'\ncopy_field = 'output'";
    let manifests = [MANIFEST.into(), MANIFEST.replace("extra = \"test.Kinds\"", section)];
    let component = b"\0asm\x0d\0\x01\0\0\x05\x03abc!\x01\x02ab";
    manifests
        .map(|manifest| Input { component: component.into(), manifest, descriptors: KINDS.into() }.encode_to_vec())
        .into()
}
