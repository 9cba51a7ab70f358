//! Builds a package for another architecture, statically linked.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hiprofiler_plugin_build::toolchain::{self, PINNED_RUST};

use crate::repository;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Arch {
    Aarch64,
    /// 32-bit Arm with hardware floating point
    Armv7,
    #[value(name = "x86_64")]
    X86_64,
}

impl Arch {
    pub fn name(self) -> &'static str {
        match self {
            Self::Aarch64 => "aarch64",
            Self::Armv7 => "armv7",
            Self::X86_64 => "x86_64",
        }
    }

    pub fn is_host(self) -> bool {
        self.name() == env::consts::ARCH
    }

    fn target(self) -> String {
        format!("{}-unknown-linux-gnu{}", self.name(), if self == Self::Armv7 { "eabihf" } else { "" })
    }

    /// What GNU's tools for it begin with, and where Debian keeps its libraries.
    pub fn triplet(self) -> &'static str {
        match self {
            Self::Aarch64 => "aarch64-linux-gnu",
            Self::Armv7 => "arm-linux-gnueabihf",
            Self::X86_64 => "x86_64-linux-gnu",
        }
    }

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::Aarch64 => "arm64",
            Self::Armv7 => "armhf",
            Self::X86_64 => "amd64",
        }
    }

    /// The package with its C and C++ compilers.
    pub fn compilers(self) -> String {
        if self.is_host() { "g++".into() } else { format!("g++-{}", self.triplet().replace('_', "-")) }
    }

    /// What QEMU's programs end with.
    pub fn emulated_name(self) -> &'static str {
        if self == Self::Armv7 { "arm" } else { self.name() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Profile {
    Release,
    /// Quick to build and slow to run, with overflow checks
    Dev,
}

impl Profile {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Release => "--profile=release",
            Self::Dev => "--profile=dev",
        }
    }

    pub fn folder(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Dev => "debug",
        }
    }
}

/// Returns the folder that has the package's programs.
pub fn build(package: &str, arch: Arch, profile: Profile) -> Result<PathBuf> {
    let mut cargo = cargo("build", arch)?;
    // With the programs' features, so that one build of the dependencies serves both.
    cargo.args([profile.flag(), "--package=hiprofiler", "--package", package]);
    let status = cargo.args((package != "hiprofiler").then(|| format!("--bin={package}"))).status()?;
    ensure!(status.success(), "{package} could not be built for {}", arch.name());
    Ok(target_folder().join(arch.target()).join(profile.folder()))
}

/// Returns the program that runs the tests of the package's library.
pub fn build_tests(package: &str, arch: Arch) -> Result<PathBuf> {
    let mut own = Command::new(env!("CARGO"));
    own.arg("test").current_dir(repository());
    let mut cargo = if arch.is_host() { own } else { cargo("test", arch)? };
    cargo.args(["--no-run", "--lib", "--message-format=json-render-diagnostics", "--package", package]);
    let messages = cargo.stderr(Stdio::inherit()).output()?.stdout;
    let mut messages = serde_json::Deserializer::from_slice(&messages).into_iter::<serde_json::Value>().flatten();
    let program = messages.find_map(|message| message["executable"].as_str().map(PathBuf::from));
    program.with_context(|| format!("the tests of {package} could not be built for {}", arch.name()))
}

pub fn target_folder() -> PathBuf {
    crate::tools::target_folder().join("cross")
}

fn cargo(subcommand: &str, arch: Arch) -> Result<Command> {
    let (target, linker) = (arch.target(), format!("{}-gcc", arch.triplet()));
    let found = Command::new(&linker).arg("--version").output();
    found.with_context(|| format!("cannot run {linker}: run `apt-get install {}`", arch.compilers()))?;

    let mut cargo = cargo_for(subcommand, &target)?;
    if arch == Arch::Armv7 {
        // It runs every instruction of the plugins there.
        cargo.args(["--config", "profile.dev.package.pulley-interpreter.opt-level=3"]);
        // GNU's linker takes many minutes over its branch stubs, so GCC is shown Rust's.
        let folder = target_folder().join("linker");
        if !folder.is_dir() {
            std::fs::create_dir_all(&folder)?;
            let lld = toolchain::pinned_folder()
                .join(format!("lib/rustlib/{}-unknown-linux-gnu/bin/rust-lld", env::consts::ARCH));
            std::os::unix::fs::symlink(lld, folder.join("ld"))?;
        }
        cargo.env("COMPILER_PATH", folder);
    }
    let setting = |name: &str| format!("CARGO_TARGET_{}_{name}", target.to_uppercase().replace('-', "_"));
    cargo.env(setting("LINKER"), linker).env(setting("RUSTFLAGS"), "-C target-feature=+crt-static");
    Ok(cargo)
}

/// For any of Rust's targets.
pub fn cargo_for(subcommand: &str, target: &str) -> Result<Command> {
    let mut cargo = toolchain::cargo(&toolchain::install_pinned()?);
    cargo.args([subcommand, "-Zbuild-std", "--target", target, "--target-dir"]).arg(target_folder());
    cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", library_sources()?);
    // Either would replace a target's own flags.
    cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").current_dir(repository());
    Ok(cargo)
}

/// The standard library is built from source. Its sources stay outside the pinned toolchain, where their presence
/// would change the paths in the built-in plugins.
fn library_sources() -> Result<PathBuf> {
    let prefix = toolchain::pinned_folder().with_file_name(format!("rust-src-{PINNED_RUST}"));
    let sources = prefix.join("lib/rustlib/src/rust/library");
    if !sources.is_dir() {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "-c", "conda-forge", &format!("rust-src={PINNED_RUST}")]);
        let status = micromamba.arg("--prefix").arg(&prefix).status().context("cannot run micromamba")?;
        ensure!(status.success(), "micromamba could not install rust-src in {}", prefix.display());
    }
    Ok(sources)
}
