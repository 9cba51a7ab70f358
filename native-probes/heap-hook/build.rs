//! Links the hook into one image that needs no libc and no relocation.

use std::path::PathBuf;

const SOURCES: [&str; 11] = [
    "hooks",
    "mappings",
    "memo",
    "other_allocators",
    "processes",
    "record",
    "ring",
    "rules",
    "sample",
    "statistics",
    "unwind",
];
/// The hooks rely on tail calls and frame pointers, so the user's CFLAGS are not taken.
const FLAGS: &str = "-O2 -std=gnu11 -Wall -Wextra -fPIC -fvisibility=hidden -ffreestanding -fno-stack-protector \
    -fno-omit-frame-pointer -foptimize-sibling-calls -fno-asynchronous-unwind-tables -fno-strict-aliasing \
    -mgeneral-regs-only -U_FORTIFY_SOURCE -shared -nostdlib -Wl,--no-undefined -Wl,-z,max-page-size=65536";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=c");
    let folder = PathBuf::from(std::env::var("OUT_DIR")?);
    if std::env::var("CARGO_CFG_TARGET_ARCH")? == "arm" {
        return Ok(std::fs::write(folder.join("hook.so"), "")?);
    }
    let mut command = std::process::Command::new(cc::Build::new().try_get_compiler()?.path());
    command.args(FLAGS.split_whitespace());
    // The sampler unwinds through the hook by its `.debug_frame`, which is not loaded into a target.
    command.arg("-g1");
    for folder in ["CARGO_MANIFEST_DIR", "OUT_DIR"] {
        command.arg(format!("-fdebug-prefix-map={}=.", std::env::var(folder)?));
    }
    if std::env::var("CARGO_CFG_TARGET_ARCH")? == "aarch64" {
        // The image is mapped without BTI, and signs nothing, whatever the distribution's default.
        command.args(["-mno-outline-atomics", "-mbranch-protection=none"]);
    }
    // As one unit, so that the path of an event is inlined.
    std::fs::write(folder.join("whole.c"), SOURCES.map(|name| format!("#include \"{name}.c\"\n")).concat())?;
    let status = command.arg("-Ic").arg(folder.join("whole.c")).arg("-o").arg(folder.join("hook.so")).status()?;
    if status.success() { Ok(()) } else { Err(format!("the C compiler ended with {status}").into()) }
}
