//! Input past the limits that the docs state, given to programs whose memory and CPU time are capped.

mod configs;
mod plugins;
mod traces;

use std::process::Command;

use crate::support::Site;

/// Well above what a debug build needs, and far below what any of these inputs would cost without its limit.
const CPU_SECONDS: u32 = 60;
const MEMORY_MIB: u32 = 512;

/// The limits are soft ones, since workers set their own.
fn capped(site: &Site, program: &str, arguments: &[&str]) -> Command {
    let caps = format!("ulimit -S -d {} && ulimit -S -t {CPU_SECONDS} && exec \"$@\"", MEMORY_MIB << 10);
    let mut command = site.command("sh");
    command.args(["-c", &caps, "sh"]).arg(site.program(program)).args(arguments);
    command
}

/// `count` pieces, each made from its number.
fn joined(count: usize, piece: impl Fn(usize) -> String) -> String {
    (0..count).map(piece).collect()
}

/// A protobuf field that holds these bytes.
fn field(number: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(number, &content.as_ref().to_vec(), &mut encoded);
    encoded
}

/// Schemas that no compiler writes, each with what is said of it.
fn hostile_schemas() -> Vec<(Vec<u8>, &'static str)> {
    let file = |parts: &[Vec<u8>]| field(1, [field(1, "a.proto"), parts.concat()].concat());
    let message = |parts: &[Vec<u8>]| field(4, [field(1, "M"), parts.concat()].concat());
    let (public_import, map_entry) = (vec![0x50, 0], field(7, [0x38, 1]));
    let nested = (0..500).fold(Vec::new(), |inner, _| field(3, [field(1, "M"), inner].concat()));
    vec![
        (vec![0; (1 << 20) + 1], "over the limit of 1048576 bytes"),
        (file(&[field(2, "a.".repeat(400_000))]), "over the limit of 512 bytes"),
        (file(&[field(3, "a.proto"), public_import.clone()]), "imports publicly"),
        (file(&[field(3, "a.proto"), public_import.repeat(17)]), "limit of 16 public imports"),
        (file(&[field(12, "editions")]), "write proto2 or proto3"),
        (file(&[message(&[map_entry])]), "is not a key and a value"),
        (file(&[field(8, field(999, field(8, "a {".repeat(100_000))))]), "did not resolve"),
        (file(&[message(&[nested])]), "recursion limit"),
    ]
}
