//! The instructions of the sampled functions.

mod aarch64;
mod arm;
mod instruction;
mod x86_64;

use std::collections::BTreeMap;

use hiprofiler_analysis::profile::Interner;
use hiprofiler_symbols::{Binary, Detail, Symbol};
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use self::instruction::Instruction;
use crate::html::binaries::{Binaries, NO_FILE, offset_of};
use crate::html::stacks::Stacks;
use crate::html::text::{Text, some_of};

/// A longer function is shown only around its samples.
const MOST_SHOWN_WHOLE: usize = 1000;
const AROUND_A_SAMPLE: usize = 40;
/// In one report.
const MOST_ROWS: usize = 300_000;
const MOST_FUNCTION_BYTES: u64 = 4 << 20;

const NO_SYMBOL: &str = "no symbol says where the function begins: give its debug file with --symfs";
const OTHER_MACHINE: &str = "it is neither x86_64 nor Arm code";
const UNREADABLE: &str = "the function is damaged, or longer than 4 MiB";
const FULL: &str = "the report has its limit of 300,000 instructions: choose binaries with --binary-filter";

/// One symbol's code.
#[derive(Serialize, TS)]
pub struct Listing {
    name: Text<'static>,
    /// In hex, since JavaScript's numbers are too narrow.
    address: String,
    rows: Vec<Row>,
    /// How many instructions were left out after the last row.
    skipped_after: usize,
}

#[derive(Serialize, TS)]
#[ts(rename = "Instruction")]
struct Row {
    /// From the symbol's start.
    offset: u64,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    line: Option<(u32, u32)>,
    /// The offset of a target in the same function.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    jump: Option<u64>,
    /// The function of any other target.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    callee: Option<Text<'static>>,
    /// How many instructions were left out before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    skipped: Option<usize>,
}

impl Listing {
    /// The source files and lines that its instructions come from.
    pub fn lines(&self) -> impl Iterator<Item = (u32, u32)> {
        self.rows.iter().filter_map(|row| row.line)
    }
}

/// Gives the chosen sites their instructions. Also returns, for the libraries where some got none, why.
pub fn list(
    stacks: &mut Stacks,
    chosen: &[usize],
    binaries: &Binaries,
    notes: &mut Vec<String>,
) -> (Vec<Listing>, Vec<(u32, &'static str)>) {
    let (mut symbols, mut sampled) = (Interner::default(), FxHashMap::<u32, (&Binary, Vec<_>)>::default());
    let mut unlisted = BTreeMap::new();
    for &index in chosen {
        let site = &stacks.sites[index];
        let library = stacks.functions.values()[site.function as usize].1;
        let placed = binaries.locate(site).and_then(|(binary, offset)| {
            let name = binary.name(offset, Detail::Symbols);
            let symbol = symbols.number((library, name.symbol.ok_or(NO_SYMBOL)?));
            sampled.entry(symbol).or_insert((binary, Vec::new())).1.push((index, name.address));
            Ok(())
        });
        unlisted.extend(placed.err().map(|why| (library, why)));
    }

    let (mut listings, mut rows) = (Vec::new(), 0);
    for (number, (library, symbol)) in (0..).zip(symbols.values()) {
        let (binary, sites) = &sampled[&number];
        match if rows < MOST_ROWS { decode(binary, symbol) } else { Err(FULL) } {
            Ok(instructions) => {
                let addresses = sites.iter().map(|&(_, address)| address);
                let listing = listing(binary, symbol, instructions, addresses, stacks);
                for &(site, address) in sites {
                    let row = listing.rows.partition_point(|row| row.offset <= address - symbol.address) - 1;
                    stacks.sites[site].instruction = Some((listings.len() as u32, row as u32));
                }
                rows += listing.rows.len();
                listings.push(listing);
            }
            Err(why) => _ = unlisted.insert(*library, why),
        }
    }

    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    // Even a library with symbols has some code outside them.
    let has_symbols = |library| symbols.values().iter().any(|&(other, _)| other == library);
    let is_expected = |library, why| why == NO_FILE || (why == NO_SYMBOL && has_symbols(library));
    for (&library, &why) in unlisted.iter().filter(|&(&library, &why)| !is_expected(library, why)) {
        by_reason.entry(why).or_default().push(stacks.libraries.values()[library as usize]);
    }
    notes.extend(by_reason.iter().map(|(why, paths)| format!("disassembly is missing for {}: {why}", some_of(paths))));
    (listings, unlisted.into_iter().collect())
}

/// At least one instruction, of which the first is at the symbol's address.
fn decode(binary: &Binary, symbol: &Symbol) -> Result<Vec<Instruction>, &'static str> {
    const MACHINE_FIELD: std::ops::Range<usize> = 18..20;
    let decode = match binary.bytes().get(MACHINE_FIELD) {
        Some([62, 0]) => x86_64::decode,
        Some([183, 0]) => aarch64::decode,
        Some([40, 0]) if binary.is_thumb(symbol.address) => arm::decode_thumb,
        Some([40, 0]) => arm::decode,
        _ => return Err(OTHER_MACHINE),
    };
    let is_sound = symbol.size <= MOST_FUNCTION_BYTES && symbol.address.checked_add(symbol.size).is_some();
    let start = offset_of(binary, symbol.address).filter(|_| is_sound);
    let code = start.and_then(|start| binary.bytes().get(start as usize..)?.get(..symbol.size as usize));
    code.map(|code| decode(code, symbol.address)).filter(|decoded| !decoded.is_empty()).ok_or(UNREADABLE)
}

fn listing(
    binary: &Binary,
    symbol: &Symbol,
    instructions: Vec<Instruction>,
    sampled: impl Iterator<Item = u64>,
    stacks: &mut Stacks,
) -> Listing {
    let mut is_shown = vec![instructions.len() <= MOST_SHOWN_WHOLE; instructions.len()];
    for address in sampled {
        let at = instructions.partition_point(|instruction| instruction.address <= address) - 1;
        is_shown[at.saturating_sub(AROUND_A_SAMPLE)..instructions.len().min(at + AROUND_A_SAMPLE + 1)].fill(true);
    }
    let name_at = |address, detail| Some(binary.name(offset_of(binary, address)?, detail));
    let (mut rows, mut skipped) = (Vec::new(), 0);
    for (Instruction { address, text, target }, is_shown) in instructions.into_iter().zip(is_shown) {
        if !is_shown {
            skipped += 1;
            continue;
        }
        let jump = target.map(|target| target.wrapping_sub(symbol.address)).filter(|&offset| offset < symbol.size);
        let callee = target.filter(|_| jump.is_none()).and_then(|target| name_at(target, Detail::Symbols)?.symbol);
        let line = name_at(address, Detail::Lines).and_then(|name| name.lines.into_iter().next());
        rows.push(Row {
            offset: address - symbol.address,
            text,
            line: line.and_then(|line| stacks.line(&line.file, line.line)),
            jump,
            callee: callee.map(|callee| callee.name.into()),
            skipped: Some(std::mem::take(&mut skipped)).filter(|&skipped| skipped > 0),
        });
    }
    Listing {
        name: symbol.name.clone().into(),
        address: format!("{:#x}", symbol.address),
        rows,
        skipped_after: skipped,
    }
}
