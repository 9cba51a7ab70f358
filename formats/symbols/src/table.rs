//! Finds the function at an address.

use bytes::Bytes;

use crate::{Symbol, demangle};

/// Longer than any name that a person would read, and short enough to bound a reply.
pub(crate) const MAX_NAME_BYTES: usize = 4096;
/// How many symbols may lie inside another before the outer one is missed.
const MAX_NESTED: usize = 8;

/// Functions by address.
#[derive(Debug, Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
    /// The files that hold names, and last a copy of the other names.
    texts: Vec<Bytes>,
}

#[derive(Debug)]
struct Entry {
    address: u64,
    size: u64,
    text: u32,
    name_start: usize,
    name_bytes: u32,
}

impl SymbolTable {
    /// From each function's address, size and name, mangled or not. Of several at one address, the first is kept.
    pub fn new(symbols: impl IntoIterator<Item = (u64, u64, impl AsRef<str>)>) -> Self {
        Self::in_files(Vec::new(), symbols)
    }

    /// The same, but a name that lies in one of `files` stays there. A large program's names take tens of megabytes.
    pub(crate) fn in_files(
        mut files: Vec<Bytes>,
        symbols: impl IntoIterator<Item = (u64, u64, impl AsRef<str>)>,
    ) -> Self {
        let mut copied = Vec::new();
        let mut entries = Vec::from_iter(symbols.into_iter().map(|(address, size, name)| {
            let name = name.as_ref().as_bytes();
            let place =
                files.iter().enumerate().find_map(|(text, file)| Some((text, file.element_offset(name.first()?)?)));
            let (text, name_start) = place.unwrap_or_else(|| {
                copied.extend_from_slice(name);
                (files.len(), copied.len() - name.len())
            });
            Entry { address, size, text: text as u32, name_start, name_bytes: name.len() as u32 }
        }));
        entries.sort_by_key(|entry| entry.address);
        entries.dedup_by_key(|entry| entry.address);
        files.push(copied.into());
        Self { entries, texts: files }
    }

    /// From the text of /proc/kallsyms. It is empty if the kernel hid the addresses.
    pub fn from_kallsyms(text: &str) -> Self {
        /// Modules and BPF programs lie far apart, and the last function of one must not claim the gap.
        const MAX_FUNCTION_BYTES: u64 = 256 << 10;
        let mut all: Vec<(u64, &str, &str)> = (text.lines())
            .filter_map(|line| {
                // A kernel has over 100,000 lines, and looking at each byte of their names would take most of the time.
                let (address, rest) = line.split_once(' ')?;
                let (kind, name) = (rest.get(..1)?, rest.get(2..)?);
                let name = if name.ends_with(']') { name.split_once('\t').map_or(name, |parts| parts.0) } else { name };
                Some((u64::from_str_radix(address, 16).ok()?, kind, name))
            })
            .filter(|&(address, _, name)| address != 0 && !name.starts_with('$'))
            .collect();
        all.sort_by_key(|&(address, ..)| address);
        let mut aliases = all.chunk_by(|a, b| a.0 == b.0).peekable();
        let mut functions = Vec::new();
        while let Some(names) = aliases.next() {
            // The last alias, as perf takes: the first is often a section's marker.
            if let Some(&(address, _, name)) = names.iter().rfind(|(_, kind, _)| matches!(*kind, "t" | "T" | "w" | "W"))
            {
                let size = aliases.peek().map_or(u64::MAX, |next| next[0].0 - address);
                functions.push((address, size.min(MAX_FUNCTION_BYTES), name));
            }
        }
        Self::new(functions)
    }

    /// From the text of a JIT's `perf-PID.map`. Later code replaces earlier code that it overlaps.
    pub fn from_perf_map(text: &str) -> Self {
        let mut live = std::collections::BTreeMap::<u64, (u64, &str)>::new();
        // A line with no end is still being written.
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let mut fields = line.trim().splitn(3, ' ');
            let mut hex = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
            let (Some(start), Some(size @ 1..), Some(name)) = (hex(), hex(), fields.next()) else { continue };
            while let Some((&old, &(old_size, _))) = live.range(..start.saturating_add(size)).next_back()
                && old.saturating_add(old_size) > start
            {
                live.remove(&old);
            }
            live.insert(start, (size, name));
        }
        Self::new(live.into_iter().map(|(start, (size, name))| (start, size, name)))
    }

    /// The function that holds an address. An address between two functions has none.
    pub fn find(&self, address: u64) -> Option<Symbol> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.address <= address)];
        let entry = before.iter().rev().take(MAX_NESTED).find(|entry| address - entry.address < entry.size)?;
        let name = &self.texts[entry.text as usize][entry.name_start..][..entry.name_bytes as usize];
        Some(Symbol { name: readable(&String::from_utf8_lossy(name)), address: entry.address, size: entry.size })
    }

    /// Whether it has no function.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

pub(crate) fn readable(name: &str) -> String {
    hiprofiler_text::truncated(&demangle(name), MAX_NAME_BYTES).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names<const N: usize>(table: &SymbolTable, addresses: [u64; N]) -> [String; N] {
        addresses.map(|address| table.find(address).unwrap_or_default().name)
    }

    #[test]
    fn only_a_name_that_is_in_no_file_is_copied() {
        let files = [Bytes::from("..one".to_owned()), Bytes::from("two..".to_owned())];
        let [one, two] = [&files[0][2..], &files[1][..3]].map(|name| str::from_utf8(name).unwrap());
        let table = SymbolTable::in_files(files.to_vec(), [(3, 1, "three"), (2, 1, two), (1, 1, one), (4, 1, "")]);
        assert_eq!(names(&table, [1, 2, 3, 4]), ["one", "two", "three", ""]);
        assert_eq!(table.texts[2], "three");
    }

    #[test]
    fn a_kernel_function_ends_at_the_next_symbol_of_any_kind() {
        let table = SymbolTable::from_kallsyms("10 T _stext\n10 T start\n20 t poll\t[nic]\n30 D data\n");
        assert_eq!(names(&table, [0xf, 0x1f, 0x2f, 0x30]), ["", "start", "poll", ""]);
        assert!(SymbolTable::from_kallsyms("0000 T hidden\n").is_empty());
    }

    #[test]
    fn recompiled_code_replaces_what_it_overlaps_and_half_a_line_is_left() {
        let table = SymbolTable::from_perf_map("100 40 old\r\n0x120 0x40 new fn (a.js)\nnonsense\n200 10 hal");
        assert_eq!(names(&table, [0x100, 0x120, 0x160, 0x200]), ["", "new fn (a.js)", "", ""]);
    }
}
