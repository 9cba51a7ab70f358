//! The tarball and the Debian package. Each is unpacked elsewhere and made to record before it counts as built.

mod contents;
mod debian;
mod device;
mod linkage;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use crate::device_build::{self, Arch, PROGRAMS, Profile};
use crate::repository;
use crate::tools::{output_of, succeed};
use linkage::Linkage;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Options {
    /// A folder with the three programs, built for this machine [default: build them, in target/release]
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
    /// Also build a tarball of statically linked programs, for boards of these architectures
    #[arg(long, value_name = "ARCH", value_delimiter = ',')]
    device: Vec<Arch>,
}

pub fn run(options: &Options) -> Result<()> {
    // The files' modes go into the archives.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let programs = crate::tools::release_programs(options.programs.as_deref())?;
    let linkage = Linkage::of(&PROGRAMS.map(|name| programs.join(name)))?;
    let (out, scratch) = (crate::tools::target_folder().join("dist"), tempfile::tempdir()?);
    fs::create_dir_all(&out)?;

    let tree = scratch.path().join(format!("hiprofiler-{VERSION}-{}-linux", linkage.machine));
    contents::gather(&programs, &tree)?;
    let tarball = tarball(&tree, &out)?;
    let unpacked = tempfile::tempdir()?;
    succeed(Command::new("tar").args(["--strip-components=1", "-xf"]).arg(&tarball).arg("-C").arg(unpacked.path()))?;
    try_out(unpacked.path())?;

    let package = debian::package(&tree, &linkage, &out)?;
    let unpacked = tempfile::tempdir()?;
    succeed(Command::new("dpkg-deb").arg("--extract").arg(&package).arg(unpacked.path()))?;
    try_out(&unpacked.path().join("usr"))?;

    let mut files = vec![tarball, package];
    for &arch in &options.device {
        files.push(device::package(&device_build::build(arch, Profile::Release)?, &out)?);
    }
    let mut sums = String::new();
    for file in files {
        let bytes = fs::read(&file)?;
        sums +=
            &format!("{}  {}\n", hex::encode(Sha256::digest(&bytes)), file.file_name().unwrap_or_default().display());
        println!("{} ({:.1} MB)", file.display(), bytes.len() as f64 / 1e6);
    }
    println!("The package and its tarball need {linkage}");
    Ok(fs::write(out.join("SHA256SUMS"), sums)?)
}

/// A field of the last commit. Its time is every file's, so that one commit gives one archive.
fn last_commit(format: &str) -> Result<String> {
    let mut git = Command::new("git");
    Ok(output_of(git.args(["log", "-1", &format!("--format={format}")]).current_dir(repository()))?.trim().into())
}

fn tarball(tree: &Path, out: &Path) -> Result<PathBuf> {
    let name = tree.file_name().unwrap_or_default();
    let file = out.join(name).with_added_extension("tar.gz");
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mtime", &last_commit("@%ct")?, "-czf"]);
    succeed(tar.arg(&file).arg("-C").arg(tree.with_file_name("")).arg(name))?;
    Ok(file)
}

/// Builds the demo with the installed marker library, and finds its frames with the installed programs.
fn try_out(prefix: &Path) -> Result<()> {
    const SCRIPT: &str = r#"
        cc -O2 -pthread -I "$0/include" "$0"/share/doc/hiprofiler/native-probes/meter/demo/*.c -L "$0/lib" -lhitrace_meter -o demo
        hiprofiler record --markers --memory -o demo.htrace -- ./demo --frames 10 2>log || { cat log >&2; exit 1; }
        hiprofiler query demo.htrace --format csv "SELECT count(*) FROM slices WHERE name = 'FlushVsync' AND process = 'frames_demo'"
    "#;
    let folder = tempfile::tempdir()?;
    let mut shell = Command::new("sh");
    shell.args(["-ec", SCRIPT]).arg(prefix).current_dir(folder.path()).env_clear();
    shell
        .env("PATH", format!("{}/bin:/usr/bin:/bin", prefix.display()))
        .env("HIPROFILER_HOME", folder.path().join("home"));
    let answer = output_of(&mut shell)?;
    ensure!(answer.lines().last() == Some("10"), "the unpacked programs did not record the demo's 10 frames: {answer}");
    Ok(())
}
