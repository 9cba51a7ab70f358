//! The reader of a hook's ring, apart from the hook that feeds it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hiprofiler_stacks::{FileId, Location};

use crate::layout::{CELL_BYTES, CELLS, Field};
use crate::read::{Feed, Names, Reader};
use crate::ring::Ring;
use crate::target::Target;
use crate::{Batch, lock};

/// A ring that is read as this process's.
pub struct OwnRing {
    file: File,
    ring: Arc<Ring>,
    feed: Arc<Feed>,
    reader: Reader,
    names: Names,
}

impl OwnRing {
    /// Takes an empty memfd. `cells` is a power of two.
    pub fn new(file: File, cells: u64) -> io::Result<Self> {
        let ring = Arc::new(Ring::new(file.try_clone()?, cells * CELL_BYTES as u64)?);
        let target = Target::open(std::process::id()).map_err(io::Error::other)?;
        let feed = Arc::new(Feed::new(Arc::new(target), ring.clone()));
        let code = |request| vec![(0x1000..0x1000u64 << request, Location { file: FileId::UNKNOWN, offset: request })];
        lock(&feed.layouts).extend((1..12).map(|request| (request, code(request))));
        Ok(Self { file, ring, reader: Reader::new(feed.clone()), feed, names: Names::default() })
    }

    pub fn write_cell(&self, index: u64, words: [u64; 4]) -> io::Result<()> {
        self.file.write_all_at(words.map(u64::to_ne_bytes).as_flattened(), CELLS as u64 + index * CELL_BYTES as u64)
    }

    pub fn set_head(&self, position: u64) {
        self.ring.set(Field::Head, position);
    }

    pub fn set_lost(&self, events: u64) {
        self.ring.set(Field::LostToFullRing, events);
    }

    pub fn tail(&self) -> u64 {
        self.ring.get(Field::Tail)
    }

    /// Returns whether the ring has been read to its end.
    pub fn read(&mut self, has_ended: bool, batch: &mut Batch) -> bool {
        self.feed.has_ended.store(has_ended, Ordering::Release);
        self.reader.read(&mut self.names, batch);
        self.reader.is_finished
    }

    pub fn frame_count(&self) -> usize {
        self.names.unnamed_count()
    }
}

#[test]
fn a_tag_in_the_top_byte_of_a_pointer_is_no_damage() {
    use crate::Kind;
    use crate::layout::kind::{ALLOCATE, MAP, RELEASE};

    let file = rustix::fs::memfd_create("ring", rustix::fs::MemfdFlags::ALLOW_SEALING).unwrap();
    let (mut ring, mut batch) = (OwnRing::new(file.into(), 8).unwrap(), Batch::default());
    let cells = [(ALLOCATE, 0xb4, 24), (RELEASE, 0xb4, 0), (MAP, 0x0a, 4096), (ALLOCATE, 0xb4, 1 << 60)];
    for (index, (kind, tag, size)) in (0..).zip(cells) {
        ring.write_cell(index, [u64::from(kind) | 1 << 4, 0, tag << 56 | 0x7000, size]).unwrap();
    }
    ring.set_head(4);
    ring.read(false, &mut batch);
    let found = batch.events.iter().filter(|event| event.address == 0x7000).map(|event| (event.kind, event.size));
    assert_eq!(Vec::from_iter(found), [(Kind::Allocate, 24), (Kind::Release, 0), (Kind::Map, 4096)]);
    assert_eq!(Vec::from_iter(batch.losses.iter().map(|loss| loss.2)), [1], "only the size is impossible");
}
