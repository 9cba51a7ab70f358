//! The periods that wait for one destination, and the account of all that no longer do. Both survive a restart.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

const LEDGER: &str = "ledger.json";
/// What is left free on a disk for the machine's own work.
const RESERVE_BYTES: u64 = 128 << 20;

/// One period's requests: each has what follows the destination's address, and a body.
pub type Parcel = Vec<(String, ByteBuf)>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// Periods, by how they ended.
    pub outcomes: BTreeMap<String, u64>,
    /// Those that were open or waiting. Any that the next agent does not find were lost with this one.
    unsettled: u64,
    /// How many requests of the oldest have been answered, and whether any was refused.
    pub answered: usize,
    pub has_refusal: bool,
}

struct Entry {
    number: u64,
    bytes: u64,
    /// When the disk would not take it.
    in_memory: Option<Parcel>,
}

pub struct Spool {
    pub folder: PathBuf,
    _lock: File,
    pub most_bytes: u64,
    pub ledger: Ledger,
    waiting: VecDeque<Entry>,
    pub bytes: u64,
    open: u64,
}

impl Spool {
    /// The first of the folders `STEM-0`, `STEM-1` and so on that no other agent has.
    pub fn open(parent: &Path, stem: &str, most_bytes: u64) -> io::Result<Self> {
        let mut slot = 0;
        let (folder, lock) = loop {
            let folder = parent.join(format!("{stem}-{slot}"));
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let lock = File::open(&folder)?;
            match lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => slot += 1,
                locked => break locked.map(|()| (folder, lock))?,
            }
        };
        let entry = |file: fs::DirEntry| {
            Some(Entry {
                number: file.file_name().to_str()?.parse().ok()?,
                bytes: file.metadata().ok()?.len(),
                in_memory: None,
            })
        };
        let mut waiting = Vec::from_iter(fs::read_dir(&folder)?.flatten().filter_map(entry));
        waiting.sort_by_key(|entry| entry.number);
        let ledger: Ledger =
            serde_json::from_slice(&fs::read(folder.join(LEDGER)).unwrap_or_default()).unwrap_or_default();
        let (bytes, killed) =
            (waiting.iter().map(|it| it.bytes).sum(), ledger.unsettled.saturating_sub(waiting.len() as u64));
        let mut spool = Self { folder, _lock: lock, most_bytes, ledger, waiting: waiting.into(), bytes, open: 0 };
        spool.count("agent_killed", killed);
        spool.save();
        Ok(spool)
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Says how many periods are being summed.
    pub fn set_open(&mut self, open: u64) {
        self.open = open;
        self.save();
    }

    /// Takes one of the open periods. For want of room the oldest give way, except the one that may be on its way.
    pub fn push(&mut self, parcel: anyhow::Result<Parcel>) -> anyhow::Result<()> {
        self.open = self.open.saturating_sub(1);
        let number = self.waiting.back().map_or(0, |last| last.number + 1);
        let stored = match parcel {
            Ok(parcel) if parcel.is_empty() => {
                self.count("empty", 1);
                Ok(())
            }
            Ok(parcel) => self.store(number, parcel),
            Err(error) => Err(error).inspect_err(|_| self.count("not_stored", 1)),
        };
        while self.bytes > self.most_bytes && self.waiting.len() > 1 {
            self.remove(1, "spool_full");
        }
        self.save();
        stored
    }

    fn store(&mut self, number: u64, parcel: Parcel) -> anyhow::Result<()> {
        let bytes = rmp_serde::to_vec(&parcel)?;
        let written = replace(&self.path(number), &bytes);
        // A full disk is when profiles are wanted, and the network may be fine.
        if written.is_ok() || self.waiting.len() < 2 {
            self.waiting.push_back(Entry {
                number,
                bytes: bytes.len() as u64,
                in_memory: written.is_err().then_some(parcel),
            });
            self.bytes += bytes.len() as u64;
        } else {
            self.count("not_stored", 1);
        }
        Ok(written?)
    }

    pub fn oldest(&mut self) -> Option<Parcel> {
        loop {
            let Entry { number, in_memory, .. } = self.waiting.front()?;
            match in_memory.clone().or_else(|| rmp_serde::from_slice(&fs::read(self.path(*number)).ok()?).ok()) {
                None => self.settle_oldest("damaged"),
                parcel => return parcel,
            }
        }
    }

    pub fn settle_oldest(&mut self, outcome: &str) {
        // Should it be killed now, the next agent sends too much rather than skips another period's requests.
        if std::mem::take(&mut self.ledger.answered) > 0 {
            self.save();
        }
        self.ledger.has_refusal = false;
        self.remove(0, outcome);
        self.save();
    }

    /// The account is right in memory even while the disk will not take it.
    pub fn save(&mut self) {
        self.ledger.unsettled = self.open + self.waiting.len() as u64;
        let _ = write_whole(&self.folder.join(LEDGER), &serde_json::to_vec(&self.ledger).unwrap_or_default());
    }

    fn remove(&mut self, index: usize, outcome: &str) {
        if let Some(entry) = self.waiting.remove(index) {
            let _ = fs::remove_file(self.path(entry.number));
            self.bytes -= entry.bytes;
            self.count(outcome, 1);
        }
    }

    fn count(&mut self, outcome: &str, periods: u64) {
        *self.ledger.outcomes.entry(outcome.into()).or_default() += periods;
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:012}"))
    }
}

/// Writes a file, unless its disk is nearly full.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let disk = rustix::fs::statvfs(path.parent().unwrap_or(path))?;
    let [free, size] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    if size > 0 && free < bytes.len() as u64 + RESERVE_BYTES.min(size / 20) {
        return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is nearly full"));
    }
    write_whole(path, bytes)
}

/// No reader sees a part of it. Query engines pass over names that begin with a dot.
fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_file_name(format!(".{}.draft", path.file_name().unwrap_or_default().display()));
    fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

#[test]
fn every_period_is_waiting_or_counted_after_overflow_damage_and_a_kill() {
    let home = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(home.path(), "a", 3500).unwrap();
    for period in 0..10 {
        spool.set_open(2);
        spool.push(Ok(vec![(period.to_string(), vec![0; 1000].into())])).unwrap();
    }
    assert_ne!(Spool::open(home.path(), "a", 1).unwrap().folder, spool.folder);
    fs::write(spool.path(8), "").unwrap();
    drop(spool);
    let (mut spool, mut sent) = (Spool::open(home.path(), "a", 3500).unwrap(), Vec::new());
    while let Some(parcel) = spool.oldest() {
        sent.push(parcel[0].0.clone());
        spool.settle_oldest("delivered");
    }
    assert_eq!(sent, ["0", "9"]);
    let expected = [("agent_killed", 1), ("damaged", 1), ("delivered", 2), ("spool_full", 7)];
    assert_eq!(spool.ledger.outcomes, BTreeMap::from(expected.map(|(outcome, count)| (outcome.into(), count))));
}
