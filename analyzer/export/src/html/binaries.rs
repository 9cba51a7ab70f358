//! Finds the very binaries that were recorded. Code from any other build would look right, and mislead.

use std::cell::OnceCell;
use std::path::PathBuf;

use hiprofiler_symbols::{Binary, Detail, find_binary, own_vdso};

use crate::html::stacks::{Site, Stacks};

pub const NO_FILE: &str = "the code is in no ELF file that can be read, as with the kernel's or a JIT's";
const NO_BUILD_ID: &str = "the recording has no build id for it, so no file can be known to be the same";
const NOT_FOUND: &str = "no file here has its build id: name a folder that has one with --symfs";

pub struct Binaries<'a> {
    recorded: &'a [hiprofiler_analysis::Binary<'a>],
    symfs: &'a [PathBuf],
    /// One for each that was recorded.
    found: Vec<OnceCell<Result<Binary, &'static str>>>,
}

impl<'a> Binaries<'a> {
    pub fn new(recorded: &'a [hiprofiler_analysis::Binary<'a>], symfs: &'a [PathBuf]) -> Self {
        Self { recorded, symfs, found: recorded.iter().map(|_| OnceCell::new()).collect() }
    }

    /// A site's binary and its offset there, or why they are not known.
    pub fn locate(&self, site: &Site) -> Result<(&Binary, u64), &'static str> {
        let (number, offset) = site.frame.place.ok_or(NO_FILE)?;
        let found = self.found[number].get_or_init(|| self.find(&self.recorded[number]));
        found.as_ref().map(|binary| (binary, offset)).map_err(|why| *why)
    }

    fn find(
        &self,
        hiprofiler_analysis::Binary { path, build_id }: &hiprofiler_analysis::Binary,
    ) -> Result<Binary, &'static str> {
        if path.starts_with("/tmp/perf-")
            || path.starts_with("/memfd:")
            || !(path.starts_with('/') || *path == "[vdso]")
        {
            return Err(NO_FILE);
        } else if build_id.is_empty() {
            return Err(NO_BUILD_ID);
        }
        let vdso = || Binary::parse(own_vdso()?).ok().filter(|vdso| vdso.has_build_id(build_id));
        find_binary(self.symfs, path, build_id, false).or_else(|| (*path == "[vdso]").then(vdso)?).ok_or(NOT_FOUND)
    }

    /// hiperf and simpleperf record no lines.
    pub fn add_missing_lines(&self, stacks: &mut Stacks, chosen: &[usize]) {
        for &index in chosen {
            let site = stacks.sites[index];
            if site.line.is_none()
                && let Ok((binary, offset)) = self.locate(&site)
                && let Some(line) = binary.name(offset, Detail::Lines).lines.last()
                && line.function == site.frame.function
            {
                stacks.sites[index].line = stacks.line(&line.file, line.line);
            }
        }
    }
}

/// The file offset of an address in the binary's own terms.
pub fn offset_of(binary: &Binary, address: u64) -> Option<u64> {
    let segment = binary.segments().iter().find(|segment| address.wrapping_sub(segment.address) < segment.size)?;
    segment.offset.checked_add(address - segment.address)
}
