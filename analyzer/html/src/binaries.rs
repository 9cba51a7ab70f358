//! Finds the very binaries that were recorded. Code from any other build would look right, and mislead.

use std::cell::OnceCell;
use std::path::PathBuf;

use hiprofiler_model::Trace;
use hiprofiler_samples::Samples;
use hiprofiler_stacks::{Binary, Detail, find_binary, own_vdso};
use rustc_hash::FxHashMap;

use crate::stacks::{Site, Stacks};

pub const NO_FILE: &str = "the code is in no ELF file that can be read, as with the kernel's or a JIT's";
const NO_BUILD_ID: &str = "the recording has no build id for it, so no file can be known to be the same";
const SEVERAL_BUILDS: &str = "several builds of it were sampled under one path";
const NOT_FOUND: &str = "no file here has its build id: name a folder that has one with --symfs";
const ELSEWHERE: &str = "the address is outside the binary's code";

#[derive(Default)]
struct Recorded {
    build_ids: Vec<Vec<u8>>,
    /// By address. A recorder without the binary may have given addresses that are not in the binary's terms.
    offsets: FxHashMap<u64, u64>,
    found: OnceCell<Result<Binary, &'static str>>,
}

pub struct Binaries<'a> {
    trace: &'a Trace,
    symfs: &'a [PathBuf],
    by_path: OnceCell<FxHashMap<&'a str, Recorded>>,
}

impl<'a> Binaries<'a> {
    pub fn new(trace: &'a Trace, symfs: &'a [PathBuf]) -> Self {
        Self { trace, symfs, by_path: OnceCell::new() }
    }

    fn recorded(&self) -> FxHashMap<&'a str, Recorded> {
        let binaries = Samples::of(self.trace).map(|samples| samples.binaries).unwrap_or_default();
        let mut offsets = vec![FxHashMap::default(); binaries.len()];
        let [binary, address, offset] =
            self.trace.columns("perf_callchain", ["file_id", "vaddr_in_file", "file_offset"]);
        for row in 0..self.trace.table("perf_callchain").rows() {
            let [address, offset] = [address, offset].map(|column| column.word(row).cast_unsigned());
            // A caller's address is inside its call, and its offset is one byte on, where the call returns to.
            // Otherwise the two differ by whole pages.
            offsets[binary.word(row) as usize].insert(address, offset.wrapping_sub((offset ^ address) & 1));
        }
        let mut by_path = FxHashMap::<_, Recorded>::default();
        for (binary, offsets) in binaries.into_iter().zip(offsets) {
            let recorded = by_path.entry(binary.path).or_default();
            recorded.build_ids.push(binary.build_id);
            recorded.offsets.extend(offsets);
        }
        by_path
    }

    /// A site's binary and its offset there, or why they are not known.
    pub fn locate(&self, site: &Site) -> Result<(&Binary, u64), &'static str> {
        let (path, address) = (&*site.frame.library, site.frame.address);
        let is_in_memory = path.starts_with("/tmp/perf-") || path.starts_with("/memfd:") || address >> 63 == 1;
        if is_in_memory || !(path.starts_with('/') || path == "[vdso]") {
            return Err(NO_FILE);
        }
        // A heap profile has no build ids of its own, but samples of the same capture give them.
        let recorded = self.by_path.get_or_init(|| self.recorded()).get(path).ok_or(NO_BUILD_ID)?;
        let binary =
            recorded.found.get_or_init(|| self.find(path, &recorded.build_ids)).as_ref().map_err(|why| *why)?;
        let offset = match site.is_return {
            true => offset_of(binary, address.wrapping_sub(1)),
            false => recorded.offsets.get(&address).copied(),
        };
        Ok((binary, offset.ok_or(ELSEWHERE)?))
    }

    fn find(&self, path: &str, build_ids: &[Vec<u8>]) -> Result<Binary, &'static str> {
        match build_ids {
            [build_id] if build_id.is_empty() => Err(NO_BUILD_ID),
            [build_id] => {
                let vdso = || Binary::from_file(&own_vdso().ok()?).ok().filter(|vdso| vdso.has_build_id(build_id));
                find_binary(self.symfs, path, build_id, false)
                    .or_else(|| (path == "[vdso]").then(vdso)?)
                    .ok_or(NOT_FOUND)
            }
            _ => Err(SEVERAL_BUILDS),
        }
    }

    /// Heap profiles, hiperf and simpleperf record no lines.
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
