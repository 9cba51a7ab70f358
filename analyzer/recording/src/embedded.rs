//! The symbols that hiprofiler, hiperf and simpleperf put in a file.

use hiprofiler_perf_data::{PerfSourceFrame, PerfSources, feature};
use hiprofiler_stacks::{Line, Name, SymbolTable};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::bytes::Fields;
use crate::file::PerfFile;

const SIMPLEPERF_FILES: u32 = 128;
const SIMPLEPERF_FILES_2: u32 = 132;
const SIMPLEPERF_ELF: u32 = 2;
const SIMPLEPERF_SYMBOL_MAP: u32 = 4;

/// One binary's.
#[derive(Debug, Default)]
pub struct Embedded {
    pub build_id: Vec<u8>,
    /// Added to a file offset, it gives an address. Without it, the symbols have the process's own addresses.
    bias: Option<u64>,
    /// Old simpleperf files give no offset, but the address at which the binary's mapping begins.
    start_address: Option<u64>,
    symbols: SymbolTable,
    lines: FxHashMap<u64, Vec<Line>>,
}

impl Embedded {
    pub fn note_mapping(&mut self, offset: u64) {
        self.bias = self.start_address.map(|address| address.wrapping_sub(offset)).or(self.bias);
    }

    /// For a place in user space, by its file offset and its address in the process.
    pub fn name(&self, offset: u64, address: u64) -> Name {
        self.name_at(self.bias.map_or(address, |bias| offset.wrapping_add(bias)))
    }

    pub fn name_at(&self, address: u64) -> Name {
        Name {
            address,
            symbol: self.symbols.find(address),
            lines: self.lines.get(&address).cloned().unwrap_or_default(),
        }
    }
}

/// By path. What follows damage is left out.
pub fn read(file: &PerfFile) -> FxHashMap<String, Embedded> {
    let (mut first, mut second) = (file.feature(SIMPLEPERF_FILES), file.feature(SIMPLEPERF_FILES_2));
    let mut hiperf = file.feature(feature::SYMBOLS);
    let _count = hiperf.u32();
    let mut all: FxHashMap<String, Embedded> = std::iter::from_fn(|| from_hiperf(&mut hiperf))
        .chain(std::iter::from_fn(|| simpleperf_first_form(Fields(first.sized()?))).map(from_simpleperf))
        .chain(std::iter::from_fn(|| SimpleperfFile::decode(second.sized()?).ok()).map(from_simpleperf))
        .collect();
    for sources in PerfSources::decode(file.feature(feature::SOURCES).0).unwrap_or_default().files {
        let line = |PerfSourceFrame { function, file, line }| Line { function, file, line };
        let lines = sources.sources.into_iter().map(|it| (it.address, it.frames.into_iter().map(line).collect()));
        all.entry(sources.path).or_default().lines.extend(lines);
    }
    all
}

fn from_hiperf(fields: &mut Fields) -> Option<(String, Embedded)> {
    let (path, _kind, text_address, text_offset) = (fields.sized_text()?, fields.u32()?, fields.u64()?, fields.u64()?);
    let (build_id, count) = (hex::decode(fields.sized_text()?).unwrap_or_default(), fields.u32()?);
    let symbols = (0..count).map(|_| Some((fields.u64()?, extent(fields.u32()?), fields.sized_text()?)));
    let symbols = SymbolTable::new(symbols.collect::<Option<Vec<_>>>()?);
    Some((
        path,
        Embedded { build_id, bias: Some(text_address.wrapping_sub(text_offset)), symbols, ..Embedded::default() },
    ))
}

/// The kernel's symbols come with no size. The file has one for each sampled function, so the nearest is the right one.
fn extent(size: u32) -> u64 {
    const MOST_FUNCTION_BYTES: u64 = 256 << 10;
    if size == 0 { MOST_FUNCTION_BYTES } else { size.into() }
}

#[derive(Message)]
struct SimpleperfFile {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(uint32, tag = "2")]
    kind: u32,
    #[prost(uint64, tag = "3")]
    text_address: u64,
    #[prost(message, repeated, tag = "4")]
    symbols: Vec<SimpleperfSymbol>,
    #[prost(message, optional, tag = "6")]
    elf: Option<SimpleperfElf>,
}

#[derive(Message)]
struct SimpleperfSymbol {
    #[prost(uint64, tag = "1")]
    address: u64,
    #[prost(uint32, tag = "2")]
    size: u32,
    #[prost(string, tag = "3")]
    name: String,
}

#[derive(Message)]
struct SimpleperfElf {
    #[prost(uint64, tag = "1")]
    text_offset: u64,
}

fn simpleperf_first_form(mut fields: Fields) -> Option<SimpleperfFile> {
    let (path, kind, text_address, count) = (fields.text(), fields.u32()?, fields.u64()?, fields.u32()?);
    let symbol = |_| Some(SimpleperfSymbol { address: fields.u64()?, size: fields.u32()?, name: fields.text() });
    let symbols = (0..count).map(symbol).collect::<Option<_>>()?;
    let elf = fields.u64().filter(|_| kind == SIMPLEPERF_ELF).map(|text_offset| SimpleperfElf { text_offset });
    Some(SimpleperfFile { path, kind, text_address, symbols, elf })
}

fn from_simpleperf(file: SimpleperfFile) -> (String, Embedded) {
    let text_offset = file.elf.map(|elf| elf.text_offset).filter(|&offset| offset != u64::MAX);
    let bias = text_offset.map_or(0, |offset| file.text_address.wrapping_sub(offset));
    let symbols = SymbolTable::new(file.symbols.into_iter().map(|it| (it.address, extent(it.size), it.name)));
    let start_address = (file.kind == SIMPLEPERF_ELF && text_offset.is_none()).then_some(file.text_address);
    let bias = (file.kind != SIMPLEPERF_SYMBOL_MAP).then_some(bias);
    (file.path, Embedded { bias, start_address, symbols, ..Embedded::default() })
}
