//! The symbol tables of a segment: only the functions that its samples touch.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use hiprofiler_perf_data::{PerfFile, PerfSource, PerfSourceFrame, PerfSymbol};
use hiprofiler_sdk::perf::{File, FileKind, Line, Location, NAMES_PER_CALL, Sampler};
use hiprofiler_sdk::{Result, host, warn};

/// hiperf's numbers.
pub const KERNEL_KIND: u32 = 0;
pub const ELF_KIND: u32 = 3;
pub const OTHER_KIND: u32 = 10;
/// How long the end of a segment may spend on debug information.
const LINES_PATIENCE_NS: u64 = 2_000_000_000;

#[derive(Default)]
pub struct Names {
    files: BTreeMap<u32, File>,
    /// How many files have had each path.
    paths: BTreeMap<String, u32>,
    /// The segment's locations, and how often each was seen.
    seen: BTreeMap<Location, u64>,
    unnamed: Vec<Location>,
    /// A JIT may write its map after the code has run.
    retry: Vec<Location>,
    /// The starts of the functions that the segment has.
    told: BTreeSet<Location>,
    /// The next piece's.
    tables: BTreeMap<u32, PerfFile>,
    has_warned: bool,
}

impl Names {
    /// With a path that no other file of this capture has, since readers find symbols by path.
    pub fn file(&mut self, sampler: &Sampler, id: u32) -> Result<&File> {
        Ok(match self.files.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let mut file = sampler.get_file(id)?;
                let count = self.paths.entry(file.path.clone()).and_modify(|count| *count += 1).or_insert(1);
                if *count > 1 {
                    file.path += &format!(" ({count})");
                }
                unknown.insert(file)
            }
        })
    }

    pub fn see(&mut self, location: Location) {
        let count = self.seen.entry(location).or_default();
        if *count == 0 && location.file != Location::UNKNOWN_FILE {
            self.unnamed.push(location);
        }
        *count += 1;
    }

    /// What the locations seen since the last call add to the tables.
    pub fn take_tables(&mut self, sampler: &Sampler) -> Result<Vec<PerfFile>> {
        let locations = std::mem::take(&mut self.unnamed);
        for (&location, symbol) in locations.iter().zip(sampler.symbols(&locations)?) {
            // Even a file with no names has its build id in the table, by which they can be found later.
            let address = self.address_in_table(sampler, location)?;
            match symbol {
                Some(symbol) => {
                    let start = Location { offset: location.offset.wrapping_sub(symbol.offset), ..location };
                    let size = symbol.size.max(symbol.offset + 1).try_into().unwrap_or(u32::MAX);
                    let symbol = PerfSymbol { address: address.wrapping_sub(symbol.offset), size, name: symbol.name };
                    let is_new = self.told.insert(start);
                    self.tables.entry(location.file).or_default().symbols.extend(is_new.then_some(symbol));
                }
                None if self.files[&location.file].kind == FileKind::Jit => self.retry.push(location),
                None => {}
            }
        }
        Ok(std::mem::take(&mut self.tables).into_values().collect())
    }

    /// Gives `write` what is still missing, in parts, and forgets the segment.
    pub fn end_segment(&mut self, sampler: &Sampler, write: impl Fn(Vec<PerfFile>)) -> Result<()> {
        self.unnamed.append(&mut self.retry);
        write(self.take_tables(sampler)?);
        (self.retry, self.told) = Default::default();

        let mut by_file = BTreeMap::<u32, (u64, Vec<Location>)>::new();
        for (location, count) in std::mem::take(&mut self.seen) {
            if self.files.get(&location.file).is_some_and(|file| file.kind == FileKind::Elf) {
                let (total, locations) = by_file.entry(location.file).or_default();
                *total += count;
                locations.push(location);
            }
        }
        let mut hottest_first = Vec::from_iter(by_file.into_values());
        hottest_first.sort_by_key(|(total, _)| std::cmp::Reverse(*total));
        let began = host::now().boot;
        for (index, locations) in hottest_first.iter().flat_map(|(_, all)| all.chunks(NAMES_PER_CALL)).enumerate() {
            if index > 0 && host::now().boot - began > LINES_PATIENCE_NS {
                if !std::mem::replace(&mut self.has_warned, true) {
                    warn!("debug information was slow to read, so the colder files lack lines and inlined frames");
                }
                break;
            }
            self.add_sources(sampler, locations)?;
            write(std::mem::take(&mut self.tables).into_values().collect());
        }
        Ok(())
    }

    fn add_sources(&mut self, sampler: &Sampler, locations: &[Location]) -> Result<()> {
        for (&location, name) in locations.iter().zip(sampler.names(locations, true)?) {
            if !name.lines.is_empty() {
                let frame = |Line { function, file, line }| PerfSourceFrame { function, file, line };
                let frames = name.lines.into_iter().map(frame).collect();
                let address = self.address_in_table(sampler, location)?;
                self.tables.entry(location.file).or_default().sources.push(PerfSource { address, frames });
            }
        }
        Ok(())
    }

    /// Where a reader will look for a location. Also gives its file a table in the next piece.
    fn address_in_table(&mut self, sampler: &Sampler, location: Location) -> Result<u64> {
        self.file(sampler, location.file)?;
        let file = &self.files[&location.file];
        self.tables.entry(location.file).or_insert_with(|| PerfFile {
            path: file.path.clone(),
            kind: match file.kind {
                FileKind::Kernel => KERNEL_KIND,
                FileKind::Elf => ELF_KIND,
                FileKind::Jit | FileKind::Unreadable => OTHER_KIND,
            },
            text_address: file.text_address,
            text_offset: file.text_offset,
            build_id: file.build_id.iter().map(|byte| format!("{byte:02x}")).collect(),
            ..PerfFile::default()
        });
        Ok(location.offset.wrapping_sub(file.text_offset).wrapping_add(file.text_address))
    }
}
