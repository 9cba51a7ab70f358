//! What binaries add to a heap's frames: lines, inlined functions, and the names that a stripped program lacked.

use std::path::PathBuf;

use hiprofiler_columns::{Layout, NULL, TableWriter, Word, Writer};
use hiprofiler_stacks::{Binary, Detail, Name, find_binary};
use rustc_hash::FxHashMap;

struct File {
    binary: Option<Binary>,
    /// By address: what `describe` gives.
    places: FxHashMap<u64, (Word, Word)>,
}

pub struct Sources<'a> {
    writer: &'a Writer,
    symfs: &'a [PathBuf],
    /// By path, and then by build id.
    files: FxHashMap<Word, FxHashMap<Vec<u8>, File>>,
    lines: TableWriter,
}

impl<'a> Sources<'a> {
    pub fn new(writer: &'a Writer, symfs: &'a [PathBuf]) -> Self {
        let layout = Layout::new("native_hook_line").ints("place_id depth").texts("function file").ints("line");
        Self { writer, symfs, files: FxHashMap::default(), lines: writer.table(layout) }
    }

    /// The function at a return address of a file, which is `symbol` unless that is no real name, and its `place_id`.
    pub fn describe(&mut self, path: Word, build_id: &[u8], address: u64, symbol: Word) -> (Word, Word) {
        if build_id.is_empty() && self.symfs.is_empty() {
            return (symbol, NULL);
        }
        let (writer, lines) = (self.writer, &mut self.lines);
        let find = || find_binary(self.symfs, &writer.text_of(path), build_id, false);
        let file = self.files.entry(path).or_default().entry(build_id.to_vec());
        let File { binary, places } = file.or_insert_with(|| File { binary: find(), places: FxHashMap::default() });
        let Some(binary) = binary else { return (symbol, NULL) };
        *places.entry(address).or_insert_with(|| {
            let (found, recorded) = (name_at(binary, address.wrapping_sub(1)), writer.text_of(symbol));
            let is_unnamed = recorded.is_empty() || recorded.ends_with(&format!("+{address:#x}"));
            let symbol = match found.symbol {
                Some(found) if is_unnamed => writer.text(found.name),
                // With no build id, the name is all that shows that this is the right file.
                found if build_id.is_empty() && found.as_ref().is_none_or(|it| it.name != *recorded) => {
                    return (symbol, NULL);
                }
                _ => symbol,
            };
            let place = if found.lines.is_empty() { NULL } else { lines.rows() as Word };
            for (depth, line) in found.lines.iter().enumerate() {
                let [function, file] = [&line.function, &line.file].map(|text| writer.text(text));
                lines.push(&[place, depth as Word, function, file, line.line.into()]);
            }
            (symbol, place)
        })
    }
}

fn name_at(binary: &Binary, address: u64) -> Name {
    let segment = binary.segments().iter().find(|segment| address.wrapping_sub(segment.address) < segment.size);
    let offset = segment.map(|segment| segment.offset.wrapping_add(address - segment.address));
    offset.map(|offset| binary.name(offset, Detail::Lines)).unwrap_or_default()
}
