//! Keeps `plugins-wasm/dist/` in step with the sources. Beside each `NAME.wasm`, `NAME.inputs` holds a hash of all
//! that it was built from, so that staleness shows without the WebAssembly toolchain.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hiprofiler_manifest::{MANIFEST_FILE, Manifest, Package};
use hiprofiler_plugin_build::toolchain::{self, PINNED_RUST, TARGET};
use sha2::{Digest, Sha256};

use crate::repository;

#[derive(clap::Args)]
pub struct Options {
    /// Change nothing: rebuild every plugin, and fail unless dist holds the same bytes
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    toolchain::install_pinned()?;
    for plugin in built_ins()? {
        if options.check {
            let same = plugin.is_fresh()? && fs::read(plugin.dist("wasm"))? == plugin.build()?;
            ensure!(same, "{} is stale: run `cargo xtask plugins`", plugin.dist("wasm").display());
            println!("{} is up to date", plugin.name);
        } else if !plugin.is_fresh()? {
            fs::create_dir_all(repository().join("plugins-wasm/dist"))?;
            fs::write(plugin.dist("wasm"), plugin.build()?)?;
            fs::write(plugin.dist("inputs"), plugin.inputs_hash()?)?;
            println!("rebuilt {}", plugin.name);
        }
    }
    Ok(())
}

struct BuiltIn {
    name: String,
    folder: PathBuf,
    include: Vec<String>,
}

fn built_ins() -> Result<Vec<BuiltIn>> {
    let mut plugins = Vec::new();
    let [plain, unwinders] =
        ["builtin", "unwinders"].map(|kind| fs::read_dir(repository().join("plugins-wasm").join(kind)));
    for entry in plain?.chain(unwinders?) {
        let folder = entry?.path();
        // The folder also holds libraries that the plugins share.
        if let Ok(text) = fs::read_to_string(folder.join(MANIFEST_FILE)) {
            let manifest = Manifest::parse(&text).with_context(|| folder.display().to_string())?;
            plugins.push(BuiltIn { name: manifest.name, folder, include: manifest.schema.include });
        }
    }
    plugins.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(plugins)
}

impl BuiltIn {
    fn dist(&self, extension: &str) -> PathBuf {
        repository().join("plugins-wasm/dist").join(&self.name).with_extension(extension)
    }

    fn build(&self) -> Result<Vec<u8>> {
        Ok(hiprofiler_plugin_build::build(&self.folder)?.file)
    }

    fn is_fresh(&self) -> Result<bool> {
        match fs::read_to_string(self.dist("inputs")) {
            Ok(recorded) if self.dist("wasm").exists() => Ok(recorded == self.inputs_hash()?),
            _ => Ok(false),
        }
    }

    /// Covers the built file too, so that one from another build cannot stand beside a fresh hash.
    fn inputs_hash(&self) -> Result<String> {
        let mut files = BTreeSet::from([self.dist("wasm"), self.folder.join(MANIFEST_FILE)]);
        collect_files(&repository().join("wit"), &mut files)?;
        for schema in Package::read(&fs::read(self.dist("wasm"))?)?.pool()?.files() {
            let candidates = self.include.iter().map(|include| self.folder.join(include).join(schema.name()));
            files.extend(candidates.filter_map(|path| path.canonicalize().ok()).take(1));
        }
        let mut hash = Sha256::new_with_prefix(PINNED_RUST);
        for package in self.packages()? {
            match package.split_once(" (/") {
                Some((_, path)) => {
                    let folder = Path::new("/").join(path.trim_end_matches(')'));
                    files.extend(["Cargo.toml", "build.rs"].map(|name| folder.join(name)));
                    collect_files(&folder.join("src"), &mut files)?;
                }
                None => hash.update(package),
            }
        }
        for file in files.iter().filter(|file| file.exists()) {
            hash.update(file.strip_prefix(repository())?.as_os_str().as_encoded_bytes());
            hash.update(Sha256::digest(fs::read(file)?));
        }
        Ok(hex::encode(hash.finalize()) + "\n")
    }

    /// A line for each package that is built, with its version, and with its folder where it is ours.
    fn packages(&self) -> Result<BTreeSet<String>> {
        let output = Command::new("cargo")
            .args(["tree", "--quiet", "--edges=normal,build", "--prefix=none", "--no-dedupe", "--target", TARGET])
            .current_dir(&self.folder)
            .output()?;
        ensure!(output.status.success(), "cargo tree failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.lines().map(str::to_owned).collect())
    }
}

fn collect_files(folder: &Path, into: &mut BTreeSet<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            collect_files(&path, into)?;
        } else {
            into.insert(path);
        }
    }
    Ok(())
}

#[test]
fn every_built_in_plugin_in_dist_was_built_from_these_sources() {
    let plugins = built_ins().unwrap();
    let stale: Vec<_> = plugins.iter().filter(|plugin| !plugin.is_fresh().unwrap()).map(|p| &p.name).collect();
    assert!(stale.is_empty(), "{stale:?} are stale: run `cargo xtask plugins`");
    let in_dist = fs::read_dir(repository().join("plugins-wasm/dist")).unwrap().count();
    assert_eq!(in_dist, 2 * plugins.len(), "dist holds a file that no source builds");
}
