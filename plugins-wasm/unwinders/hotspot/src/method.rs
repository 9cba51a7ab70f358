//! A Java method: its names, and the line of each bytecode.

use std::ops::Range;
use std::rc::Rc;

use hiprofiler_sdk::unwinder::{Function, Memory};

use crate::Vm;

pub struct Method {
    pub function: Rc<Function>,
    pub bytecodes: Range<u64>,
    /// The index of the bytecode at which each begins, in order.
    lines: Vec<(u32, u32)>,
}

impl Method {
    /// With the bytes that tell it from any that takes its place.
    pub fn read(memory: &Memory, vm: &Vm, address: u64) -> Option<(Self, [(u64, u64); 1])> {
        const HAS_LINES: u64 = 1;
        let (tables, get) = (&vm.tables, |object, field| vm.tables.get(memory, object, field));
        let constant = get(address, "Method::_constMethod")?;
        let pool = get(constant, "ConstMethod::_constants")?;
        let text = |symbol: u64| {
            let bytes =
                memory.bytes(symbol.wrapping_add(tables.offset("Symbol::_body")?), get(symbol, "Symbol::_length")?)?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let in_pool = |index: u64| text(memory.word(pool, tables.size("ConstantPool")?.wrapping_add(8 * index))? & !1);
        let class = text(get(get(pool, "ConstantPool::_pool_holder")?, "Klass::_name")?)?;
        // A lambda's class has its address in its name, which would differ from run to run.
        let (class, name) = (class.split("+0x").next()?, in_pool(get(constant, "ConstMethod::_name_index")?)?);
        let package = &class[..class.rfind('/').map_or(0, |slash| slash + 1)];
        let file = get(pool, "ConstantPool::_source_file_name_index").filter(|&index| index != 0).and_then(in_pool);
        let function = Function {
            name: format!("{}.{name}", class.replace('/', ".")),
            file: file.map_or(String::new(), |file| format!("{package}{file}")),
        };

        let start = constant.wrapping_add(tables.size("ConstMethod")?);
        let bytecodes = start..start.saturating_add(get(constant, "ConstMethod::_code_size")?);
        let flags = get(constant, "ConstMethod::_flags").or_else(|| get(constant, "ConstMethod::_flags._flags"))?;
        let size =
            constant.wrapping_add(8 * get(constant, "ConstMethod::_constMethod_size")?).wrapping_sub(bytecodes.end);
        let table = memory.bytes(bytecodes.end, size).filter(|_| flags & HAS_LINES != 0).unwrap_or_default();
        let method = Self { function: function.into(), bytecodes, lines: lines(Stream(&table, vm.excluded_bytes)) };
        Some((method, [(address.wrapping_add(tables.offset("Method::_constMethod")?), 8)]))
    }

    pub fn line_at(&self, bytecode: u32) -> u32 {
        let before = self.lines.partition_point(|&(start, _)| start <= bytecode);
        self.lines.get(before.saturating_sub(1)).map_or(0, |&(_, line)| line)
    }
}

/// A byte has both steps, unless it says that two numbers follow.
fn lines(mut stream: Stream) -> Vec<(u32, u32)> {
    let (mut bytecode, mut line) = (0_u32, 0_u32);
    let next = || {
        let [bytecodes, lines] = match *stream.0.split_off_first()? {
            0 => return None,
            0xff => [stream.number()?, stream.number()?].map(|it| (it >> 1) ^ (it & 1).wrapping_neg()),
            both => [both >> 3, both & 7].map(u32::from),
        };
        (bytecode, line) = (bytecode.wrapping_add(bytecodes), line.wrapping_add(lines));
        Some((bytecode, line))
    };
    let mut lines = Vec::from_iter(std::iter::from_fn(next));
    lines.sort_by_key(|&(bytecode, _)| bytecode);
    lines
}

/// Numbers as Pack200 writes them, with how many of the lowest byte values are never used.
pub struct Stream<'a>(pub &'a [u8], pub u8);

impl Stream<'_> {
    pub fn number(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for place in 0..5 {
            let byte = *self.0.split_off_first()?;
            sum = sum.wrapping_add(u32::from(byte.wrapping_sub(self.1)) << (6 * place));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }
}
