//! `hiprofiler plugin new`, `build` and `inspect`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use hiprofiler_built_in::built_in_file;
use hiprofiler_home::Home;
use hiprofiler_manifest::{MANIFEST_FILE, Package};
use hiprofiler_plugin_build::{Built, Inspection, Language, toolchain};
use hiprofiler_text::{for_terminal, size};

use hiprofiler_client::installation::read_at_most;
use hiprofiler_client::messages;

#[derive(clap::Args)]
pub struct NewOptions {
    /// The plugin's name, which is also that of its folder: a-z, 0-9, `-` and `_`
    name: PathBuf,
    /// The language to write it in
    #[arg(long, default_value = "rust", value_parser = ["rust", "c"], ignore_case = true)]
    lang: String,
}

#[derive(clap::Args)]
pub struct BuildOptions {
    /// The folder that holds plugin.toml
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Install the Rust toolchain for WebAssembly, if there is none, without being asked
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct InspectOptions {
    /// The .wasm file that `plugin build` wrote, or the name of a built-in plugin
    file: PathBuf,
    /// Show long schemas in full
    #[arg(long)]
    full: bool,
    /// Print one JSON object
    #[arg(long, conflicts_with = "full")]
    json: bool,
}

pub fn new(options: &NewOptions) -> Result<ExitCode> {
    let name = options.name.file_name().unwrap_or_default().to_string_lossy();
    ensure!(built_in_file(&name).is_none(), "{name} is the name of a built-in plugin: choose another");
    let language = if options.lang.eq_ignore_ascii_case("c") { Language::C } else { Language::Rust };
    hiprofiler_plugin_build::create(&options.name, language)?;
    let folder = options.name.display();
    let trial = if hiprofiler_portable::IS_LINUX { "test" } else { "install --target URL" };
    messages::note(&format!(
        "Made {folder}. To try it:\nhiprofiler plugin build {folder}\nhiprofiler plugin {trial} {}",
        options.name.join(format!("{name}.wasm")).display()
    ));
    Ok(ExitCode::SUCCESS)
}

pub fn build(options: &BuildOptions) -> Result<ExitCode> {
    let names_manifest = options.dir.ends_with(MANIFEST_FILE);
    let folder = if names_manifest { options.dir.with_file_name(".") } else { options.dir.clone() };
    let built =
        hiprofiler_plugin_build::build(&folder).or_else(|error| install_and_build(error, &folder, options.yes))?;
    let path = built.save(&folder)?;
    let digest = hiprofiler_manifest::digest(&built.file);
    let line = format!("Built {}: {}, sha256 {digest}", path.display(), size(built.file.len() as u64));
    writeln!(std::io::stdout(), "{}", for_terminal(&line))?;
    Ok(ExitCode::SUCCESS)
}

/// Gives the error back unless it is a missing toolchain that the user wants installed.
fn install_and_build(error: anyhow::Error, folder: &Path, yes: bool) -> Result<Built> {
    let missing = error.downcast_ref::<toolchain::Missing>();
    let Some(&installer) = missing.and_then(|missing| missing.installers.first()) else { return Err(error) };
    if !yes && super::ask(&format!("Rust's WebAssembly target is missing. Run `{installer}`?"))? != Some(true) {
        return Err(error);
    }
    installer.run()?;
    hiprofiler_plugin_build::build(folder)
}

pub fn inspect(options: &InspectOptions) -> Result<ExitCode> {
    let (file, _) = open(&options.file)?;
    let inspection = Inspection::of(&file).with_context(|| unusable(&options.file))?;
    let mut out = std::io::stdout().lock();
    if options.json {
        hiprofiler_reader::json::write(&inspection.to_json(), &mut out)?;
        writeln!(out)?;
    } else {
        inspection.write(options.full, &mut out)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads a plugin's file. Where there is no such file, a built-in plugin's name will do.
pub fn open(path: &Path) -> Result<(Vec<u8>, Package)> {
    let file = match path.to_str().and_then(built_in_file) {
        Some(file) if !path.is_file() => file.to_vec(),
        _ => {
            ensure!(
                !path.is_dir(),
                "{} is a folder: name the .wasm file that `plugin build` writes in it",
                path.display()
            );
            read_at_most(path, size_limit()?)?
        }
    };
    let package = Package::read(&file).with_context(|| unusable(path))?;
    Ok((file, package))
}

/// The largest plugin that a daemon in this home would take.
pub fn size_limit() -> Result<u64> {
    hiprofiler_client::connection::local::upload_limit(&Home::from_environment())
}

pub fn unusable(path: &Path) -> String {
    format!("{} is not a usable plugin", path.display())
}
