//! The hook's image, laid out as it will be in a target.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use hiprofiler_heap_hook::{ARM_IMAGE, IMAGES};
use object::{Object, ObjectSegment, ObjectSymbol};

use crate::abi::Abi;
use crate::target::Memory;

/// The largest page size, for which the image is linked.
pub const ALIGNMENT: u64 = 64 << 10;
/// How the names of every version's mappings begin.
pub const PREFIX: &str = "hiprofiler-heap-hook-";

pub struct Image {
    /// Everything that is not writable. The rest starts as zeros.
    pub code: Vec<u8>,
    pub size: u64,
    /// Of `struct state`, which is whole pages.
    pub state_size: u64,
    /// The name of its mapping, which differs between versions.
    pub name: String,
    symbols: BTreeMap<&'static str, u64>,
}

/// Why programs of this kind have no hook.
pub fn lack(abi: Abi) -> Option<&'static str> {
    match abi {
        _ if cfg!(target_arch = "arm") => {
            Some("the 32-bit daemon cannot record heaps: run the aarch64 one, under a 64-bit kernel")
        }
        Abi::X86 => Some("it is a 32-bit program for x86: build it for x86_64"),
        Abi::Arm if ARM_IMAGE.is_empty() => Some(
            "it is a 32-bit program, and this hiprofiler was built without their hook: \
             install gcc-arm-linux-gnueabihf and libc6-dev-armhf-cross, and build it again",
        ),
        _ => None,
    }
}

impl Memory {
    /// The hook for this program.
    pub fn image(&self) -> &'static Image {
        static ARM: LazyLock<Image> = LazyLock::new(|| lay_out(IMAGES[0]));
        static OWN: LazyLock<Image> = LazyLock::new(|| lay_out(IMAGES[1]));
        if self.abi == Abi::Arm && !ARM_IMAGE.is_empty() { &ARM } else { &OWN }
    }
}

fn lay_out((name, bytes): (&str, &'static [u8])) -> Image {
    let file = object::File::parse(bytes).expect("the build made an ELF file");
    let segments: Vec<_> = file.segments().collect();
    let (data, constant) = segments.split_last().expect("the image has code and data");
    let mut code = vec![0; (data.address() & !(ALIGNMENT - 1)) as usize];
    for segment in constant {
        let bytes = segment.data().expect("the segment is in the file");
        code[segment.address() as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    let mut hasher = DefaultHasher::new();
    code.hash(&mut hasher);
    Image {
        code,
        size: (data.address() + data.size()).next_multiple_of(ALIGNMENT),
        state_size: file.symbol_by_name("state").expect("the image keeps its symbols").size(),
        name: format!("{name}-{:08x}", hasher.finish() as u32),
        symbols: file.symbols().filter_map(|symbol| Some((symbol.name().ok()?, symbol.address()))).collect(),
    }
}

/// A function of the target that the hook calls.
pub struct Import {
    pub name: &'static str,
    /// Where the hook keeps its address.
    pub slot: u64,
    /// What stands in for it, if anything does.
    pub hook: Option<u64>,
}

impl Image {
    pub fn offset(&self, symbol: &str) -> u64 {
        self.symbols[symbol]
    }

    pub fn imports(&self) -> impl Iterator<Item = Import> {
        self.imports_of("")
    }

    /// Those of the set of hooks whose names begin so.
    pub fn imports_of(&self, set: &str) -> impl Iterator<Item = Import> {
        let prefix = format!("{set}real_");
        self.symbols.iter().filter_map(move |(symbol, &slot)| {
            let name = symbol.strip_prefix(&prefix)?;
            Some(Import { name, slot, hook: self.symbols.get(format!("{set}hook_{name}").as_str()).copied() })
        })
    }

    /// Where the hook at this offset keeps the address of what it stands in for.
    pub fn slot_of(&self, hook: u64) -> Option<u64> {
        let (name, _) = self.symbols.iter().find(|&(name, &offset)| offset == hook && name.contains("hook_"))?;
        self.symbols.get(name.replacen("hook_", "real_", 1).as_str()).copied()
    }
}

#[test]
fn the_image_needs_no_loader() {
    for &(name, bytes) in IMAGES.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let (file, image) = (object::File::parse(bytes).unwrap(), lay_out((name, bytes)));
        assert_eq!(file.dynamic_relocations().into_iter().flatten().count(), 0);
        assert!(file.section_by_name(".data").is_none_or(|data| object::ObjectSection::size(&data) == 0));
        let malloc = image.imports().find(|import| import.name == "malloc").unwrap();
        assert!(malloc.hook.unwrap() < image.code.len() as u64 && malloc.slot >= image.code.len() as u64);
    }
}
