//! The same files as a Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use super::contents::{DOCUMENTS, copy};
use super::{Linkage, VERSION, last_commit};
use crate::repository;
use crate::tools::output_of;

/// Takes `tree` for itself.
pub fn package(tree: &Path, linkage: &Linkage, out: &Path) -> Result<PathBuf> {
    let root = tree.with_file_name("debian");
    let usr = root.join("usr");
    fs::create_dir_all(root.join("DEBIAN"))?;
    fs::rename(tree, &usr)?;
    fs::rename(usr.join("share/zsh/site-functions"), usr.join("share/zsh/vendor-completions"))?;
    copy(&repository().join("LICENSE"), &usr.join(DOCUMENTS).join("copyright"))?;
    for script in ["postinst", "prerm"] {
        copy(&repository().join("xtask/packaging").join(script), &root.join("DEBIAN").join(script))?;
    }
    let shell = |script: &str| output_of(Command::new("sh").args(["-ec", script]).current_dir(&root));
    shell("gzip -9n usr/share/man/man1/*; find usr -type f | LC_ALL=C sort | xargs md5sum >DEBIAN/md5sums")?;

    let architecture = if linkage.machine == "x86_64" { "amd64" } else { "arm64" };
    let control = include_str!("../../packaging/control")
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@MAINTAINER@", &last_commit("%cn <%ce>")?)
        .replace("@KIB@", shell("du -sk --apparent-size usr | cut -f1")?.trim())
        .replace("@DEPENDS@", &depends(linkage)?);
    fs::write(root.join("DEBIAN/control"), control.replace("Depends: \n", ""))?;

    let file = out.join(format!("hiprofiler_{VERSION}_{architecture}.deb"));
    let mut dpkg = Command::new("dpkg-deb");
    // Debian 11's dpkg cannot unpack zstd, which is Ubuntu's default.
    dpkg.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).arg(&root).arg(&file);
    output_of(dpkg.env("SOURCE_DATE_EPOCH", last_commit("%ct")?))?;
    Ok(file)
}

fn depends(linkage: &Linkage) -> Result<String> {
    let mut packages = Vec::from_iter(linkage.glibc().map(|version| format!("libc6 (>= {version})")));
    for library in &linkage.libraries {
        match library.split('.').next().unwrap_or_default() {
            "libgcc_s" => packages.push("libgcc-s1".into()),
            "libc" | "libm" | "libdl" | "libpthread" | "librt" => {}
            loader if loader.starts_with("ld-linux") => {}
            _ => bail!("the programs need {library}: link it statically, or name its package here"),
        }
    }
    Ok(packages.join(", "))
}
