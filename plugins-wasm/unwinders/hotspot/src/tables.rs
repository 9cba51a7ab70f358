//! What HotSpot tells its serviceability agent of its own structures.

use std::collections::BTreeMap;

use hiprofiler_sdk::unwinder::{Memory, Process};

const MOST_ENTRIES: u64 = 4096;
const TYPES: &str = "CodeBlob nmethod CompiledMethod CodeCache CodeHeap VirtualSpace HeapBlock PcDesc Method ConstMethod \
                     ConstantPool Klass Symbol StubRoutines AbstractInterpreter StubQueue GrowableArrayBase \
                     GrowableArray<int> Abstract_VM_Version";

pub struct Tables {
    /// By `Type::_field`: its offset or, if it is static, its address, and its size.
    fields: BTreeMap<String, (u64, usize)>,
    sizes: BTreeMap<String, u64>,
}

impl Tables {
    pub fn read(process: &Process, memory: &Memory) -> Option<Self> {
        let exported = |name: &str| memory.word(process.symbol(&format!("gHotSpotVM{name}"))?.address, 0);
        let entries = |kind: &str| {
            let (first, stride) = (exported(&format!("{kind}s"))?, exported(&format!("{kind}EntryArrayStride"))?);
            let name_at = exported(&format!("{kind}EntryTypeNameOffset"))?;
            let named = move |entry: u64| Some((memory.text(memory.word(entry, name_at)?)?, entry));
            let all =
                (0..MOST_ENTRIES).map(move |index| first.wrapping_add(index.wrapping_mul(stride))).map_while(named);
            Some(all.filter(|(name, _)| TYPES.split(' ').any(|wanted| wanted == name)))
        };
        let parts = ["FieldName", "TypeString", "IsStatic", "Offset", "Address"];
        let [name, kind, is_static, offset, address] = parts.map(|part| exported(&format!("StructEntry{part}Offset")));
        let field = |(owner, entry): (String, u64)| {
            let size = match &*memory.text(memory.word(entry, kind?)?).unwrap_or_default() {
                "u2" | "int16_t" | "uint16_t" => 2,
                "int" | "u4" | "uint32_t" => 4,
                _ => 8,
            };
            let place =
                memory.word(entry, if memory.number(entry, is_static?, 4)? == 0 { offset? } else { address? })?;
            Some((format!("{owner}::{}", memory.text(memory.word(entry, name?)?)?), (place, size)))
        };
        let size = |(name, entry)| Some((name, memory.word(entry, exported("TypeEntrySizeOffset")?)?));
        Some(Self {
            fields: entries("Struct")?.filter_map(field).collect(),
            sizes: entries("Type")?.filter_map(size).collect(),
        })
    }

    pub fn offset(&self, field: &str) -> Option<u64> {
        self.fields.get(field).map(|&(offset, _)| offset)
    }

    pub fn size(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied()
    }

    /// A field's value. For one that is static, `object` is zero.
    pub fn get(&self, memory: &Memory, object: u64, field: &str) -> Option<u64> {
        let &(offset, size) = self.fields.get(field)?;
        memory.number(object, offset, size)
    }
}
