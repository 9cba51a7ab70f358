//! What binaries add to recorded frames: offsets, lines, inlined functions, and the names that a stripped program lacked.

use std::path::PathBuf;

use hiprofiler_stack_format::Frame;
use hiprofiler_symbols::{Binary, Detail, Name, SymbolTable, find_binary, search};
use rustc_hash::FxHashMap;

use crate::decode::stacks::named;

pub struct Sources {
    symfs: Vec<PathBuf>,
    /// By path and build id.
    binaries: FxHashMap<(String, Vec<u8>), Option<Binary>>,
    /// By path, the maps that JITs wrote after the recording.
    maps: FxHashMap<String, SymbolTable>,
}

impl Sources {
    pub fn new(symfs: &[PathBuf]) -> Self {
        Self { symfs: symfs.into(), binaries: FxHashMap::default(), maps: FxHashMap::default() }
    }

    pub fn has_symfs(&self) -> bool {
        !self.symfs.is_empty()
    }

    pub fn complete(&mut self, recorded: Frame, path: &str, build_id: &[u8]) -> Frame {
        if !recorded.lines.is_empty() {
            return recorded;
        }
        if recorded.function.is_empty() && path.starts_with("/tmp/perf-") {
            let map = self.maps.entry(path.into()).or_insert_with(|| search::jit_map(&self.symfs, path));
            let (address, symbol) = (recorded.address, map.find(recorded.address));
            return named(recorded, Name { address, symbol, lines: Vec::new() });
        }
        let find = || find_binary(&self.symfs, path, build_id, false);
        let Some(binary) = self.binaries.entry((path.into(), build_id.into())).or_insert_with(find) else {
            return recorded;
        };
        let into = |segment: &hiprofiler_symbols::Segment| recorded.address.wrapping_sub(segment.address);
        let Some(segment) = binary.segments().iter().find(|segment| into(segment) < segment.size) else {
            return recorded;
        };
        let offset = segment.offset.wrapping_add(into(segment));
        let found = named(Frame { offset, ..recorded.clone() }, binary.name(offset, Detail::Lines));
        match &*recorded.function {
            "" => found,
            // It was called after its start, for lack of a symbol.
            function if function.starts_with(&format!("{}+0x", path.rsplit('/').next().unwrap_or(path))) => found,
            // With no build id, the name is all that shows that this is the right file.
            function if build_id.is_empty() && (found.function != function || found.function_size == 0) => recorded,
            _ => Frame { function: recorded.function, ..found },
        }
    }
}
