//! Gets the emulator and the guest's system from Debian. Both are unpacked into the user's cache: the first because
//! apt may remove another build of QEMU for it, the second so that this machine needs no second architecture.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use hiprofiler_plugin_build::toolchain;

use super::output_of;

const QEMU: &str = "qemu-system-aarch64";
/// Programs of this machine, and their packages.
const TOOLS: [(&str, &str); 3] =
    [("aarch64-linux-gnu-g++", "g++-aarch64-linux-gnu"), ("cpio", "cpio"), ("dtrace", "systemtap-sdt-dev")];
const GUEST_PACKAGES: [&str; 14] = [
    "busybox-static",
    "libc6",
    "libgcc-s1",
    "libjemalloc2",
    "libseccomp2",
    "libstdc++6",
    "musl",
    "musl-dev",
    "runc",
    "python3.11-minimal",
    "libpython3.11-minimal",
    "libpython3.11-stdlib",
    "libexpat1",
    "zlib1g",
];

fn is_installed(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}

/// A folder of the cache, which `fill` makes the first time, with a folder to download into.
fn cached(name: &str, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
    let cache = toolchain::pinned_folder().with_file_name("arm-check");
    let folder = cache.join(name);
    if !folder.is_dir() {
        eprintln!("Downloading {name} into {}", cache.display());
        fs::create_dir_all(&cache)?;
        let (fresh, downloads) = (tempfile::tempdir_in(&cache)?, tempfile::tempdir_in(&cache)?);
        fill(fresh.path(), downloads.path())?;
        fs::rename(fresh.keep(), &folder)?;
    }
    Ok(folder)
}

fn shell(script: &str, folder: &Path, argument: &Path) -> Result<String> {
    output_of(Command::new("sh").args(["-ec", script, "sh"]).arg(argument).current_dir(folder))
}

/// Installs the compilers if they are missing, and returns the command that starts QEMU.
pub fn prepare_host() -> Result<Command> {
    for (_, package) in TOOLS.into_iter().filter(|(program, _)| !is_installed(program)) {
        let installed =
            output_of(Command::new("apt-get").args(["install", "--yes", "--no-install-recommends", package]));
        installed.with_context(|| format!("run `sudo apt-get update; sudo apt-get install {package}`"))?;
    }
    if is_installed(QEMU) {
        return Ok(Command::new(QEMU));
    }
    let root = cached("qemu", |root, downloads| {
        let script = r#"
            missing=$(apt-get --simulate install --no-install-recommends qemu-system-arm)
            apt-get download $(echo "$missing" | awk '$1 == "Inst" { print $2 }')
            for package in *.deb; do dpkg-deb --extract "$package" "$1"; done"#;
        shell(script, downloads, root).map(drop).context("cannot download QEMU: run `sudo apt-get update`")
    })?;
    let libraries = ["usr/lib", "lib"].map(|lib| root.join(lib).join(format!("{}-linux-gnu", std::env::consts::ARCH)));
    let mut qemu = Command::new(root.join("usr/bin").join(QEMU));
    qemu.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
    Ok(qemu)
}

/// Docker's registry. Installing its package would start it on every address.
pub fn registry() -> Result<PathBuf> {
    let script = r#"apt-get download docker-registry; dpkg-deb --extract *.deb "$1""#;
    Ok(cached("registry", |root, downloads| shell(script, downloads, root).map(drop))?.join("usr/bin/docker-registry"))
}

/// Returns a folder with `vmlinuz`, and with `root`, which has the libraries, BusyBox and the drivers that are needed.
pub fn guest_system(kernel: &str) -> Result<PathBuf> {
    cached(&format!("{kernel}-with-{}-packages", GUEST_PACKAGES.len()), |system, downloads| {
        for folder in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(downloads.join(folder))?;
        }
        fs::write(downloads.join("status"), "")?;
        let apt = |program: &str, arguments: &[&str]| {
            let mut apt = Command::new(program);
            apt.args(["-o", "APT::Architecture=arm64", "-o", "APT::Architectures=arm64"]);
            for (setting, path) in [("Dir::State", ""), ("Dir::Cache", ""), ("Dir::State::status", "status")] {
                apt.arg("-o").arg(format!("{setting}={}", downloads.join(path).display()));
            }
            output_of(apt.args(arguments).current_dir(downloads).env("LC_ALL", "C"))
        };
        apt("apt-get", &["update"])?;
        // A name with no version in it only depends on the real package.
        let needs = apt("apt-cache", &["depends", kernel])?;
        let mut needs = needs.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        let kernel = needs.find(|name| name.starts_with("linux-image-")).unwrap_or(kernel);
        apt("apt-get", &[&["download", kernel], &GUEST_PACKAGES[..]].concat())?;
        let script = r#"
            dpkg-deb --extract linux-image-*.deb kernel; rm linux-image-*.deb
            mv kernel/boot/vmlinuz-* "$1/vmlinuz"
            mkdir -p "$1/root/usr/bin" "$1/root/usr/lib"; ln -s usr/bin usr/lib "$1/root"
            for package in *.deb; do dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$1/root"; done
            rm -r "$1/root/usr/share" "$1/root/usr/lib/aarch64-linux-gnu/gconv"
            cd kernel; find . -regextype egrep -regex '.*/(9p|9pnet|9pnet_virtio|netfs|fscache|virtio(_ring|_mmio|_console)?)\.ko.*' |
                tar -c -T - | tar -x --keep-directory-symlink -C "$1/root""#;
        shell(script, downloads, system).map(drop)
    })
}
