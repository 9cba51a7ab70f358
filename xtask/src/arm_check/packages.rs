//! Gets the emulator and the guest's system from Debian. Both are unpacked into the user's cache: the first because
//! apt may remove another build of QEMU for it, the second so that this machine needs no second architecture.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use hiprofiler_plugin_build::toolchain;

use super::machine::Machine;
use super::output_of;
use crate::cross::Arch;

const PACKAGES: &str = "busybox-static libc6 libgcc-s1 libjemalloc2 libstdc++6 musl musl-dev \
    libseccomp2 runc python3.11-minimal libpython3.11-minimal libpython3.11-stdlib libexpat1 zlib1g";
const DRIVERS: &str = "9p|9pnet|9pnet_virtio|netfs|fscache|virtio(_ring|_mmio|_pci.*|_console)?";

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
pub fn prepare_host(machine: &Machine) -> Result<Command> {
    // The aarch64 build has a heap hook for 32-bit programs too.
    let compilers = [machine.arch, Arch::Armv7].map(|arch| (format!("{}-g++", arch.triplet()), arch.compilers()));
    let tools =
        [("cpio", "cpio"), ("dtrace", "systemtap-sdt-dev")].map(|(name, package)| (name.into(), package.into()));
    for (_, package) in compilers.iter().chain(&tools).filter(|(program, _)| !is_installed(program)) {
        let installed =
            output_of(Command::new("apt-get").args(["install", "--yes", "--no-install-recommends", package]));
        installed.with_context(|| format!("run `sudo apt-get update; sudo apt-get install {package}`"))?;
    }
    let program = format!("qemu-system-{}", machine.arch.emulated_name());
    if is_installed(&program) {
        return Ok(Command::new(program));
    }
    let package = if machine.arch == Arch::X86_64 { "qemu-system-x86" } else { "qemu-system-arm" };
    let root = cached(package, |root, downloads| {
        let script = format!(
            r#"missing=$(apt-get --simulate install --no-install-recommends {package})
            apt-get download $(echo "$missing" | awk '$1 == "Inst" {{ print $2 }}')
            for package in *.deb; do dpkg-deb --extract "$package" "$1"; done"#
        );
        shell(&script, downloads, root).map(drop).context("cannot download QEMU: run `sudo apt-get update`")
    })?;
    let libraries = ["usr/lib", "lib"].map(|lib| root.join(lib).join(format!("{}-linux-gnu", std::env::consts::ARCH)));
    let mut qemu = Command::new(root.join("usr/bin").join(program));
    qemu.args(["qemu", "seabios"].map(|firmware| ["-L".into(), root.join("usr/share").join(firmware)]).concat());
    qemu.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
    Ok(qemu)
}

/// Docker's registry. Installing its package would start it on every address.
pub fn registry() -> Result<PathBuf> {
    let script = r#"apt-get download docker-registry; dpkg-deb --extract *.deb "$1""#;
    Ok(cached("registry", |root, downloads| shell(script, downloads, root).map(drop))?.join("usr/bin/docker-registry"))
}

/// Runs a script in which `apt` and `apt_cache` see the packages of `arch`, and of an older suite if one is named.
fn with_packages(arch: Arch, suite: Option<&str>, script: &str, downloads: &Path, into: &Path) -> Result<()> {
    let (arch, suite) = (arch.debian_name(), suite.unwrap_or_default());
    let prelude = format!(
        r#"export LC_ALL=C; mkdir -p lists/partial archives/partial; : >status
        options="-o APT::Architecture={arch} -o APT::Architectures={arch} -o Dir::State=$PWD -o Dir::Cache=$PWD"
        options="$options -o Dir::State::status=$PWD/status"
        if [ -n "{suite}" ]; then
            mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Component: main' | head -n 1)
            echo "deb $mirror {suite} main" >sources.list
            options="$options -o Dir::Etc::SourceList=$PWD/sources.list -o Dir::Etc::SourceParts=$PWD/archives"
        fi
        apt() {{ apt-get $options "$@"; }}; apt_cache() {{ apt-cache $options "$@"; }}; apt update"#
    );
    shell(&format!("{prelude}\n{script}"), downloads, into).map(drop)
}

/// Returns a folder with `vmlinuz`, and with the drivers that are needed under `lib`.
pub fn kernel(machine: &Machine) -> Result<PathBuf> {
    let (package, suite) = machine.kernel();
    cached(&format!("kernel-{package}-{}", suite.unwrap_or("current")), |system, downloads| {
        // A name with no version in it only depends on the real package.
        let script = format!(
            r#"real=$(apt_cache depends {package} | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ {{ print $2; exit }}')
            apt download "${{real:-{package}}}"; dpkg-deb --extract linux-image-*.deb kernel; cd kernel
            mv boot/vmlinuz-* "$1/vmlinuz"
            find . -regextype egrep -regex '.*/({DRIVERS})\.ko.*' | tar -c -T - | tar -x -C "$1""#
        );
        with_packages(machine.arch, suite, &script, downloads, system)
    })
}

/// Returns a root with the libraries, BusyBox, runc and Python.
pub fn userland(arch: Arch) -> Result<PathBuf> {
    cached(&format!("{}-with-{}-packages", arch.name(), PACKAGES.split(' ').count()), |root, downloads| {
        let script = format!(
            r#"apt download {PACKAGES}; mkdir -p "$1/usr/bin" "$1/usr/lib"; ln -s usr/bin usr/lib "$1"
            for package in *.deb; do dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$1"; done
            rm -r "$1/usr/share" "$1"/usr/lib/*/gconv"#
        );
        with_packages(arch, None, &script, downloads, root)
    })
}

/// Returns a root with perf, and the libraries that it needs.
pub fn perf(arch: Arch) -> Result<PathBuf> {
    cached(&format!("{}-perf", arch.name()), |root, downloads| {
        let script = r#"
            apt download $(apt --simulate install --no-install-recommends linux-perf | awk '$1 == "Inst" && $2 ~ /^(lib|zlib|linux)/ { print $2 }')
            for package in *.deb; do dpkg-deb --extract "$package" "$1"; done; rm -r "$1/usr/share""#;
        with_packages(arch, None, script, downloads, root)
    })
}
