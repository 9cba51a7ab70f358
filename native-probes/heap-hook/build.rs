//! Links the hook into one image that needs no libc and no relocation.

use std::env::var;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

const SOURCES: &str = "hooks mappings memo other_allocators processes record ring sample statistics unwind";
/// The hooks rely on tail calls and on what they find in some registers, so the user's CFLAGS are not taken.
const FLAGS: &str = "-O2 -std=gnu11 -Wall -Wextra -fPIC -fvisibility=hidden -ffreestanding -fno-stack-protector \
    -fno-omit-frame-pointer -foptimize-sibling-calls -fno-asynchronous-unwind-tables -fno-strict-aliasing \
    -mgeneral-regs-only -U_FORTIFY_SOURCE -shared -nostdlib -Wl,--no-undefined -Wl,-z,max-page-size=65536";
const ARM_COMPILER: &str = "arm-linux-gnueabihf-gcc";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=c");
    let (folder, arch) = (PathBuf::from(var("OUT_DIR")?), var("CARGO_CFG_TARGET_ARCH")?);
    compile(cc::Build::new().try_get_compiler()?.path(), &arch, &folder.join("hook.so"))?;
    std::fs::write(folder.join("arm.so"), "")?;
    if arch == "aarch64" && has_arm_compiler() {
        compile(ARM_COMPILER.as_ref(), "arm", &folder.join("arm.so"))?;
    } else if arch == "aarch64" {
        // Where it would be installed.
        println!("cargo::rerun-if-changed=/usr/bin");
    }
    Ok(())
}

fn has_arm_compiler() -> bool {
    let found = Command::new(ARM_COMPILER).args(["-E", "-include", "sys/syscall.h", "-xc", "/dev/null"]).output();
    found.is_ok_and(|found| found.status.success())
}

fn compile(compiler: &Path, arch: &str, image: &Path) -> Result<(), Box<dyn Error>> {
    let mut command = Command::new(compiler);
    // The sampler unwinds through the hook by its `.debug_frame`, which is not loaded into a target.
    command.args(FLAGS.split_whitespace()).arg("-g1");
    for folder in ["CARGO_MANIFEST_DIR", "OUT_DIR"] {
        command.arg(format!("-fdebug-prefix-map={}=.", var(folder)?));
    }
    command.args::<&[&str], _>(match arch {
        // The image is mapped without BTI, and signs nothing, whatever the distribution's default.
        "aarch64" => &["-mno-outline-atomics", "-mbranch-protection=none"],
        // A caller's frame pointer is r7 in Thumb code and r11 in Arm code. No float is passed, so either ABI can call.
        "arm" => &["-marm", "-fomit-frame-pointer", "-ffixed-r7", "-ffixed-r11"],
        _ => &[],
    });
    // As one unit, so that the path of an event is inlined.
    let sources = SOURCES.split(' ').chain([if arch == "arm" { "arm_rules" } else { "rules" }]);
    let whole = image.with_extension("c");
    std::fs::write(&whole, sources.map(|name| format!("#include \"{name}.c\"\n")).collect::<String>())?;
    let status = command.arg("-Ic").arg(whole).arg("-o").arg(image).status()?;
    if status.success() { Ok(()) } else { Err(format!("{} ended with {status}", compiler.display()).into()) }
}
