//! The symbols that hiprofiler, hiperf and simpleperf put in a file.

use hiprofiler_perf_data::{PerfSourceFrame, PerfSources, feature};
use hiprofiler_symbols::{Binary, Detail, Line, Name, SymbolTable};
use linux_perf_data::simpleperf_dso_type::{DSO_ELF_FILE, DSO_SYMBOL_MAP_FILE};
use linux_perf_data::{Feature, SimpleperfFileRecord, SimpleperfTypeSpecificInfo};
use prost::Message;
use rustc_hash::FxHashMap;

use super::bytes::Fields;
use super::framing::Framed;

const MOST_FUNCTION_BYTES: u64 = 256 << 10;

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
    /// Where some of its functions begin.
    landmarks: Vec<u64>,
}

impl Embedded {
    /// From addresses, sizes and names.
    fn of(symbols: Vec<(u64, u64, String)>) -> Self {
        const LANDMARKS: usize = 32;
        let sized = symbols.iter().filter(|(_, size, name)| *size < MOST_FUNCTION_BYTES && !name.ends_with("@plt"));
        let landmarks = sized.step_by(symbols.len() / LANDMARKS + 1).map(|symbol| symbol.0).collect();
        Self { landmarks, symbols: SymbolTable::new(symbols), ..Self::default() }
    }

    pub fn note_mapping(&mut self, offset: u64) {
        self.bias = self.start_address.map(|address| address.wrapping_sub(offset)).or(self.bias);
    }

    /// Whether a file has functions where this table does. `None` if it has none to compare.
    pub fn agrees_with(&self, binary: &Binary) -> Option<bool> {
        let bias = self.bias.filter(|_| !self.landmarks.is_empty())?;
        Some(self.landmarks.iter().all(|&address| {
            let (found, own) = (binary.name(address.wrapping_sub(bias), Detail::Symbols), self.symbols.find(address));
            found
                .symbol
                .zip(own)
                .is_some_and(|(it, own)| it.address == found.address && it.size.abs_diff(own.size) < 16)
        }))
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
pub fn read(file: &Framed) -> FxHashMap<String, Embedded> {
    let (mut first, mut second) = (file.feature(Feature::SIMPLEPERF_FILE.0), file.feature(Feature::SIMPLEPERF_FILE2.0));
    let mut hiperf = file.feature(feature::SYMBOLS);
    let _count = hiperf.u32();
    let mut all: FxHashMap<String, Embedded> = std::iter::from_fn(|| from_hiperf(&mut hiperf))
        .chain(
            std::iter::from_fn(|| SimpleperfFileRecord::decode_v1::<byteorder::LE>(first.sized()?).ok())
                .map(from_simpleperf),
        )
        .chain(std::iter::from_fn(|| SimpleperfFileRecord::decode(second.sized()?).ok()).map(from_simpleperf))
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
    let embedded = Embedded::of(symbols.collect::<Option<_>>()?);
    Some((path, Embedded { build_id, bias: Some(text_address.wrapping_sub(text_offset)), ..embedded }))
}

/// The kernel's symbols come with no size. The file has one for each sampled function, so the nearest is the right one.
fn extent(size: u32) -> u64 {
    if size == 0 { MOST_FUNCTION_BYTES } else { size.into() }
}

fn from_simpleperf(file: SimpleperfFileRecord) -> (String, Embedded) {
    let text_offset = match file.type_specific_msg {
        Some(SimpleperfTypeSpecificInfo::ElfFile(elf)) => {
            Some(elf.file_offset_of_min_vaddr).filter(|&it| it != u64::MAX)
        }
        _ => None,
    };
    let bias = text_offset.map_or(0, |offset| file.min_vaddr.wrapping_sub(offset));
    let embedded = Embedded::of(file.symbol.into_iter().map(|it| (it.vaddr, extent(it.len), it.name)).collect());
    let start_address = (file.r#type == DSO_ELF_FILE && text_offset.is_none()).then_some(file.min_vaddr);
    let bias = (file.r#type != DSO_SYMBOL_MAP_FILE).then_some(bias);
    (file.path, Embedded { bias, start_address, ..embedded })
}
