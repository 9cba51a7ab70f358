//! What is at an address of the code cache, and how large a frame it has there.

use std::ops::Range;
use std::rc::Rc;

use hiprofiler_sdk::unwinder::{Cache, Function, Memory};

use crate::Vm;
use crate::method::{Method, Stream};

const MOST_INLINED: usize = 64;
const MOST_SEGMENT_STEPS: usize = 4096;

/// One of the code cache's heaps.
pub struct Heap {
    pub addresses: Range<u64>,
    /// A byte for each segment: how many to go back, on the way to its block's first.
    pub map: u64,
    pub segment_bits: u32,
}

pub struct Place {
    /// Innermost first.
    pub frames: Vec<(Rc<Function>, u32)>,
    pub shape: Shape,
}

#[derive(Clone, Copy)]
pub enum Shape {
    /// The return address is this far above the stack pointer, and the caller's frame pointer is just under it, or else
    /// still in its register.
    Sized { bytes: u64, has_saved_pointer: bool },
    /// The method has been deoptimised, and its real return address is this far above the stack pointer.
    Deoptimized(u64),
    /// A stub, with a frame pointer or with no frame.
    Unsized { has_frame: bool },
}

impl Place {
    /// With the bytes that tell its code from any that takes its place.
    pub fn read(
        memory: &Memory,
        vm: &Vm,
        methods: &mut Cache<Method>,
        pc: u64,
        is_running: bool,
    ) -> Option<(Self, [(u64, u64); 1])> {
        let blob = find_blob(memory, vm, pc)?;
        let get = |field: &str| vm.tables.get(memory, blob, field);
        let inside = |field: &str| Some(blob.wrapping_add(get(field)?));
        let start = get("CodeBlob::_code_begin").or_else(|| inside("CodeBlob::_code_offset"))?;
        (start..=inside("CodeBlob::_size")?).contains(&pc).then_some(())?;
        let name = memory.text(get("CodeBlob::_name")?)?;
        // Some stubs give -1 for either.
        let frame_bytes = get("CodeBlob::_frame_size").filter(|&words| words < 1 << 20).unwrap_or(0) * 8;
        let complete = get("CodeBlob::_frame_complete_offset").filter(|&offset| offset < 1 << 15).unwrap_or(0);
        let mut shape = match frame_bytes.checked_sub(8) {
            Some(bytes) if is_running => shape_while_running(memory, start..start + complete, pc, bytes)?,
            Some(bytes) => Shape::Sized { bytes, has_saved_pointer: true },
            // The routines make a frame with their first instructions, and leave it with their last.
            None => Shape::Unsized {
                has_frame: name.contains("Stub")
                    && !matches!(memory.number(pc, 0, 1)?, 0x55 | 0xc3)
                    && memory.number(pc, 0, 3)? != 0xec_8b48,
            },
        };
        if !name.ends_with("nmethod") {
            let frames = vec![(Function { name, file: String::new() }.into(), 0)];
            return Some((Self { frames, shape }, [(blob.wrapping_add(vm.tables.offset("CodeBlob::_name")?), 8)]));
        }
        let handlers = ["deopt_handler", "deopt_mh_handler"].map(|it| {
            get(&format!("CompiledMethod::_{it}_begin")).or_else(|| inside(&format!("nmethod::_{it}_offset")))
        });
        if handlers.contains(&Some(pc)) && !is_running {
            shape = Shape::Deoptimized(get("nmethod::_orig_pc_offset")?);
        }
        let own = get("nmethod::_method").or_else(|| get("CompiledMethod::_method"))?;
        let is_between_calls = matches!(shape, Shape::Sized { has_saved_pointer: false, .. });
        let scopes =
            scopes(memory, vm, blob, pc - start + u64::from(is_running), !is_running).filter(|_| !is_between_calls);
        let frame = |(address, bytecode)| {
            let method = methods.get(memory, address, || Method::read(memory, vm, address))?;
            Some((method.function.clone(), method.line_at(bytecode)))
        };
        let frames = scopes.unwrap_or_else(|| vec![(own, 0)]).into_iter().map(frame).collect::<Option<_>>()?;
        Some((Self { frames, shape }, [(blob.wrapping_add(vm.tables.offset("nmethod::_compile_id")?), 4)]))
    }
}

fn find_blob(memory: &Memory, vm: &Vm, pc: u64) -> Option<u64> {
    const FREE: u64 = 0xff;
    let heap = vm.heaps.iter().find(|heap| heap.addresses.contains(&pc))?;
    let mut segment = (pc - heap.addresses.start) >> heap.segment_bits;
    for _ in 0..MOST_SEGMENT_STEPS {
        match memory.number(heap.map, segment, 1).filter(|&back| back != FREE)? {
            0 => {
                return (heap.addresses.start + (segment << heap.segment_bits))
                    .checked_add(vm.tables.size("HeapBlock")?);
            }
            back => segment = segment.checked_sub(back)?,
        }
    }
    None
}

/// The frame grows in the prologue and shrinks before each `ret`, and only the instructions say how far it has got.
fn shape_while_running(memory: &Memory, prologue: Range<u64>, pc: u64, whole: u64) -> Option<Shape> {
    const BEFORE: usize = 24;
    let code = memory.bytes(pc - BEFORE as u64, BEFORE as u64 + 4)?;
    let (before, after) = code.split_at(BEFORE);
    let before = &before[BEFORE - BEFORE.min((pc - prologue.start) as usize)..];
    let is_poll = |code: &[u8]| matches!(code, [0x49, 0x3b, 0xa7 | 0x67, ..]);
    let has_polled = [4, 7].iter().any(|&back| is_poll(&before[before.len().saturating_sub(back)..]));
    let has_reserved = before.windows(3).any(|it| matches!(it, [0x48, 0x83 | 0x81, 0xec]));
    let (bytes, has_saved_pointer) = match after {
        _ if prologue.contains(&pc) && has_reserved => (whole, false),
        _ if prologue.contains(&pc) && before.ends_with(b"\x55\x48\x8b\xec") => (8, true),
        _ if prologue.contains(&pc) => (if before.ends_with(b"\x55") { 8 } else { 0 }, false),
        [0x5d, ..] => (8, true),
        [0xc3, ..] => (0, false),
        [0x0f, 0x87, ..] if has_polled => (0, false),
        _ if is_poll(after) && before.ends_with(b"\x5d") => (0, false),
        _ => (whole, true),
    };
    Some(Shape::Sized { bytes, has_saved_pointer })
}

/// The methods that are inlined at the first described place from `offset` on, with the index of each one's bytecode.
fn scopes(memory: &Memory, vm: &Vm, blob: u64, offset: u64, is_call: bool) -> Option<Vec<(u64, u32)>> {
    let get = |field: &str| vm.tables.get(memory, blob, field);
    let from = |base: u64, field: &str| Some(base.wrapping_add(get(field)?));
    let (places, data, methods) = match get("nmethod::_immutable_data") {
        Some(base) => {
            let data = from(base, "nmethod::_scopes_data_offset")?;
            let methods = get("CodeBlob::_mutable_data").and_then(|it| from(it, "CodeBlob::_relocation_size"));
            let methods =
                methods.or_else(|| from(from(blob, "CodeBlob::_data_offset")?, "nmethod::_metadata_offset"))?;
            (from(base, "nmethod::_scopes_pcs_offset")?..data, data, methods)
        }
        None => {
            let data =
                get("CompiledMethod::_scopes_data_begin").or_else(|| from(blob, "nmethod::_scopes_data_offset"))?;
            let places = from(blob, "nmethod::_scopes_pcs_offset")?..from(blob, "nmethod::_dependencies_offset")?;
            (places, data, from(blob, "nmethod::_metadata_offset")?)
        }
    };
    let size = vm.tables.size("PcDesc").filter(|&size| size != 0)?;
    let field = |index: u64, name| vm.tables.get(memory, places.start.wrapping_add(index * size), name);
    // The first is a sentinel, and so are those at the end.
    let (mut low, mut high) = (1, places.end.checked_sub(places.start)? / size);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if field(middle, "PcDesc::_pc_offset")? < offset { (middle + 1, high) } else { (low, middle) };
    }
    let mut next = field(low, "PcDesc::_scope_decode_offset").filter(|_| places.start + low * size < places.end)?;
    // The call of a stub, such as that for `pow`, has no description, and the next is of other code.
    (!is_call || field(low, "PcDesc::_pc_offset")? == offset).then_some(())?;
    let mut scopes = Vec::new();
    while next != 0 && scopes.len() < MOST_INLINED {
        let bytes = memory.bytes(data.wrapping_add(next), 15)?;
        let mut stream = Stream(&bytes, vm.excluded_bytes);
        let [caller, method, bytecode] = [stream.number()?, stream.number()?, stream.number()?];
        scopes.push((memory.word(methods, 8 * u64::from(method.checked_sub(1)?))?, bytecode.saturating_sub(1)));
        next = caller.into();
    }
    Some(scopes).filter(|scopes| !scopes.is_empty())
}
