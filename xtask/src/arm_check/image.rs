//! Puts the guest's files together.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::machine::{Machine, Userland};
use super::{output_of, packages};
use crate::cross::Arch;
use crate::device_build::PROGRAMS;
use crate::repository;

/// Each program's name, its source in tests/workloads, and its own flags.
const WORKLOADS: [(&str, &str, &str); 21] = [
    ("text_markers", "text_markers.c", ""),
    ("pingpong", "pingpong.c", ""),
    ("marking", "marking.c", "-I../../native-probes/meter/c"),
    ("mappings", "mappings.c", ""),
    ("spin", "spin.c", "-fomit-frame-pointer"),
    ("spin_fp", "spin.c", "-fno-omit-frame-pointer"),
    ("spin_tables", "spin.c", "-funwind-tables"),
    ("churn_musl", "churn.c", ""),
    ("churn", "churn.c", "-fomit-frame-pointer"),
    ("churn_fp", "churn.c", "-fno-omit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables -no-pie"),
    ("heap_hazards", "heap_hazards.c", ""),
    ("heap_family", "heap_family.c", ""),
    ("heap_waits", "heap_waits.c", ""),
    ("heap_library", "heap_library.c", "-shared -fPIC"),
    ("heap_tags", "heap_tags.c", "-shared -fPIC"),
    ("heap_sequence", "heap_sequence.c", ""),
    ("heap_throws", "heap_throws.cpp", "-fno-reorder-blocks-and-partition"),
    ("arm_hazards", "arm_hazards.c", "-Wl,-z,now"),
    ("requests", "requests.c", "-g"),
    ("shop", "requests.c", "-g -static"),
    ("bank", "requests.c", "-g -static -O1 -DSLOW_REQUEST=7 -Drebuild_index=compact_store"),
];

/// The copy of the daemon's cache, which outlives a run.
pub const KEPT: &str = "cache";

/// Clears `folder`, and returns the initial file system that it makes there.
pub fn build(machine: &Machine, device_programs: &Path, folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    output_of(
        Command::new("find")
            .arg(folder)
            .args("-mindepth 1 -maxdepth 1 ! -name".split(' '))
            .args([KEPT, "-exec", "rm", "-r", "{}", "+"]),
    )?;
    let root = folder.join("root");
    output_of(Command::new("cp").arg("-a").arg(packages::userland(machine.programs())?).arg(&root))?;
    let drivers = packages::kernel(machine)?.join("lib/modules");
    output_of(Command::new("cp").arg("-a").arg(drivers).arg(root.join("usr/lib")))?;
    let bin = root.join("usr/bin");

    for name in PROGRAMS {
        let mut strip = Command::new(format!("{}-strip", machine.arch.triplet()));
        output_of(strip.arg(device_programs.join(name)).arg("-o").arg(bin.join(name)))?;
    }
    for (name, source, flags) in WORKLOADS {
        if machine.programs() != Arch::X86_64 || name != "arm_hazards" {
            output_of(&mut compiler(machine, &root, name, source, flags))?;
        }
    }

    fs::write(root.join("functions.sh"), include_str!("functions.sh"))?;
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), PermissionsExt::from_mode(0o755))?;
    let pack = "find . | cpio --create --quiet --format=newc --owner=0:0 > ../initrd";
    output_of(Command::new("sh").args(["-c", pack]).current_dir(&root))?;
    fs::remove_dir_all(root)?;
    Ok(folder.join("initrd"))
}

fn compiler(machine: &Machine, root: &Path, name: &str, source: &str, flags: &str) -> Command {
    let (arch, is_c) = (machine.programs(), source.ends_with(".c"));
    let mut compiler = Command::new(format!("{}-{}", arch.triplet(), if is_c { "gcc" } else { "g++" }));
    compiler.current_dir(repository().join("tests/workloads"));
    compiler.args(["-O2", "-pthread", source, "-o"]).arg(root.join("usr/bin").join(name));
    compiler.args(flags.split_whitespace()).args(match arch {
        // Return addresses are signed, as most distributions now have them.
        Arch::Aarch64 => {
            &["-mbranch-protection=standard", "-mno-omit-leaf-frame-pointer"][..1 + usize::from(name == "spin_fp")]
        }
        // Thumb code has no chain of frame pointers, and the kernel follows only the old standard's.
        Arch::Armv7 if name == "spin_fp" => &["-marm", "-mapcs-frame"],
        Arch::Armv7 if name == "churn_fp" => &["-marm"],
        Arch::Armv7 => &["-mthumb"],
        // GCC gives a leaf no frame unless it uses the stack.
        Arch::X86_64 if name == "spin_fp" => &["-fstack-protector-all"],
        Arch::X86_64 => &[],
    });
    if name == "churn_musl" || (machine.userland == Userland::ArmMusl && is_c) {
        let triplet = arch.triplet().replace("gnu", "musl");
        let loader = if arch == Arch::Armv7 { "armhf" } else { arch.name() };
        let [library, headers] = ["usr/lib", "usr/include"].map(|folder| root.join(folder).join(&triplet));
        compiler.args(["-nostdinc", "-nostdlib", "-isystem"]).arg(headers).arg("-L").arg(&library);
        if !flags.contains("-shared") {
            compiler.args(["Scrt1.o", "crti.o", "crtn.o"].map(|file| library.join(file)));
        }
        compiler.args(["-lc", "-lgcc", "-lgcc_eh", "-lc", &format!("-Wl,-dynamic-linker,/lib/ld-musl-{loader}.so.1")]);
        // The kernel's headers, and the compiler's own.
        let own = format!("-idirafter/usr/{}/include", arch.triplet());
        compiler.args([&own, "-iwithprefix", "include", "-idirafter/usr/include"]);
    }
    // For <sys/sdt.h>, which is the same for every architecture.
    compiler.arg(format!("-idirafter/usr/include/{}-linux-gnu", std::env::consts::ARCH));
    compiler
}
