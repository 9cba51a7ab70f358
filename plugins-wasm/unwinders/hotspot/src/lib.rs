//! HotSpot keeps Java's frames on the native stack, but compiled ones have no frame pointer. They are crossed here by
//! their sizes, as far as the native code that called Java.

mod code;
mod method;
mod tables;

use std::ops::Range;
use std::rc::Rc;

use hiprofiler_sdk::unwinder::{Cache, Caller, Ending, Memory, Process, Sample, Stack, Unwinder};

use code::{Heap, Place, Shape};
use method::Method;
use tables::Tables;

const MOST_FRAMES: usize = 8192;
const MOST_HEAPS: u64 = 8;
/// DWARF's numbers. The interpreter keeps its bytecode in `r13`, and is entered with its caller's stack pointer there.
const RAX: usize = 0;
const R13: usize = 13;
/// Under an interpreted frame's pointer.
const CALLERS_SP: u64 = 8;
const SP_DURING_CALL: u64 = 16;
const METHOD: u64 = 24;
const BYTECODE: u64 = 64;
const LOST: &str = "it was between two Java frames, in a virtual thread, or longer than the kernel's copy";

struct Vm {
    tables: Tables,
    heaps: Vec<Heap>,
    interpreter: Range<u64>,
    /// Where the first Java frame above native code returns to.
    entry: u64,
    excluded_bytes: u8,
}

struct HotSpot {
    vm: Vm,
    methods: Cache<Method>,
    places: Cache<Place>,
}

impl Unwinder for HotSpot {
    fn attach(process: &Process, memory: &Memory) -> Result<Option<Self>, String> {
        if process.architecture != "x86_64" {
            return Err("the unwinder knows HotSpot only on x86_64".into());
        }
        let Some(tables) = Tables::read(process, memory) else { return Ok(None) };
        let Some(version @ 1..) = tables.get(memory, 0, "Abstract_VM_Version::_vm_major_version") else {
            return Ok(None);
        };
        let has_any = |fields: [&str; 2]| fields.iter().any(|field| tables.offset(field).is_some());
        if version < 17
            || !has_any(["CodeBlob::_code_begin", "CodeBlob::_code_offset"])
            || !has_any(["nmethod::_metadata_offset", "CodeBlob::_mutable_data"])
        {
            return Err(format!("it is of Java {version}, and the unwinder knows the layouts of 17 to 25"));
        }
        Ok(Vm::read(tables, memory, version).map(|vm| Self { vm, methods: Cache::default(), places: Cache::default() }))
    }

    fn unwind(&mut self, sample: &Sample, memory: &Memory, stack: &mut Stack) -> Option<Ending> {
        let first = sample.frames.iter().position(|frame| self.vm.has_code(frame.pc));
        stack.add_native(0..first.unwrap_or(sample.frames.len()));
        let Some(first) = first else { return Some(Ending::AsNative) };
        let mut at = Caller { pc: sample.frames[first].pc, sp: sample.frames[first].sp, fp: sample.frames[first].fp };
        for depth in 0..MOST_FRAMES {
            let is_running = first + depth == 0 && !sample.registers.is_empty();
            let caller = if at.pc == self.vm.entry {
                return Some(by_frame_pointer(sample, at).map_or(Ending::Cut(LOST.into()), Ending::Resume));
            } else if self.vm.interpreter.contains(&at.pc) {
                self.cross_interpreted(sample, memory, stack, at, is_running)?
            } else {
                self.cross_compiled(sample, memory, stack, at, is_running)?
            };
            match caller.filter(|caller| caller.sp > at.sp || is_running) {
                Some(caller) if self.vm.has_code(caller.pc) => at = caller,
                _ => break,
            }
        }
        Some(Ending::Cut(LOST.into()))
    }
}

impl HotSpot {
    /// The outer `None` is a race, and the inner one a caller that was not found.
    fn cross_interpreted(
        &mut self,
        sample: &Sample,
        memory: &Memory,
        stack: &mut Stack,
        at: Caller,
        is_running: bool,
    ) -> Option<Option<Caller>> {
        let slot = |below: u64| sample.word(at.fp.wrapping_sub(below));
        let register = |number: usize| sample.registers.get(number).copied().filter(|_| is_running);
        let is_built = at.fp >= at.sp.saturating_add(BYTECODE + 8);
        if is_running && !is_built && at.fp >= at.sp {
            let sp = slot(CALLERS_SP).or(register(R13));
            return Some(by_frame_pointer(sample, at).zip(sp).map(|(caller, sp)| Caller { sp, ..caller }));
        }
        // On its way in, it still has its caller's frame pointer, which means nothing if that is compiled.
        if is_running && slot(SP_DURING_CALL) != Some(0) {
            let is_compiled = |&pc: &u64| self.vm.has_code(pc) && !self.vm.interpreter.contains(&pc);
            let pc = [sample.word(at.sp), register(RAX)].into_iter().flatten().find(is_compiled);
            if let Some((pc, sp)) = pc.zip(register(R13).filter(|&sp| sample.word(sp).is_some())) {
                return Some(Some(Caller { pc, sp, ..at }));
            }
        }
        let Some(address) = slot(METHOD) else { return Some(None) };
        let method = self.methods.get(memory, address, || Method::read(memory, &self.vm, address))?;
        let bytecode = [register(R13), slot(BYTECODE)].into_iter().flatten().find(|it| method.bytecodes.contains(it));
        stack.add(&method.function, method.line_at(bytecode.map_or(0, |it| it - method.bytecodes.start) as u32));
        Some(by_frame_pointer(sample, at).zip(slot(CALLERS_SP)).map(|(caller, sp)| Caller { sp, ..caller }))
    }

    fn cross_compiled(
        &mut self,
        sample: &Sample,
        memory: &Memory,
        stack: &mut Stack,
        at: Caller,
        is_running: bool,
    ) -> Option<Option<Caller>> {
        let mut place = self.place(memory, at.pc, is_running)?;
        if let Shape::Deoptimized(offset) = place.shape {
            let Some(pc) = sample.word(at.sp.wrapping_add(offset)) else { return Some(None) };
            place = self.place(memory, pc, false)?;
        }
        place.frames.iter().for_each(|(function, line)| stack.add(function, *line));
        let sized = |bytes: u64, has_saved_pointer: bool| {
            let top = at.sp.checked_add(bytes)?;
            let fp = if has_saved_pointer { sample.word(top.checked_sub(8)?)? } else { at.fp };
            Some(Caller { pc: sample.word(top)?, sp: top + 8, fp })
        };
        Some(match place.shape {
            Shape::Sized { bytes, has_saved_pointer } => sized(bytes, has_saved_pointer),
            // One that has a frame keeps its pointer near the top of the stack.
            _ => {
                let is_code = |caller: &Caller| self.vm.has_code(caller.pc);
                let framed = by_frame_pointer(sample, at).filter(is_code);
                let frameless =
                    [sized(0, false), sized(8, true)].into_iter().flatten().find(is_code).filter(|_| is_running);
                if matches!(place.shape, Shape::Unsized { has_frame: true }) {
                    framed.or(frameless)
                } else {
                    frameless.or(framed)
                }
            }
        })
    }

    fn place(&mut self, memory: &Memory, pc: u64, is_running: bool) -> Option<Rc<Place>> {
        let learn = || Place::read(memory, &self.vm, &mut self.methods, pc, is_running);
        self.places.get(memory, pc << 1 | u64::from(is_running), learn)
    }
}

fn by_frame_pointer(sample: &Sample, at: Caller) -> Option<Caller> {
    Some(Caller { fp: sample.word(at.fp)?, pc: sample.word(at.fp + 8)?, sp: at.fp + 16 })
}

impl Vm {
    /// `None` until it has made its code cache, its stubs and its interpreter.
    fn read(tables: Tables, memory: &Memory, version: u64) -> Option<Self> {
        let get = |object, field| tables.get(memory, object, field).filter(|&value| value != 0);
        let (list, stubs) = (get(0, "CodeCache::_heaps")?, get(0, "AbstractInterpreter::_code")?);
        let heap = |index: u64| {
            let heap = memory.word(get(list, "GrowableArray<int>::_data")?, 8 * index)?;
            let [code, map] = ["CodeHeap::_memory", "CodeHeap::_segmap"].map(|it| heap.checked_add(tables.offset(it)?));
            Some(Heap {
                addresses: get(code?, "VirtualSpace::_low")?..get(code?, "VirtualSpace::_high_boundary")?,
                map: get(map?, "VirtualSpace::_low")?,
                segment_bits: get(heap, "CodeHeap::_log2_segment_size")?.min(16) as u32,
            })
        };
        let heaps = (0..get(list, "GrowableArrayBase::_len")?.min(MOST_HEAPS)).map(heap).collect::<Option<_>>()?;
        // The interpreter gives back what it has not used of its buffer, before the first thread runs.
        let start = get(stubs, "StubQueue::_stub_buffer")?;
        let limit = get(stubs, "StubQueue::_buffer_limit")
            .filter(|&limit| Some(limit) == get(stubs, "StubQueue::_queue_end"))?;
        let entry = get(0, "StubRoutines::_call_stub_return_address")?;
        Some(Self {
            heaps,
            interpreter: start..start.checked_add(limit)?,
            entry,
            excluded_bytes: (version >= 20).into(),
            tables,
        })
    }

    fn has_code(&self, pc: u64) -> bool {
        self.heaps.iter().any(|heap| heap.addresses.contains(&pc))
    }
}

hiprofiler_sdk::export_unwinder!(HotSpot);
