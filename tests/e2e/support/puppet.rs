//! The test plugin in `tests/plugins/puppet`, and variants of it.

use std::fs;
use std::path::PathBuf;

use hiprofiler_manifest::Package;
use prost::Message;

use super::{Site, Trace, built_plugin, repository};

const FOLDER: &str = "tests/plugins/puppet";

pub fn file() -> PathBuf {
    built_plugin(FOLDER)
}

/// A site in which the puppet is installed.
pub fn site() -> Site {
    let site = Site::new();
    site.install(&file(), &[]);
    site
}

/// The same code under a manifest with these replacements.
pub fn variant(site: &Site, replacements: &[(&str, &str)]) -> PathBuf {
    let mut code = fs::read(file()).unwrap();
    let sections = Package::assemble(Vec::new(), &manifest(&[]), &Package::read(&code).unwrap().descriptors);
    code.truncate(code.len() - sections.len());
    with_code(site, code, replacements)
}

/// Any component under the puppet's schema, and its manifest with these replacements.
pub fn with_code(site: &Site, component: Vec<u8>, replacements: &[(&str, &str)]) -> PathBuf {
    let descriptors = Package::read(&fs::read(file()).unwrap()).unwrap().descriptors;
    let plugin = Package::assemble(component, &manifest(replacements), &descriptors);
    let path = site.path(&format!("{}.wasm", &hiprofiler_manifest::digest(&plugin)[..8]));
    fs::write(&path, plugin).unwrap();
    path
}

fn manifest(replacements: &[(&str, &str)]) -> String {
    replacements.iter().fold(fs::read_to_string(repository(FOLDER).join("plugin.toml")).unwrap(), |text, (from, to)| {
        assert!(text.contains(from), "the manifest has no {from:?}");
        text.replacen(from, to, 1)
    })
}

/// A component that does nothing, with these declarations added to itself and to its core module.
pub fn bare_component(in_component: &str, in_module: &str) -> Vec<u8> {
    let lifted = |name: &str| format!(r#"(canon lift (core func $i "{name}") (memory $memory) (realloc $realloc))"#);
    let (unit, one, two) = (lifted("unit"), lifted("one"), lifted("two"));
    let text = format!(
        r#"(component {in_component}
            (core module $m
                (memory (export "memory") 1)
                (func (export "realloc") (param i32 i32 i32 i32) (result i32) i32.const 64)
                (func (export "unit") (result i32) i32.const 0)
                (func (export "one") (param i32) (result i32) i32.const 0)
                (func (export "two") (param i32 i32) (result i32) i32.const 0)
                {in_module})
            (core instance $i (instantiate $m))
            (alias core export $i "memory" (core memory $memory))
            (alias core export $i "realloc" (core func $realloc))
            (type $wake (enum "interval" "probe"))
            (func $start (param "config" (list u8)) (result (result (error string))) {two})
            (func $report (param "why" $wake) (result (result (list u8) (error string))) {one})
            (func $unit (result (result (error string))) {unit})
            (instance $callbacks
                (export "wake" (type $wake))
                (export "start" (func $start))
                (export "report" (func $report))
                (export "checkpoint" (func $unit))
                (export "stop" (func $unit)))
            (export "hiprofiler:plugin/callbacks@1.0.0" (instance $callbacks)))"#
    );
    wat::parse_str(text).unwrap()
}

/// `puppet.Record`, without its padding.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(string, tag = "1")]
    pub tag: String,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    #[prost(bool, tag = "3")]
    pub begins_segment: bool,
    #[prost(string, tag = "4")]
    pub read: String,
}

pub fn records(trace: &Trace, name: &str) -> Vec<Record> {
    trace.envelopes().filter(|record| record.name == name).map(|record| Record::decode(record.data).unwrap()).collect()
}

/// Asserts that the trace has every record that the plugin wrote, in order, and returns them.
#[track_caller]
pub fn assert_complete(trace: &Trace, name: &str) -> Vec<Record> {
    let (records, receipt) = (records(trace, name), trace.plugin(name));
    // One more is its preamble.
    assert!(!records.is_empty() && records.iter().map(|record| record.sequence).eq(1..receipt.records), "{receipt:?}");
    assert!(receipt.losses.iter().all(|loss| loss.unit != "records"), "{receipt:?}");
    records
}

/// Asserts that the records begin with a segment, and that one begins wherever some are missing.
#[track_caller]
pub fn assert_whole_segments(records: &[Record]) {
    assert!(records[0].begins_segment);
    for pair in records.windows(2) {
        assert!(
            pair[1].sequence == pair[0].sequence + 1 || (pair[1].sequence > pair[0].sequence && pair[1].begins_segment)
        );
    }
}
