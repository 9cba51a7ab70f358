//! The loaded files of a target, read from its memory. Every count is capped, and every address may be wrong.

use std::ops::Range;

use crate::target::{Area, Memory, Target};

const MAX_MODULES: usize = 8192;
const MAX_CHAIN: u64 = 4096;
const MAX_RELOCATIONS: u64 = 4 << 20;
const HIDDEN_VERSION: u16 = 0x8000;

/// The tags of a dynamic section.
mod tag {
    pub const PLT_RELOCATIONS_SIZE: u64 = 2;
    pub const HASH: u64 = 4;
    pub const STRINGS: u64 = 5;
    pub const SYMBOLS: u64 = 6;
    pub const RELOCATIONS: u64 = 7;
    pub const RELOCATIONS_SIZE: u64 = 8;
    pub const SHORT_RELOCATIONS: u64 = 17;
    pub const SHORT_RELOCATIONS_SIZE: u64 = 18;
    pub const DEBUG: u64 = 21;
    pub const PLT_RELOCATIONS: u64 = 23;
    pub const GNU_HASH: u64 = 0x6fff_fef5;
    pub const VERSIONS: u64 = 0x6fff_fff0;
    pub const RELATIVE_COUNT: u64 = 0x6fff_fff9;
    pub const SHORT_RELATIVE_COUNT: u64 = 0x6fff_fffa;
}

pub struct Module {
    /// What is added to the file's addresses.
    pub bias: u64,
    pub span: Range<u64>,
    pub eh_frame_header: u64,
    /// Where each segment of code ends. The rest of that page is unused.
    pub code_ends: Vec<u64>,
    pub read_only_after_relocation: Range<u64>,
    dynamic_address: u64,
    dynamic: Vec<u64>,
}

/// An entry of a dynamic symbol table.
#[derive(Clone, Copy)]
pub struct Definition {
    pub address: u64,
    /// Where the entry has its value.
    pub value_place: u64,
}

impl Module {
    /// Those of the files that have code mapped.
    pub fn all(memory: &Memory, areas: &[Area]) -> Vec<Self> {
        let has_code = |at: usize| areas[at..].iter().take(8).any(|area| area.is_code && area.inode == areas[at].inode);
        let is_file = |area: &Area| area.path.starts_with('/') || area.path == "[vdso]";
        let starts = (0..areas.len()).filter(|&at| areas[at].offset == 0 && is_file(&areas[at]) && has_code(at));
        starts.take(MAX_MODULES).filter_map(|at| Self::read(memory, areas[at].start)).collect()
    }

    fn read(memory: &Memory, start: u64) -> Option<Self> {
        let (header, size): ([u8; 64], _) = (memory.value(start).ok()?, memory.abi.word_bytes());
        if !header.starts_with(&[0x7f, b'E', b'L', b'F', size as u8 / 4]) {
            return None;
        }
        // Where the table is, and how many entries of how many words it has.
        let words = memory.abi.words(&header);
        let (table, count, length) = if size == 8 { (words[4], header[56], 7) } else { (words[7], header[44], 8) };
        let entries = memory.words(start.checked_add(table)?, length * usize::from(count)).ok()?;
        // Each as its type and flags, offset, address and size in memory.
        let entries = entries
            .chunks_exact(length)
            .map(|entry| [if size == 8 { entry[0] } else { entry[0] | entry[6] << 32 }, entry[1], entry[2], entry[5]]);
        let of_type = |wanted: u32| entries.clone().filter(move |entry| entry[0] as u32 == wanted);
        let first = of_type(libc::PT_LOAD).next()?;
        let bias = start.wrapping_sub(first[2].wrapping_sub(first[1]));
        let range =
            |[.., address, size]: [u64; 4]| bias.wrapping_add(address)..bias.wrapping_add(address).wrapping_add(size);
        let range_of = |wanted| of_type(wanted).next().map_or(0..0, range);
        let dynamic = range_of(libc::PT_DYNAMIC);
        let is_code = |entry: &[u64; 4]| (entry[0] >> 32) as u32 & libc::PF_X != 0;
        Some(Self {
            bias,
            span: start..range(of_type(libc::PT_LOAD).next_back()?).end,
            eh_frame_header: range_of(libc::PT_GNU_EH_FRAME).start,
            code_ends: of_type(libc::PT_LOAD).filter(is_code).map(|entry| range(entry).end).collect(),
            read_only_after_relocation: range_of(libc::PT_GNU_RELRO),
            dynamic_address: dynamic.start,
            dynamic: memory
                .words(dynamic.start, (dynamic.end.saturating_sub(dynamic.start) / size).min(2048) as usize)
                .unwrap_or_default(),
        })
    }

    /// Those that the loader has loaded, in the order in which it looks for symbols. The program is the first.
    pub fn in_lookup_order(mut modules: Vec<Self>, target: &Target, memory: &Memory) -> Vec<Self> {
        let (headers, loader) = (target.auxiliary(libc::AT_PHDR), target.auxiliary(libc::AT_BASE));
        // musl makes its list known only when it has finished, and it is its own libc, which comes last.
        modules.sort_by_key(|module| (!module.span.contains(&headers), module.span.contains(&loader)));
        let debug = modules.first().and_then(|program| program.value(tag::DEBUG)).filter(|&debug| debug != 0);
        let mut link =
            debug.and_then(|debug| memory.word(debug.wrapping_add(memory.abi.word_bytes())).ok()).unwrap_or(0);
        let mut listed = Vec::new();
        while let Some(&[_, _, dynamic, next]) =
            memory.words(link, 4).ok().filter(|_| listed.len() < MAX_MODULES).as_deref()
        {
            listed.push(dynamic);
            link = next;
        }
        if !listed.is_empty() {
            let place = |module: &Self| listed.iter().position(|&dynamic| dynamic == module.dynamic_address);
            modules.retain(|module| place(module).is_some());
            modules.sort_by_cached_key(place);
        }
        modules
    }

    fn value(&self, tag: u64) -> Option<u64> {
        let mut entries = self.dynamic.chunks_exact(2).take_while(|entry| entry[0] != 0);
        entries.find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// glibc adds the bias to these in place, and musl does not. The mask keeps later sums from overflowing.
    fn pointer(&self, tag: u64) -> Option<u64> {
        let value = self.value(tag)?;
        Some(if self.span.contains(&value) { value } else { value.wrapping_add(self.bias) } & (u64::MAX >> 4))
    }

    /// One for each version of the function that this module defines, the default first.
    pub fn definitions(&self, memory: &Memory, name: &str) -> Vec<Definition> {
        let check = |index: u32| {
            // The sizes of an entry and of what comes before its value, and where its type and section are.
            let (size, before, kind) = if memory.abi.word_bytes() == 8 { (24, 8, 4) } else { (16, 4, 12) };
            let place = self.pointer(tag::SYMBOLS)? + u64::from(index) * size;
            let entry: [u8; 16] = memory.value(place).ok()?;
            let is_defined_function = entry[kind] & 15 == 2 && entry[kind + 2..kind + 4] != [0; 2];
            let (name_offset, value) = (memory.abi.words(&entry)[0] & 0xffff_ffff, memory.abi.words(&entry)[1]);
            let found = memory.bytes(self.pointer(tag::STRINGS)? + name_offset, name.len() + 1).ok()?;
            (is_defined_function && found.strip_suffix(b"\0") == Some(name.as_bytes())).then_some(Definition {
                address: memory.abi.word(value.wrapping_add(self.bias)),
                value_place: place + before,
            })
        };
        let candidates = self.gnu_chain(memory, name).or_else(|| self.classic_chain(memory, name));
        let mut candidates = candidates.unwrap_or_default();
        let version = |index: u32| memory.value::<u16>(self.pointer(tag::VERSIONS)? + 2 * u64::from(index)).ok();
        candidates.sort_by_cached_key(|&index| version(index).is_some_and(|version| version & HIDDEN_VERSION != 0));
        candidates.into_iter().filter_map(check).collect()
    }

    fn gnu_chain(&self, memory: &Memory, name: &str) -> Option<Vec<u32>> {
        let table = self.pointer(tag::GNU_HASH)?;
        let [bucket_count, first_symbol, bloom_words, _]: [u32; 4] = memory.value(table).ok()?;
        let hash = name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let buckets = table + 16 + memory.abi.word_bytes() * u64::from(bloom_words);
        let first: u32 = memory.value(buckets + 4 * u64::from(hash.checked_rem(bucket_count)?)).ok()?;
        let mut found = Vec::new();
        for index in (first..u32::MAX).take(if first < first_symbol.max(1) { 0 } else { MAX_CHAIN as usize }) {
            let link: u32 =
                memory.value(buckets + 4 * (u64::from(bucket_count) + u64::from(index - first_symbol))).ok()?;
            found.extend((link | 1 == hash | 1).then_some(index));
            if link & 1 == 1 {
                break;
            }
        }
        Some(found)
    }

    fn classic_chain(&self, memory: &Memory, name: &str) -> Option<Vec<u32>> {
        let table = self.pointer(tag::HASH)?;
        let entry = |index: u64| memory.value::<u32>(table + 4 * index).ok().filter(|&entry| entry != 0);
        let bucket_count = u64::from(entry(0)?);
        let first = entry(2 + u64::from(object::elf::hash(name.as_bytes())) % bucket_count);
        let chain = std::iter::successors(first, |&index| entry(2 + bucket_count + u64::from(index)));
        Some(chain.take(MAX_CHAIN as usize).collect())
    }

    /// The words that the loader fills with the address of a symbol, in order.
    pub fn references(&self, memory: &Memory) -> Vec<u64> {
        let word = memory.abi.word_bytes();
        // 32-bit Arm's entries have no addend. Each layout also has how many bits come before the symbol's number.
        let (first, length, type_bits) = match word {
            8 => ([tag::RELOCATIONS, tag::RELOCATIONS_SIZE, tag::RELATIVE_COUNT], 3, 32),
            _ => ([tag::SHORT_RELOCATIONS, tag::SHORT_RELOCATIONS_SIZE, tag::SHORT_RELATIVE_COUNT], 2, 8),
        };
        let relative = self.value(first[2]).unwrap_or(0).min(1 << 32);
        let tables = [(first[0], first[1], relative), (tag::PLT_RELOCATIONS, tag::PLT_RELOCATIONS_SIZE, 0)];
        let mut places = Vec::new();
        for (table, size, skipped) in tables {
            let (Some(table), Some(size)) = (self.pointer(table), self.value(size)) else { continue };
            let count = (size / word / length).saturating_sub(skipped).min(MAX_RELOCATIONS);
            let entries = memory.words(table + word * length * skipped, (length * count) as usize).unwrap_or_default();
            let with_symbol = entries.chunks_exact(length as usize).filter(|entry| entry[1] >> type_bits != 0);
            places.extend(with_symbol.map(|entry| entry[0].wrapping_add(self.bias)));
        }
        places.retain(|place| place % word == 0 && self.span.contains(place));
        places.sort_unstable();
        places
    }
}
