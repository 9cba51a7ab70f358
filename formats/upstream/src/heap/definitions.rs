//! The map events that give ids their meaning, each written once in a segment, before its first use.

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::messages::native_hook_data::Event as Body;
use super::messages::{
    FilePathMap, Frame, FrameMap, MapsInfo, NativeHookData, StackMap, SymbolMap, SymbolTable, ThreadNameMap,
};
use super::{Encoding, Frames, Named};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    File,
    Symbol,
    Thread,
    Frame,
}

#[derive(Debug, Default)]
struct Ids {
    strings: FxHashMap<(Kind, String), u32>,
    written: FxHashSet<(Kind, u32)>,
}

/// An id is of one process, and keeps its meaning through the capture. So it is right for a reader that keeps ids apart
/// by process, and for one that does not.
#[derive(Debug)]
pub struct Definitions {
    encoding: Encoding,
    /// By pid.
    processes: FxHashMap<u32, Ids>,
    last_id: u32,
    /// By stack.
    written_stacks: Vec<bool>,
}

/// Appends one entry of `BatchNativeHookData.events`.
pub fn append(to: &mut Vec<u8>, time_ns: u64, body: Body) {
    let event = NativeHookData { tv_sec: time_ns / 1_000_000_000, tv_nsec: time_ns % 1_000_000_000, event: Some(body) };
    prost::encoding::message::encode(1, &event, to);
}

impl Definitions {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, processes: FxHashMap::default(), last_id: 0, written_stacks: Vec::new() }
    }

    pub fn begin_segment(&mut self) {
        self.processes.values_mut().for_each(|ids| ids.written.clear());
        self.written_stacks.clear();
    }

    pub fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    #[inline(always)]
    pub fn has_stack(&self, stack: u32) -> bool {
        self.written_stacks.get(stack as usize) == Some(&true)
    }

    /// The id, and whether it has yet to be defined.
    fn id(&mut self, kind: Kind, pid: u32, text: &str) -> (u32, bool) {
        let ids = self.processes.entry(pid).or_default();
        let id = *ids.strings.entry((kind, text.to_owned())).or_insert(self.last_id + 1);
        self.last_id = self.last_id.max(id);
        (id, ids.written.insert((kind, id)))
    }

    fn string(&mut self, to: &mut Vec<u8>, kind: Kind, pid: u32, text: &str) -> u32 {
        let (id, is_new) = self.id(kind, pid, text);
        if is_new {
            let (name, pid) = (text.to_owned(), pid as i32);
            let body = match kind {
                Kind::Thread => Body::ThreadNameMap(ThreadNameMap { id, name, pid }),
                _ => Body::SymbolName(SymbolMap { id, name, pid }),
            };
            append(to, 0, body);
        }
        id
    }

    pub fn thread_name(&mut self, to: &mut Vec<u8>, pid: u32, name: &str) -> u32 {
        self.string(to, Kind::Thread, pid, name)
    }

    /// `part` tells several ids of one file apart.
    fn file(&mut self, to: &mut Vec<u8>, pid: u32, frame: &Named, part: &str) -> (u32, bool) {
        let (id, is_new) =
            self.id(Kind::File, pid, &format!("{}\0{:x?}\0{part}", frame.binary.path, frame.binary.build_id));
        if is_new {
            let (name, build_id) = (frame.binary.path.clone(), frame.binary.build_id.clone());
            append(to, 0, Body::FilePath(FilePathMap { id, name, pid: pid as i32, adlt_base: 0, build_id }));
        }
        (id, is_new)
    }

    fn frame(&mut self, to: &mut Vec<u8>, pid: u32, frame: &Named) -> Frame {
        let [ip, offset, symbol_offset] = frame.return_addresses();
        let numbers = Frame { ip, offset, symbol_offset, ..Frame::default() };
        // Even where no frame refers to it, since it has the build id.
        let (name, (file_path_id, _)) = (frame.function(), self.file(to, pid, frame, ""));
        if self.encoding == Encoding::Inline {
            return Frame { symbol_name: name.into(), file_path: frame.binary.path.clone(), ..numbers };
        }
        let symbol_name_id = self.string(to, Kind::Symbol, pid, &name);
        Frame { symbol_name_id, file_path_id, ..numbers }
    }

    /// The stack as the `frame_info` of an event, which is its field `number`.
    pub fn inline_frames(
        &mut self,
        to: &mut Vec<u8>,
        pid: u32,
        stack: u32,
        number: u32,
        symbols: &dyn Frames,
    ) -> Vec<u8> {
        let mut fields = Vec::new();
        for &id in symbols.stack(stack) {
            prost::encoding::message::encode(number, &self.frame(to, pid, symbols.frame(id)), &mut fields);
        }
        fields
    }

    pub fn stack(&mut self, to: &mut Vec<u8>, pid: u32, stack: u32, symbols: &dyn Frames) {
        if stack == 0 || self.has_stack(stack) {
            return;
        }
        self.written_stacks.resize(self.written_stacks.len().max(stack as usize + 1), false);
        self.written_stacks[stack as usize] = true;
        let mut map = StackMap { id: stack, pid: pid as i32, ..StackMap::default() };
        for &id in symbols.stack(stack) {
            let frame = symbols.frame(id);
            let is_new = self.processes.entry(pid).or_default().written.insert((Kind::Frame, id));
            if self.encoding == Encoding::Addresses {
                // Again for each stack, since other code may have been at that address meanwhile.
                self.address(to, pid, frame);
                map.ip.push(frame.return_addresses()[0]);
                continue;
            } else if is_new {
                let hiprofiler_stack_format::Frame { offset, function_size, ref lines, .. } = frame.frame;
                let details = hiprofiler_stack_format::Frame {
                    offset,
                    function_size,
                    lines: lines.clone(),
                    ..Default::default()
                };
                let frame = Some(Frame { details: details.encode_to_vec(), ..self.frame(to, pid, frame) });
                append(to, 0, Body::FrameMap(FrameMap { id, frame, pid: pid as i32 }));
            }
            map.frame_map_id.push(id.into());
        }
        append(to, 0, Body::StackMap(map));
    }

    /// Lets a reader look the address up. No plugin sees a target's files, and whole tables would make each segment
    /// large, so each function gets a file id of its own, with a table of one symbol.
    fn address(&mut self, to: &mut Vec<u8>, pid: u32, frame: &Named) {
        const GLOBAL_FUNCTION: u64 = 0x12;
        let [address, offset, function_offset] = frame.return_addresses();
        let start = offset.wrapping_sub(function_offset);
        let (id, is_new) = self.file(to, pid, frame, &format!("{start}\0{}", frame.frame.function));
        if is_new {
            // An `Elf64_Sym`: its name, kind and section, then its start and size.
            let symbol = [1 | GLOBAL_FUNCTION << 32 | 1 << 48, start, u32::MAX.into()];
            let table = SymbolTable {
                file_path_id: id,
                sym_entry_size: size_of_val(&symbol) as u32,
                sym_table: symbol.map(u64::to_le_bytes).concat(),
                str_table: format!("\0{}\0", frame.function()).into_bytes(),
                pid: pid as i32,
                ..SymbolTable::default()
            };
            append(to, 0, Body::SymbolTab(table));
        }
        let (start, end) = (address, address.saturating_add(1));
        append(to, 0, Body::MapsInfo(MapsInfo { pid, start, end, offset, file_path_id: id }));
    }
}
