//! Writes a file of tables: blocks and texts as they fill, then a catalog in JSON, its offset and a magic number.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::sink::Sink;
use crate::strings::Strings;
use crate::table_writer::{Output, TableWriter, WrittenTable};
use crate::word::{Type, Word};

pub(crate) const MAGIC: &[u8; 8] = b"HPCOLS01";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub tables: Vec<WrittenTable>,
    pub text_chunks: Vec<u64>,
}

/// A handle on the file that is being written. Clones share it.
#[derive(Debug, Clone)]
pub struct Writer {
    output: Rc<Output>,
    strings: Rc<RefCell<Strings>>,
}

impl Writer {
    /// Begins after what the file holds. The table `dictionary` will list each text as `data`, with its word as `id`.
    pub fn new(file: File, dictionary: &str) -> Self {
        let output = Rc::new(Output { sink: Sink::new(file), tables: RefCell::default() });
        let writer = Self { output, strings: Rc::default() };
        writer.strings.borrow_mut().dictionary =
            Some(writer.table(Layout::new(dictionary).ints("id").stored("data", Type::Text)));
        writer.text("");
        writer
    }

    /// Begins a table.
    pub fn table(&self, layout: Layout) -> TableWriter {
        TableWriter::new(self.output.clone(), layout)
    }

    /// The word of a text. Bytes that are not UTF-8 become U+FFFD.
    #[inline]
    pub fn text(&self, text: impl AsRef<[u8]>) -> Word {
        self.strings.borrow_mut().word_of(text.as_ref(), &self.output.sink)
    }

    /// The text of a word that [`Writer::text`] gave.
    pub fn text_of(&self, word: Word) -> Rc<str> {
        self.strings.borrow_mut().text_of(word, &self.output.sink)
    }

    /// Fails if any write has failed so far.
    pub fn check(&self) -> io::Result<()> {
        self.output.sink.check()
    }

    /// Completes the file with the tables whose writers have been dropped.
    pub fn finish(self) -> io::Result<()> {
        let sink = &self.output.sink;
        let text_chunks = self.strings.borrow_mut().finish(sink);
        let mut tables = self.output.tables.take();
        tables.sort_by(|a, b| a.layout.name.cmp(&b.layout.name));
        let offset = sink.append(&serde_json::to_vec(&Catalog { tables, text_chunks })?);
        sink.append(&offset.to_le_bytes());
        sink.append(MAGIC);
        sink.flush()
    }
}
