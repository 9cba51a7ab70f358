//! The limits of a plugin's file. `misbehaving` has those of a plugin that runs.

use std::fs;

use hiprofiler_manifest::Package;
use hiprofiler_protos::UPSTREAM_DESCRIPTORS;

use super::{capped, hostile_schemas, joined};
use crate::support::*;

const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";
const HEAD: &str = "format = 1\nname = 'p'\nversion = '1'\n";
const SCHEMA: &str = "schema = { files = [], include = [], config = 'CpuConfig', result = 'CpuData' }\n";

#[track_caller]
fn assert_refused(site: &Site, file: &[u8], message: &str) {
    fs::write(site.path("p.wasm"), file).unwrap();
    capped(site, "hiprofiler", &["plugin", "install", "--yes", "p.wasm"]).run().fails_with(message);
}

#[test]
fn a_manifest_past_any_of_its_limits_is_refused() {
    let site = Site::new();
    let with = |rest: String| format!("{HEAD}{SCHEMA}{rest}");
    for (manifest, message) in [
        (with("#".repeat(64 << 10)), "over the limit of 65536 bytes"),
        (with(format!("a = {}", "[".repeat(60_000))), "recursion"),
        (with(format!("{}a = 1", "a.".repeat(30_000))), "recursion"),
        (with(String::new()).replace("'p'", &format!("'{}'", "p".repeat(49))), "at most 47"),
        (with(String::new()).replace("'1'", &format!("'{}'", "1".repeat(33))), "1 to 32 characters"),
        (with(format!("description = '{}'", "d".repeat(257))), "at most 256 bytes"),
        (with(joined(17, |number| format!("streams.s{number} = 'CpuData'\n"))), "17 streams, and the limit is 16"),
        (with(joined(17, |number| format!("side_files.s{number} = {{}}\n"))), "17 side files, and the limit is 16"),
        (with(format!("capabilities.files = [{}]", "'/proc/stat',".repeat(257))), "more than 256 entries"),
        (with(format!("capabilities.files = ['/proc/{}']", "*".repeat(256))), "longer than 256 bytes"),
        (with("capabilities.memory_mib = 4097".into()), "from 1 to 4096"),
    ] {
        assert_refused(&site, &Package::assemble(EMPTY_COMPONENT.into(), &manifest, UPSTREAM_DESCRIPTORS), message);
    }
}

#[test]
fn a_schema_that_no_compiler_writes_is_refused() {
    let site = Site::new();
    for (schema, message) in hostile_schemas() {
        assert_refused(&site, &Package::assemble(EMPTY_COMPONENT.into(), &format!("{HEAD}{SCHEMA}"), &schema), message);
    }
}

#[test]
fn an_endless_file_and_a_section_of_four_gibibytes_are_refused() {
    let site = Site::new();
    capped(&site, "hiprofiler", &["plugin", "install", "--yes", "/dev/zero"]).run().fails_with("limit of 16.0 MiB");
    assert_refused(&site, &[EMPTY_COMPONENT, b"\0\xff\xff\xff\xff\x0f"].concat(), "damaged at byte 8");
}
