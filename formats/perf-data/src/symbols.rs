//! Merges the names that each segment defines into one table for each file.

use std::collections::BTreeMap;

use prost::Message;

use crate::{PerfFile, PerfSource, PerfSources, PerfSymbol, Put};

/// What an entry costs in memory beyond its encoded size, roughly.
const ENTRY_OVERHEAD_BYTES: usize = 128;

#[derive(Debug, Default)]
pub struct Symbols {
    by_path: BTreeMap<String, Merged>,
    /// An estimate of the memory held.
    pub bytes: usize,
}

#[derive(Debug)]
struct Merged {
    /// Without symbols and sources.
    file: PerfFile,
    symbols: BTreeMap<u64, PerfSymbol>,
    sources: BTreeMap<u64, PerfSource>,
}

impl Symbols {
    pub fn add(&mut self, mut file: PerfFile) {
        let (symbols, sources) = (std::mem::take(&mut file.symbols), std::mem::take(&mut file.sources));
        let bytes = &mut self.bytes;
        let mut count = |size: usize, entries: usize| *bytes += size + entries * ENTRY_OVERHEAD_BYTES;
        let merged = self.by_path.entry(file.path.clone()).or_insert_with(|| {
            count(2 * file.encoded_len(), 2);
            Merged { file, symbols: BTreeMap::new(), sources: BTreeMap::new() }
        });
        for symbol in symbols {
            merged.symbols.entry(symbol.address).or_insert_with(|| {
                count(symbol.encoded_len(), 1);
                symbol
            });
        }
        for source in sources {
            merged.sources.entry(source.address).or_insert_with(|| {
                count(source.encoded_len(), 1 + source.frames.len());
                source
            });
        }
    }

    /// The content of [`SYMBOLS`](crate::feature::SYMBOLS).
    pub fn tables(&self) -> Vec<u8> {
        let mut content = Vec::new();
        content.put_u32(self.by_path.len() as u32);
        for Merged { file, symbols, .. } in self.by_path.values() {
            content.put_text(&file.path);
            content.put_u32(file.kind);
            content.put_u64(file.text_address);
            content.put_u64(file.text_offset);
            content.put_text(&file.build_id);
            content.put_u32(symbols.len() as u32);
            for symbol in symbols.values() {
                content.put_u64(symbol.address);
                content.put_u32(symbol.size);
                content.put_text(&symbol.name);
            }
        }
        content
    }

    /// The content of [`SOURCES`](crate::feature::SOURCES). Empty when there are none.
    pub fn sources(&self) -> Vec<u8> {
        let files = self.by_path.iter().filter(|(_, merged)| !merged.sources.is_empty()).map(|(path, merged)| {
            PerfFile { path: path.clone(), sources: merged.sources.values().cloned().collect(), ..PerfFile::default() }
        });
        PerfSources { files: files.collect() }.encode_to_vec()
    }
}
