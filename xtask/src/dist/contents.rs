//! What a release holds, laid out as under /usr/local.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{PROGRAMS, VERSION};
use crate::tools::{output_of, succeed, tracked_files};
use crate::{licences, repository};

const METER: &str = "native-probes/meter/c";
pub const DOCUMENTS: &str = "share/doc/hiprofiler";

/// Files of the repository, the folder that is cut from their paths, and where they go.
const COPIED: [(&[&str], &str, &str); 6] = [
    (&["wit", "protos/*.proto"], "", "share/hiprofiler"),
    (&["native-probes/meter/c/*.h"], METER, "include"),
    (&["xtask/packaging/hiprofilerd.service"], "xtask/packaging", "lib/systemd/system"),
    (&["deploy/hiprofiler-agent.service"], "deploy", "lib/systemd/system"),
    (&["README.md", "LICENSE", "docs", "deploy"], "", DOCUMENTS),
    // What the tour builds.
    (
        &[
            METER,
            "native-probes/meter/demo",
            "tests/workloads/spin.c",
            "tests/workloads/leaky_server.c",
            "tests/workloads/requests.c",
        ],
        "",
        DOCUMENTS,
    ),
];

pub fn gather(programs: &Path, tree: &Path) -> Result<()> {
    for name in PROGRAMS {
        copy(&programs.join(name), &tree.join("bin").join(name))?;
    }
    for (patterns, from, to) in COPIED {
        for file in tracked_files(patterns)? {
            copy(&file, &tree.join(to).join(file.strip_prefix(repository().join(from))?))?;
        }
    }
    fs::write(tree.join(DOCUMENTS).join("THIRD-PARTY-LICENSES"), licences::notices()?)?;
    output_of(Command::new(tree.join("bin/hiprofiler")).arg("generate").arg(tree.join("share")))?;
    marker_library(&tree.join("lib"))
}

/// Static, so that a marked program runs where hiprofiler is not installed.
fn marker_library(lib: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let object = scratch.path().join("hitrace_meter.o");
    let mut cc = Command::new("cc");
    succeed(
        cc.args(["-O2", "-fPIC", "-c", "hitrace_meter.c", "-o"]).arg(&object).current_dir(repository().join(METER)),
    )?;
    succeed(Command::new("ar").arg("rcsD").arg(lib.join("libhitrace_meter.a")).arg(object))?;
    fs::create_dir(lib.join("pkgconfig"))?;
    let description = include_str!("../../packaging/hitrace_meter.pc").replace("@VERSION@", VERSION);
    Ok(fs::write(lib.join("pkgconfig/hitrace_meter.pc"), description)?)
}

/// The copy's mode says only whether it can be run, whatever the checkout's umask was.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let copy = || {
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::copy(from, to)?;
        let can_run = from.metadata()?.permissions().mode() & 0o100 != 0;
        fs::set_permissions(to, fs::Permissions::from_mode(if can_run { 0o755 } else { 0o644 }))
    };
    copy().with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}
