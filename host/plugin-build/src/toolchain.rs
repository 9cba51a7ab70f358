//! Finds or installs a Rust toolchain that has the WebAssembly target.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};

/// Plugins use no WASI.
pub const TARGET: &str = "wasm32-unknown-unknown";
/// The built-in plugins are byte for byte what this release of Rust makes.
pub const PINNED_RUST: &str = "1.96.0";

/// Where [`install_pinned`] puts its toolchain: `HIPROFILER_WASM_TOOLCHAIN`, or a folder in the user's cache.
pub fn pinned_folder() -> PathBuf {
    env::var_os("HIPROFILER_WASM_TOOLCHAIN").map(PathBuf::from).unwrap_or_else(|| {
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
        cache.join("hiprofiler").join(format!("wasm-rust-{PINNED_RUST}"))
    })
}

/// The root of a toolchain with the target: the pinned one, or else the one on the PATH.
pub fn find() -> Option<PathBuf> {
    let on_path = || {
        let output = Command::new("rustc").args(["--print", "sysroot"]).output().ok()?;
        Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim_end())).filter(|root| has_target(root))
    };
    Some(pinned_folder()).filter(|root| has_target(root)).or_else(on_path)
}

/// Installs the pinned toolchain from conda-forge, unless it is there. It takes 1.9 GB.
pub fn install_pinned() -> Result<PathBuf> {
    let folder = pinned_folder();
    if !has_target(&folder) {
        Installer::Micromamba.run()?;
    }
    Ok(folder)
}

/// The cargo of the toolchain at `root`.
pub fn cargo(root: &Path) -> Command {
    let mut cargo = Command::new(root.join("bin/cargo"));
    cargo.env("RUSTC", root.join("bin/rustc"));
    // Left behind by an outer `cargo run` or `cargo test`, and meant for another toolchain.
    for inherited in ["RUSTC_WORKSPACE_WRAPPER", "LD_LIBRARY_PATH", "CARGO_INCREMENTAL"] {
        cargo.env_remove(inherited);
    }
    cargo
}

/// A program that can install the target.
#[derive(Debug, Clone, Copy)]
pub enum Installer {
    /// Adds it to the user's own toolchain.
    Rustup,
    /// Installs the pinned toolchain, apart from any other.
    Micromamba,
}

impl Installer {
    fn words(self) -> Vec<String> {
        let split = |line: String| line.split(' ').map(str::to_owned).collect::<Vec<_>>();
        match self {
            Self::Rustup => split(format!("rustup target add {TARGET}")),
            Self::Micromamba => {
                let packages = format!("rust={PINNED_RUST} rust-std-{TARGET}={PINNED_RUST}");
                let command = split(format!("micromamba create --yes --quiet -c conda-forge {packages} --prefix"));
                [command, vec![pinned_folder().display().to_string()]].concat()
            }
        }
    }

    /// Runs the command that this displays as.
    pub fn run(self) -> Result<()> {
        let words = self.words();
        let status = Command::new(&words[0]).args(&words[1..]).stdout(std::io::stderr()).status();
        let status = status.with_context(|| {
            format!("cannot run {}, which installs the WebAssembly toolchain: put it on the PATH", words[0])
        })?;
        ensure!(status.success(), "`{self}` failed: its messages are above");
        Ok(())
    }
}

impl fmt::Display for Installer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.words().join(" "))
    }
}

/// The error of a build for which [`find`] found nothing.
#[derive(Debug)]
pub struct Missing {
    /// Those that are on the PATH, the smallest download first.
    pub installers: Vec<Installer>,
}

impl Missing {
    /// Looks for the installers.
    pub fn here() -> Self {
        let mut installers = vec![Installer::Rustup, Installer::Micromamba];
        installers.retain(|installer| Command::new(&installer.words()[0]).arg("--version").output().is_ok());
        Self { installers }
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "no Rust toolchain here has the target {TARGET}. ")?;
        if self.installers.is_empty() {
            return write!(f, "Install Rust from https://rustup.rs, and then run:\n    {}", Installer::Rustup);
        }
        let commands: Vec<String> = self.installers.iter().map(Installer::to_string).collect();
        write!(f, "To install one, run:\n    {}", commands.join("\n  or:\n    "))
    }
}

impl std::error::Error for Missing {}

fn has_target(root: &Path) -> bool {
    root.join("lib/rustlib").join(TARGET).is_dir()
}
