//! Puts the guest's files together.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::output_of;
use crate::device_build::PROGRAMS;
use crate::repository;

/// Each program's name, its source in tests/workloads, and its own flags.
const WORKLOADS: [(&str, &str, &str); 16] = [
    ("pingpong", "pingpong.c", ""),
    ("marking", "marking.c", "-I../../native-probes/meter/c"),
    ("mappings", "mappings.c", ""),
    ("spin", "spin.c", "-fomit-frame-pointer"),
    ("spin_fp", "spin.c", "-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer"),
    ("churn", "churn.c", "-fomit-frame-pointer"),
    ("churn_fp", "churn.c", "-fno-omit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables -no-pie"),
    ("heap_hazards", "heap_hazards.c", ""),
    ("heap_family", "heap_family.c", ""),
    ("heap_waits", "heap_waits.c", ""),
    ("heap_library", "heap_library.c", "-shared -fPIC"),
    ("heap_throws", "heap_throws.cpp", ""),
    ("arm_hazards", "arm_hazards.c", "-Wl,-z,now"),
    ("requests", "requests.c", "-g"),
    ("shop", "requests.c", "-g -static"),
    ("bank", "requests.c", "-g -static -O1 -DSLOW_REQUEST=7 -Drebuild_index=compact_store"),
];

/// The copy of the daemon's cache, which outlives a run.
pub const KEPT: &str = "cache";

/// Clears `folder`, and returns the initial file system that it makes there.
pub fn build(system: &Path, device_programs: &Path, folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    output_of(
        Command::new("find")
            .arg(folder)
            .args("-mindepth 1 -maxdepth 1 ! -name".split(' '))
            .args([KEPT, "-exec", "rm", "-r", "{}", "+"]),
    )?;
    let root = folder.join("root");
    output_of(Command::new("cp").arg("-a").arg(system.join("root")).arg(&root))?;
    let bin = root.join("usr/bin");

    for name in PROGRAMS {
        output_of(
            Command::new("aarch64-linux-gnu-strip").arg(device_programs.join(name)).arg("-o").arg(bin.join(name)),
        )?;
    }
    for (name, source, flags) in WORKLOADS {
        output_of(compiler(source, &bin.join(name)).arg("-pthread").args(flags.split_whitespace()))?;
    }
    let musl = root.join("usr/lib/aarch64-linux-musl");
    let mut with_musl = compiler("churn.c", &bin.join("churn_musl"));
    with_musl.args(["-nostdinc", "-nostdlib", "-Wl,-dynamic-linker,/lib/ld-musl-aarch64.so.1", "-isystem"]);
    with_musl.arg(root.join("usr/include/aarch64-linux-musl"));
    output_of(
        with_musl.args(["Scrt1.o", "crti.o", "crtn.o"].map(|file| musl.join(file))).arg("-L").arg(musl).arg("-lc"),
    )?;

    fs::write(root.join("functions.sh"), include_str!("functions.sh"))?;
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), PermissionsExt::from_mode(0o755))?;
    let pack = "find . | cpio --create --quiet --format=newc --owner=0:0 > ../initrd";
    output_of(Command::new("sh").args(["-c", pack]).current_dir(&root))?;
    fs::remove_dir_all(root)?;
    Ok(folder.join("initrd"))
}

/// Return addresses are signed, as most distributions now have them.
fn compiler(source: &str, program: &Path) -> Command {
    let mut compiler =
        Command::new(if source.ends_with(".c") { "aarch64-linux-gnu-gcc" } else { "aarch64-linux-gnu-g++" });
    compiler.args(["-O2", "-mbranch-protection=standard", source, "-o"]).arg(program);
    // For <sys/sdt.h>, which is the same for every architecture.
    compiler.arg(format!("-idirafter/usr/include/{}-linux-gnu", std::env::consts::ARCH));
    compiler.current_dir(repository().join("tests/workloads"));
    compiler
}
