//! Gathers functions from symtab, dynsym, `.gnu_debugdata` and the PLT.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;

use bytes::Bytes;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolFlags, SymbolKind};

use super::{data, plt};
use crate::SymbolTable;

pub(crate) struct Function<'a> {
    pub address: u64,
    pub size: u64,
    /// How far it may reach if it has no size, as in assembly.
    limit: u64,
    pub name: Cow<'a, str>,
    is_thumb: bool,
    is_weak: bool,
    is_local: bool,
    /// It only chooses, once, the code that its callers get.
    pub is_resolver: bool,
}

/// Gives `take` the first file, and every function under each of its names.
pub(crate) fn with_all<'a, T>(
    files: impl Iterator<Item = (&'a Bytes, object::File<'a>)>,
    take: impl for<'b> FnOnce(Option<&object::File<'b>>, Vec<Function<'b>>) -> T,
) -> T {
    let bytes = Vec::from_iter(files.map(|(bytes, _)| bytes));
    let unpack = |bytes: &&Bytes| mini_debug_info(bytes, &object::File::parse(&bytes[..]).ok()?);
    let unpacked = bytes.first().and_then(unpack).unwrap_or_default();
    let all_bytes = bytes.iter().map(|bytes| &bytes[..]).chain([&*unpacked]);
    let (files, mut all) = (Vec::from_iter(all_bytes.filter_map(|bytes| object::File::parse(bytes).ok())), Vec::new());
    for file in &files {
        all.extend(file.symbols().filter_map(|symbol| function(file, &symbol)));
        // dynsym leaves most functions out, so the distance to its next entry says nothing of a size.
        all.extend(file.dynamic_symbols().filter_map(|symbol| function(file, &symbol)).filter(|f| f.size > 0));
    }
    take(files.first(), all)
}

pub(super) fn read<'a>(files: impl Iterator<Item = (&'a Bytes, object::File<'a>)>) -> SymbolTable {
    let files = Vec::from_iter(files);
    let texts = files.iter().map(|&(bytes, _)| bytes.clone()).collect();
    with_all(files.into_iter(), |file, all| table(file, all, texts))
}

fn table<'a>(file: Option<&object::File<'a>>, mut all: Vec<Function<'a>>, texts: Vec<Bytes>) -> SymbolTable {
    // Among aliases, perf's choice: sized, strong, global, with the fewest underscores, and then the longest.
    all.sort_by_key(|f| {
        let underscores = f.name.bytes().take_while(|&byte| byte == b'_').count();
        (f.address, f.size == 0, f.is_weak, f.is_local, underscores, Reverse(f.name.len()))
    });
    all.dedup_by_key(|function| function.address);
    let mut covered_to = 0;
    all.retain(|function| {
        let is_inner_label = function.size == 0 && function.address < covered_to;
        covered_to = covered_to.max(function.address.saturating_add(function.size));
        !is_inner_label
    });

    let name_at = |address| Some(&*all[all.binary_search_by_key(&address, |f| f.address).ok()?].name);
    let stubs = file.map(|file| plt::stubs(file, name_at)).unwrap_or_default();
    let sized = all.iter().enumerate().map(|(index, function)| {
        let end = all.get(index + 1).map_or(function.limit, |next| next.address.min(function.limit));
        let size = if function.size > 0 { function.size } else { end.saturating_sub(function.address) };
        (function.address, size, &*function.name)
    });
    SymbolTable::in_files(
        texts,
        sized.chain(stubs.iter().map(|(address, size, name)| (*address, *size, name.as_str()))),
    )
}

/// Those that have a size, in order, each with whether it is Thumb code.
pub(super) fn arm_functions<'a>(files: impl Iterator<Item = (&'a Bytes, object::File<'a>)>) -> Vec<(Range<u64>, bool)> {
    let extent = |it: &Function| (it.address..it.address.saturating_add(it.size), it.is_thumb);
    let mut all = with_all(files, |_, all| Vec::from_iter(all.iter().filter(|it| it.size > 0).map(extent)));
    all.sort_unstable_by_key(|(range, _)| (range.start, range.end));
    all.dedup();
    all
}

/// The code that has no caller, though it may have no unwind rules to say so.
pub(super) fn start_code(file: &object::File) -> Vec<Range<u64>> {
    /// A program's or a loader's first instructions fit in this, and so does the function of musl's that calls `main`,
    /// which has no name and lies just before the one that jumps to it.
    const BYTES: u64 = 128;
    let is_start = |it: &object::Symbol| it.is_definition() && it.name_bytes() == Ok(b"__libc_start_main");
    // Only a static program has a C library in it that dynsym leaves out.
    let unexported = file.section_by_name(".interp").is_none().then(|| file.symbols()).into_iter().flatten();
    let library = file.dynamic_symbols().chain(unexported).find(is_start);
    let library = library.map(|it| it.address().saturating_sub(BYTES)..it.address().saturating_add(it.size()));
    let entry = (file.entry() != 0).then(|| file.entry()..file.entry().saturating_add(BYTES));
    entry.into_iter().chain(library).collect()
}

fn mini_debug_info(bytes: &Bytes, file: &object::File) -> Option<Vec<u8>> {
    let (_, packed) = data::section(bytes, file, ".gnu_debugdata")?;
    let mut unpacked = Vec::new();
    lzma_rs::xz_decompress(&mut &packed[..], &mut unpacked).ok().map(|()| unpacked)
}

fn function<'a>(file: &object::File<'a>, symbol: &object::Symbol<'a, '_>) -> Option<Function<'a>> {
    let is_label = matches!(symbol.kind(), SymbolKind::Unknown | SymbolKind::Label);
    if symbol.kind() != SymbolKind::Text && !is_label {
        return None;
    }
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    // Without the version, as in `memcpy@@GLIBC_2.14`.
    let name = symbol.name_bytes().ok()?.split(|&byte| byte == b'@').next()?;
    let is_code = !is_label || section.kind() == SectionKind::Text || section.name() == Ok(".text");
    // Arm's `$x` and `$d` mark code and data, and the compilers' annotations start with a dot.
    if !is_code || matches!(name, [] | [b'$' | b'.', ..]) {
        return None;
    }
    let thumb_bit = u64::from(file.architecture() == Architecture::Arm);
    Some(Function {
        address: symbol.address() & !thumb_bit,
        size: symbol.size(),
        limit: section.address().saturating_add(section.size()),
        name: String::from_utf8_lossy(name),
        is_thumb: symbol.address() & thumb_bit != 0,
        is_weak: symbol.is_weak(),
        is_local: symbol.is_local(),
        is_resolver: matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == object::elf::STT_GNU_IFUNC),
    })
}
