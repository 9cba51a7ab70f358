//! The call chains of nativehook's events, which become stacks at the end: their definitions may follow their use.

use std::collections::BTreeMap;

use hiprofiler_columns::{NULL, Word, Writer};
use hiprofiler_stack_format::FrameKind;
use hiprofiler_symbols::demangle;
use hiprofiler_wire::read::{Wire, each_field, first_fields};
use indexmap::IndexSet;
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::facts::later;
use crate::decode::stacks::{Sources, StackTables};

/// Our own fields of `FilePathMap` and of `Frame`.
const BUILD_ID: u32 = 1000;
const DETAILS: u32 = 1000;

/// An id, with the process that it belongs to, or zero.
type Id = (u64, u64);

/// Each name is a text, or else the id of one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Frame {
    ip: u64,
    offset: u64,
    symbol_offset: u64,
    symbol: (Word, u64),
    file: (Word, u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Link {
    Frame(Frame),
    FrameId(u64),
    Address(u64),
}

/// The functions of a file, as their start, size and name, by start.
struct Symbols {
    /// From an offset in the file to an address in its own terms.
    shift: u64,
    functions: Vec<(u64, u64, usize)>,
    strings: Vec<u8>,
}

#[derive(Default)]
pub struct Chains {
    /// Each with its process.
    links: IndexSet<(u64, Link), FxBuildHasher>,
    /// Each one's links, innermost first.
    chains: Vec<Box<[u32]>>,
    by_id: FxHashMap<Id, usize>,
    by_links: FxHashMap<Box<[u32]>, usize>,
    frames: FxHashMap<Id, Frame>,
    details: FxHashMap<Id, hiprofiler_stack_format::Frame>,
    files: FxHashMap<Id, Word>,
    /// By a file's id, and for frames that have no such id, by process and path.
    build_ids: FxHashMap<Id, Vec<u8>>,
    file_ids: FxHashMap<(u64, Word), u64>,
    symbols: FxHashMap<Id, Word>,
    tables: FxHashMap<Id, Symbols>,
    /// By start: the end, the offset in the file, and the file's id.
    mappings: BTreeMap<Id, [u64; 3]>,
}

fn frame(bytes: &[u8], writer: &Writer) -> Option<Frame> {
    let [ip, _, symbol, file, offset, symbol_offset, symbol_id, file_id] = first_fields(bytes)?;
    let name =
        |text: Wire, id: Wire| (if text.bytes().is_empty() { 0 } else { writer.text(text.bytes()) }, id.number());
    let (symbol, file) = (name(symbol, symbol_id), name(file, file_id));
    Some(Frame { ip: ip.number(), offset: offset.number(), symbol_offset: symbol_offset.number(), symbol, file })
}

impl Chains {
    pub fn by_id(&mut self, scope: u64, id: u64) -> Word {
        if id == 0 { NULL } else { later(self.number_of((scope, id))) }
    }

    fn number_of(&mut self, id: Id) -> usize {
        *self.by_id.entry(id).or_insert_with(|| {
            self.chains.push(Box::default());
            self.chains.len() - 1
        })
    }

    /// The chain of an event that has its frames in the field `number`.
    pub fn inline(&mut self, scope: u64, event: &[u8], number: u32, writer: &Writer) -> Option<Word> {
        let mut links = Vec::new();
        each_field(event, |field, value| {
            if field == number {
                links.push(self.links.insert_full((scope, Link::Frame(frame(value.bytes(), writer)?))).0 as u32);
            }
            Some(())
        })?;
        Some(later(*self.by_links.entry(links.into()).or_insert_with_key(|links| {
            self.chains.push(links.clone());
            self.chains.len() - 1
        })))
    }

    /// Takes a map event, which is the field `number` of `NativeHookData`.
    pub fn define(&mut self, number: u32, scope: u64, body: &[u8], writer: &Writer) -> Option<()> {
        let [first, second, third, fourth, fifth, sixth] = first_fields(body)?;
        let id = (scope, first.number());
        match number {
            8 => {
                let path = writer.text(second.bytes());
                self.files.insert(id, path);
                self.file_ids.insert((scope, path), id.1);
                each_field(body, |field, value| {
                    self.build_ids.extend((field == BUILD_ID).then(|| (id, value.bytes().to_vec())));
                    Some(())
                })?;
            }
            9 => _ = self.symbols.insert(id, writer.text(second.bytes())),
            11 => _ = self.mappings.insert((scope, second.number()), [third, fourth, fifth].map(Wire::number)),
            12 => {
                let (shift, functions) =
                    (second.number().wrapping_sub(third.number()), functions(fifth.bytes(), fourth.number()));
                self.tables.insert(id, Symbols { shift, functions, strings: sixth.bytes().to_vec() });
            }
            13 => {
                self.frames.insert(id, frame(second.bytes(), writer)?);
                each_field(second.bytes(), |field, value| {
                    self.details
                        .extend((field == DETAILS).then(|| Some((id, Message::decode(value.bytes()).ok()?))).flatten());
                    Some(())
                })?;
            }
            _ => {
                let (mut ids, mut addresses) = (Vec::new(), Vec::new());
                each_field(body, |field, value| match field {
                    2 => value.append_to(&mut ids),
                    3 => value.append_to(&mut addresses),
                    _ => Some(()),
                })?;
                // Now if it can be, since other code may come to lie there.
                let link = |ip| match self.look_up(scope, ip, writer) {
                    Ok(frame) => Link::Frame(frame),
                    Err(_) => Link::Address(ip),
                };
                let links: Vec<_> = ids.into_iter().map(Link::FrameId).chain(addresses.into_iter().map(link)).collect();
                let chain = self.number_of(id);
                self.chains[chain] = links.into_iter().map(|it| self.links.insert_full((scope, it)).0 as u32).collect();
            }
        }
        Some(())
    }

    /// The error is a frame that says as much as is known.
    fn look_up(&self, scope: u64, ip: u64, writer: &Writer) -> Result<Frame, Frame> {
        let named = |name: &str, frame: Frame| Frame { ip, symbol: (writer.text(name), 0), ..frame };
        let mapping = self.mappings.range((scope, 0)..=(scope, ip)).next_back().filter(|(_, [end, ..])| ip < *end);
        let Some((&(_, start), &[_, offset, file])) = mapping else {
            return Err(named(&format!("unknown {ip:#x}"), Frame::default()));
        };
        let table = self.tables.get(&(scope, file));
        let offset = (ip - start).wrapping_add(offset).wrapping_add(table.map_or(0, |table| table.shift));
        let frame = Frame { offset, file: (0, file), ..Frame::default() };
        let found = table.and_then(|table| {
            let &(start, size, name) =
                table.functions[..table.functions.partition_point(|it| it.0 <= offset)].last()?;
            let name = table.strings.get(name..)?.split(|&byte| byte == 0).next().filter(|_| offset - start <= size)?;
            Some(named(&demangle(&String::from_utf8_lossy(name)), Frame { symbol_offset: offset - start, ..frame }))
        });
        let path = || writer.text_of(self.files.get(&(scope, file)).copied().unwrap_or(0));
        found.ok_or_else(|| named(&format!("{}+{offset:#x}", path()), frame))
    }

    /// The stack of each chain.
    pub fn finish(self, writer: &Writer, sources: &mut Sources, tables: &mut StackTables) -> Vec<Word> {
        let mut number = |&(scope, link): &(u64, Link)| {
            let frame = match link {
                Link::Frame(frame) => frame,
                Link::FrameId(id) => *self.frames.get(&(scope, id))?,
                Link::Address(ip) => self.look_up(scope, ip, writer).unwrap_or_else(|frame| frame),
            };
            let name = |names: &FxHashMap<Id, Word>, (text, id)| {
                names.get(&(scope, id)).copied().filter(|_| text == 0).unwrap_or(text)
            };
            let (symbol, file) = (name(&self.symbols, frame.symbol), name(&self.files, frame.file));
            let file_id = self.file_ids.get(&(scope, file)).filter(|_| frame.file.1 == 0).unwrap_or(&frame.file.1);
            let build_id = self.build_ids.get(&(scope, *file_id)).map_or(&[][..], Vec::as_slice);
            let (path, function) = (writer.text_of(file), writer.text_of(symbol));
            // Upstream has the address after each call, and makes up a name where it knows none.
            let is_made_up =
                function.strip_suffix(&format!("+{:#x}", frame.offset)).is_some_and(|it| path.ends_with(it));
            let [process_address, address, function_offset] =
                [frame.ip, frame.offset, frame.symbol_offset].map(|after| after.wrapping_sub(1));
            let details = if let Link::FrameId(id) = link { self.details.get(&(scope, id)) } else { None };
            let recorded = hiprofiler_stack_format::Frame {
                kind: FrameKind::Native.into(),
                binary: tables.binary(&path, build_id),
                offset: details.map_or(address, |details| details.offset),
                address,
                process_address,
                is_call: true,
                function: if is_made_up { String::new() } else { function.to_string() },
                function_offset,
                ..details.cloned().unwrap_or_default()
            };
            Some(tables.frame(sources.complete(recorded, &path, build_id)))
        };
        let frames: Vec<Option<u32>> = self.links.iter().map(&mut number).collect();
        let stack = |links: Box<[u32]>| {
            let stack = tables.stack(&Vec::from_iter(links.iter().filter_map(|&link| frames[link as usize])), "");
            tables.note_allocating(stack);
            Word::from(stack)
        };
        self.chains.into_iter().map(stack).collect()
    }
}

/// From an ELF symbol table, of 64 or 32 bits.
fn functions(table: &[u8], entry_bytes: u64) -> Vec<(u64, u64, usize)> {
    const FUNCTION: u8 = 2;
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
    let function = |entry: &[u8]| {
        // On 32-bit Arm, the lowest bit of an address marks Thumb code.
        let (info, start, size) = match entry.len() {
            16 => (entry[12], number(&entry[4..8]) & !1, number(&entry[8..12])),
            _ => (entry[4], number(&entry[8..16]), number(&entry[16..24])),
        };
        (info & 15 == FUNCTION && start != 0).then(|| (start, size, number(&entry[..4]) as usize))
    };
    let mut functions: Vec<_> =
        table.chunks_exact(if entry_bytes == 16 { 16 } else { 24 }).filter_map(function).collect();
    functions.sort_unstable();
    functions
}
