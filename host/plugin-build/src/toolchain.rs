//! Finds or installs a Rust toolchain that has the WebAssembly target.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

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
        let status = Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
            .arg(&folder)
            .args([format!("rust={PINNED_RUST}"), format!("rust-std-{TARGET}={PINNED_RUST}")])
            .status()
            .context("cannot run micromamba, which installs the WebAssembly toolchain: put it on the PATH")?;
        ensure!(status.success(), "micromamba could not install Rust {PINNED_RUST} in {}", folder.display());
    }
    Ok(folder)
}

fn has_target(root: &Path) -> bool {
    root.join("lib/rustlib").join(TARGET).is_dir()
}
