//! What programs need of the system that runs them, read from their ELF files.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use object::read::elf::ElfFile64;
use object::{Architecture, Endianness, Object, elf};

#[derive(Default)]
pub struct Linkage {
    /// As `uname -m` spells it.
    pub machine: &'static str,
    pub libraries: BTreeSet<String>,
    /// The newest version of glibc that a symbol asks for. Empty for static programs.
    glibc: Vec<u32>,
}

impl Linkage {
    pub fn of(programs: &[PathBuf]) -> Result<Self> {
        let mut linkage = Self::default();
        for program in programs {
            let added = fs::read(program).map_err(Into::into).and_then(|bytes| linkage.add(&bytes));
            added.with_context(|| format!("cannot use the program {}", program.display()))?;
        }
        Ok(linkage)
    }

    fn add(&mut self, bytes: &[u8]) -> Result<()> {
        let file = ElfFile64::<Endianness>::parse(bytes)?;
        self.machine = match file.architecture() {
            Architecture::X86_64 => "x86_64",
            Architecture::Aarch64 => "aarch64",
            other => bail!("it is built for {other:?}"),
        };
        let (endian, sections) = (file.endian(), file.elf_section_table());
        let Some((mut needs, strings)) = sections.gnu_verneed(endian, bytes)? else { return Ok(()) };
        let strings = sections.strings(endian, bytes, strings)?;
        while let Some((library, mut versions)) = needs.next()? {
            self.libraries.insert(str::from_utf8(library.file(endian, strings)?)?.into());
            while let Some(version) = versions.next()? {
                // The loader does without a version that is marked weak.
                let is_needed = !version.vna_flags.get(endian).contains(elf::VER_FLG_WEAK);
                let numbers =
                    str::from_utf8(version.name(endian, strings)?)?.strip_prefix("GLIBC_").filter(|_| is_needed);
                let numbers = numbers.and_then(|text| text.split('.').map(|number| number.parse().ok()).collect());
                self.glibc = numbers.unwrap_or(Vec::new()).max(std::mem::take(&mut self.glibc));
            }
        }
        Ok(())
    }

    /// The oldest glibc that runs them all.
    pub fn glibc(&self) -> Option<String> {
        (!self.glibc.is_empty()).then(|| Vec::from_iter(self.glibc.iter().map(u32::to_string)).join("."))
    }
}

impl fmt::Display for Linkage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.glibc() {
            Some(version) => write!(f, "{} Linux with glibc {version} or later", self.machine),
            None => write!(f, "{} Linux, and no library", self.machine),
        }
    }
}

#[test]
fn the_oldest_glibc_is_that_of_the_newest_symbol() {
    let folder = tempfile::tempdir().unwrap();
    let glibc = |flags: &[&str]| {
        // `gettid` came with 2.30, and `pipe2` with 2.9, which is the later as text.
        let source =
            "int gettid(void), pipe2(int *, int); int main(void) { int ends[2]; return gettid() + pipe2(ends, 0); }";
        fs::write(folder.path().join("a.c"), source).unwrap();
        crate::tools::succeed(std::process::Command::new("cc").args(flags).arg("a.c").current_dir(&folder)).unwrap();
        Linkage::of(&[folder.path().join("a.out")]).unwrap().glibc()
    };
    assert_eq!(glibc(&["-shared", "-fPIC"]).as_deref(), Some("2.30"));
    assert_eq!(glibc(&["-static"]), None);
}
