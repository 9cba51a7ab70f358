//! A new plugin's project: small, working, and complete with its SDK.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use hiprofiler_manifest::Manifest;

use crate::sdk::{self, SDK_FOLDER};

/// What a plugin is written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// Against the crate `hiprofiler-sdk`.
    Rust,
    /// Against `hiprofiler.h`.
    C,
}

type Templates = &'static [(&'static str, &'static str)];

const COMMON: Templates = &[
    (".github/workflows/publish.yml", include_str!("../templates/publish.yml")),
    (".gitignore", "/target\n/*.wasm\n/*.wasm.signatures\n/cosign.key\n"),
    ("plugin.toml", include_str!("../templates/plugin.toml")),
    ("proto/messages.proto", include_str!("../templates/messages.proto")),
];

const RUST: Templates = &[
    ("Cargo.toml", include_str!("../templates/rust/manifest.toml")),
    // Starts the project on the versions that the SDK was tested with. Cargo drops the other entries.
    ("Cargo.lock", include_str!("../../../Cargo.lock")),
    ("build.rs", include_str!("../templates/rust/build.rs")),
    ("src/lib.rs", include_str!("../templates/rust/lib.rs")),
];

const C: Templates = &[
    ("compile_flags.txt", include_str!("../templates/c/compile_flags.txt")),
    ("src/plugin.c", include_str!("../templates/c/plugin.c")),
    ("test.sh", include_str!("../templates/c/test.sh")),
];

/// Makes a project in `folder`, which must be absent or empty. The plugin is named after it.
pub fn create(folder: &Path, language: Language) -> Result<()> {
    let name = folder.file_name().context("name the plugin, as in `hiprofiler plugin new my-plugin`")?;
    let name = name.to_string_lossy();
    Manifest::check_name(&name).map_err(|fault| anyhow!(fault))?;
    let is_free = !folder.exists() || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} already exists: choose another name, or move it away", folder.display());

    let written = write_project(folder, &name, language);
    if written.is_err() {
        // Half a project would stand in the way of the next attempt, and all that is there is ours.
        let _ = fs::remove_dir_all(folder);
    }
    written
}

fn write_project(folder: &Path, name: &str, language: Language) -> Result<()> {
    // The ending keeps the crate's name apart from keywords and from its dependencies.
    let package = format!("{}-plugin", name.strip_suffix("-plugin").unwrap_or(name));
    let own = if language == Language::Rust { RUST } else { C };
    for (path, template) in COMMON.iter().chain(own) {
        let text = template.replace("@NAME@", name).replace("@PACKAGE@", &package);
        sdk::write_file(&folder.join(path), text.as_bytes())?;
        if text.starts_with("#!") {
            hiprofiler_portable::set_mode(&folder.join(path), 0o755)?;
        }
    }
    sdk::unpack(language, &folder.join(SDK_FOLDER))
}
