//! V8's objects. The `v8dbg_` symbols give their types and most of their fields.

use std::collections::BTreeMap;

use hiprofiler_sdk::unwinder::{Memory, Process};

/// In an array or a string.
const DATA: u64 = 16;
const MOST_STRING_PARTS: usize = 256;
const CHUNK_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    String(u64),
    Function,
    Shared,
    /// Has the function's shared part in its first field.
    SharedWrapper,
    Scope,
    Script,
    Bytecode,
    Code,
    Instructions,
    Array,
    Bytes,
    Other,
}

/// The offsets of fields, and the indexes in a `DeoptimizationData`.
pub struct Layout {
    /// The major version, times 100, and the minor.
    pub version: u64,
    types: BTreeMap<u64, Type>,
    pub function_shared: u64,
    pub shared_name: u64,
    pub shared_script: u64,
    pub script_name: u64,
    pub script_source: u64,
    pub scope_variables: u64,
    pub bytecode_data: u64,
    pub bytecode_positions: u64,
    /// Its table of positions follows.
    pub code_data: u64,
    pub data_shared: u64,
    pub data_literals: u64,
    pub data_inlinings: u64,
}

impl Layout {
    pub fn read(process: &Process, memory: &Memory) -> Result<Option<Self>, String> {
        // Some names end in the field's type, which changes.
        let told = |name: &str| {
            let is_it = |rest: &str| rest.is_empty() || rest.starts_with("__");
            let symbol = process
                .symbols
                .iter()
                .find(|it| it.name.strip_prefix("v8dbg_").and_then(|it| it.strip_prefix(name)).is_some_and(is_it));
            memory.number(symbol?.address, 0, 4)
        };
        let [major, minor] = ["major", "minor"]
            .map(|part| memory.number(process.symbol(&format!("_ZN2v88internal7Version6{part}_E"))?.address, 0, 4));
        let Some((major, minor @ 0..100)) = major.zip(minor).filter(|_| told("TaggedSize").is_some_and(|it| it != 0))
        else {
            return Ok(None);
        };
        let version = 100 * major + minor;
        let read = || {
            let kinds = [
                ("SharedFunctionInfo", Type::Shared),
                ("SharedFunctionInfoWrapper", Type::SharedWrapper),
                ("ScopeInfo", Type::Scope),
                ("Script", Type::Script),
                ("BytecodeArray", Type::Bytecode),
                ("Code", Type::Code),
                ("InstructionStream", Type::Instructions),
                ("FixedArray", Type::Array),
                ("ProtectedFixedArray", Type::Array),
                ("TrustedFixedArray", Type::Array),
                ("ByteArray", Type::Bytes),
                ("TrustedByteArray", Type::Bytes),
            ];
            let mut types = BTreeMap::from_iter(
                kinds.into_iter().filter_map(|(name, kind)| Some((told(&format!("type_{name}"))?, kind))),
            );
            // Those of constructors follow.
            let function = told("type_JSFunction")?;
            types.extend((function..=function + 16).map(|number| (number, Type::Function)));
            let index = |name: &str| told(&format!("DeoptimizationData{name}Index"));
            let old_data = told("class_Code__deoptimization_data");
            Some(Self {
                version,
                types,
                function_shared: told("class_JSFunction__shared")?,
                shared_name: told("class_SharedFunctionInfo__name_or_scope_info")?,
                shared_script: told("class_SharedFunctionInfo__script")
                    .or_else(|| told("class_SharedFunctionInfo__script_or_debug_info"))?,
                script_name: told("class_Script__name")?,
                script_source: told("class_Script__source")?,
                scope_variables: told("scopeinfo_idx_first_vars")?,
                bytecode_data: told("class_BytecodeArray__data")?,
                bytecode_positions: if told("class_BytecodeArray__wrapper").is_some() { 24 } else { 32 },
                code_data: old_data.unwrap_or(8),
                data_shared: index("SharedFunctionInfo").or_else(|| index("WrappedSharedFunctionInfo"))?,
                data_literals: index("LiteralArray")?,
                data_inlinings: index("InliningPositions")?,
            })
        };
        let layout = read().filter(|_| (1103..1500).contains(&version) && told("TaggedSize") == Some(8));
        layout
            .map(Some)
            .ok_or(format!("it has V8 {major}.{minor}, and the unwinder knows 11.3 to 14 with no pointer compression"))
    }
}

/// Takes and gives pointers with their tags.
#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub memory: &'a Memory,
    pub layout: &'a Layout,
}

/// The value of a small integer.
pub fn small(word: u64) -> Option<u64> {
    (word as u32 == 0).then_some(word >> 32)
}

impl Heap<'_> {
    /// A weak pointer is made strong.
    pub fn field(self, object: u64, offset: u64) -> Option<u64> {
        let word = self.memory.word(object.checked_sub(1).filter(|it| it % 8 == 0)?, offset)?;
        Some(if word & 1 == 1 { word & !2 } else { word })
    }

    pub fn type_of(self, object: u64) -> Option<Type> {
        self.type_by_map(self.field(object, 0)?)
    }

    pub fn type_by_map(self, map: u64) -> Option<Type> {
        const FIRST_OTHER: u64 = 128;
        // The map of a map is its own map, or a sibling of that.
        let meta = self.field(map, 0)?;
        let [number, of_meta, of_its_meta] =
            [map, meta, self.field(meta, 0)?].map(|map| Some(self.field(map, 8)? >> 32 & 0xffff));
        let (number, known) = (number.filter(|_| of_meta == of_its_meta)?, self.layout.types.get(&number?));
        Some(if number < FIRST_OTHER { Type::String(number) } else { known.copied().unwrap_or(Type::Other) })
    }

    pub fn of_type(self, object: u64, wanted: Type) -> Option<u64> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    pub fn element(self, array: u64, index: u64) -> Option<u64> {
        (index < self.length(array)?).then(|| self.field(array, DATA + 8 * index))?
    }

    pub fn bytes(self, array: u64) -> Option<Vec<u8>> {
        self.byte_addresses(array).and_then(|it| self.memory.bytes(it.start, it.end - it.start))
    }

    pub fn byte_addresses(self, array: u64) -> Option<std::ops::Range<u64>> {
        let start = self.of_type(array, Type::Bytes)? - 1 + DATA;
        Some(start..start.checked_add(self.length(array)?)?)
    }

    /// A small integer, or in later versions a plain one.
    fn length(self, array: u64) -> Option<u64> {
        let word = self.memory.word(array.checked_sub(1)?, 8)?;
        Some(small(word).unwrap_or(word & 0xffff_ffff))
    }

    /// The shared part of the function in a frame, which the collector may have moved since.
    pub fn shared_of(self, function: u64) -> Option<u64> {
        let moved = self.field(function, 0).filter(|map| map & 1 == 0).map_or(function, |address| address + 1);
        self.of_type(self.field(self.of_type(moved, Type::Function)?, self.layout.function_shared)?, Type::Shared)
    }

    /// Baseline code takes its bytecode's place in the shared part, and points to it.
    pub fn bytecode_of(self, shared: u64) -> Option<u64> {
        let compiled = self.field(self.of_type(shared, Type::Shared)?, 8)?;
        self.of_type(compiled, Type::Bytecode)
            .or_else(|| self.of_type(self.field(compiled, self.layout.code_data)?, Type::Bytecode))
    }

    /// Up to `most` UTF-16 units of a string.
    pub fn units(self, string: u64, most: u64) -> Option<Vec<u16>> {
        let (mut units, mut parts) = (Vec::new(), vec![(string, 0, most)]);
        for _ in 0..MOST_STRING_PARTS {
            let Some((part, skipped, wanted)) = parts.pop() else { break };
            let Type::String(kind) = self.type_of(part)? else { return None };
            let count =
                (self.memory.number(part - 1, 12, 4)?.checked_sub(skipped)?).min(wanted).min(most - units.len() as u64);
            let start = match kind & 7 {
                0 => part - 1 + DATA,
                2 if kind & 16 == 0 => self.memory.word(part - 1, DATA + 8)?,
                form => {
                    let [first, second] = [DATA, DATA + 8].map(|offset| self.field(part, offset));
                    match form {
                        1 => parts.extend([(second?, 0, most), (first?, 0, most)]),
                        3 => parts.push((first?, small(second?)?, count)),
                        5 => parts.push((first?, skipped, count)),
                        _ => return None,
                    }
                    continue;
                }
            };
            let width = if kind & 8 == 0 { 2 } else { 1 };
            for from in (0..count * width).step_by(CHUNK_BYTES as usize) {
                let bytes = self
                    .memory
                    .bytes(start.wrapping_add(skipped * width + from), (count * width - from).min(CHUNK_BYTES))?;
                units.extend(
                    bytes.chunks(width as usize).map(|unit| u16::from_le_bytes([unit[0], *unit.get(1).unwrap_or(&0)])),
                );
            }
        }
        Some(units)
    }

    pub fn text(self, string: u64) -> Option<String> {
        self.units(string, 1024).map(|units| String::from_utf16_lossy(&units))
    }
}
