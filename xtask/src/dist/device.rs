//! Statically linked programs, to copy to a board.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::contents::copy;
use super::{Linkage, PROGRAMS, VERSION, tarball};
use crate::{licences, repository};

const C_LIBRARY: &str = "\
These programs are statically linked with the GNU C Library, which is under the LGPL 2.1 or later, and with GCC's
runtime, which is under the GPL 3 with the GCC Runtime Library Exception. https://www.gnu.org/software/libc/ has the
library's source and licence. To link them with another build of it, run `cargo xtask device-build` in hiprofiler's
source.

";

pub fn package(programs: &Path, out: &Path) -> Result<PathBuf> {
    let linkage = Linkage::of(&PROGRAMS.map(|name| programs.join(name)))?;
    ensure!(linkage.libraries.is_empty(), "the programs in {} need {linkage}", programs.display());
    let scratch = tempfile::tempdir()?;
    let tree = scratch.path().join(format!("hiprofiler-{VERSION}-{}-linux-static", linkage.machine));
    PROGRAMS.iter().try_for_each(|name| copy(&programs.join(name), &tree.join(name)))?;
    copy(&repository().join("LICENSE"), &tree.join("LICENSE"))?;
    fs::write(tree.join("THIRD-PARTY-LICENSES"), C_LIBRARY.to_owned() + &licences::notices()?)?;
    tarball(&tree, out)
}

#[test]
fn only_static_programs_are_packed_and_the_licences_go_with_them() {
    use crate::tools::{output_of, succeed};
    use std::process::Command;

    let folder = tempfile::tempdir().unwrap();
    let shell = |script: &str| output_of(Command::new("sh").args(["-ec", script]).current_dir(&folder)).unwrap();
    let package_with = |flag: &str| {
        fs::write(folder.path().join("a.c"), "int main(void) { return 0; }").unwrap();
        succeed(Command::new("cc").args([flag, "a.c"]).current_dir(&folder)).unwrap();
        PROGRAMS.iter().for_each(|name| drop(shell(&format!("cp a.out {name}"))));
        package(folder.path(), folder.path())
    };
    assert!(package_with("-O0").unwrap_err().to_string().contains("with glibc 2."));
    package_with("-static").unwrap();
    let notices = shell("tar -xf *-static.tar.gz; */hiprofilerd; cat */THIRD-PARTY-LICENSES");
    for part in ["GNU C Library", "\nwasmtime 4", "(npm): MIT\n", "LLVM Exceptions to the Apache 2.0 License"] {
        assert!(notices.contains(part), "{part}");
    }
}
