//! Keeps imported traces, so that a second command starts at once.
//!
//! An entry is one file, which is renamed into place when it is whole and never changed afterwards. So commands need no
//! lock: two that import the same trace write the same tables, and one that is reading survives the entry's removal.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hiprofiler_columns::Store;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

const ENTRY_EXTENSION: &str = "tables";
const DRAFT_EXTENSION: &str = "draft";
/// A draft is locked just after it is made, so a young one may be unlocked and still in use.
const DRAFT_GRACE: Duration = Duration::from_secs(60);
/// Every entry counts as at least this much, which bounds their number too.
const LEAST_ENTRY_SIZE: u64 = 16 << 20;
/// The start of a file goes into its key, since two writes within one tick of the clock have the same times.
const KEYED_BYTES: u64 = 64 << 10;

/// The place of one trace in the cache.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry(PathBuf);

impl Entry {
    /// `None` for what cannot be recognised again, such as a pipe.
    pub fn of(trace: &Path, folder: &Path) -> Option<Self> {
        let mut key = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION"));
        // Inode numbers hold for one boot. So do entries, which spares the wait for the disk when one is written.
        key.update(fs::read("/proc/sys/kernel/random/boot_id").ok()?);
        key.update(identity(&fs::metadata("/proc/self/exe").ok()?));
        for file in hiprofiler_records::files_of(trace).ok()? {
            key.update(identity(&file.metadata().ok().filter(Metadata::is_file)?));
            // Warnings name the file as it was given.
            key.update(file.as_os_str().as_encoded_bytes());
            let mut start = Vec::new();
            File::open(file).ok()?.take(KEYED_BYTES).read_to_end(&mut start).ok()?;
            key.update(start);
        }
        Some(Self(folder.join(hex::encode(&key.finalize()[..16])).with_extension(ENTRY_EXTENSION)))
    }

    pub fn load(&self) -> Option<Store> {
        let file = File::open(&self.0).ok()?;
        // Only the order of eviction depends on this.
        _ = file.set_modified(SystemTime::now());
        Store::open(&file).ok()
    }

    pub fn remove(&self) {
        _ = fs::remove_file(&self.0);
    }

    /// Makes a draft the entry. A failure costs only the next command's time.
    pub fn keep(&self, draft: NamedTempFile, folder: &Path, limit: u64) {
        if draft.persist(&self.0).is_ok() {
            _ = self.evict_others(folder, limit);
        }
    }

    /// Removes the least recently used entries, and the drafts of commands that were killed.
    fn evict_others(&self, folder: &Path, limit: u64) -> io::Result<()> {
        let mut entries = Vec::new();
        for path in fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
            let Ok((size, used)) = path.metadata().and_then(|file| Ok((file.len(), file.modified()?))) else {
                continue;
            };
            match path.extension().and_then(|extension| extension.to_str()) {
                Some(ENTRY_EXTENSION) => entries.push((path == self.0, used, size.max(LEAST_ENTRY_SIZE), path)),
                Some(DRAFT_EXTENSION) if is_abandoned(&path, used) => _ = fs::remove_file(path),
                _ => {}
            }
        }
        entries.sort();
        let mut total = 0;
        for (is_newest, _, size, path) in entries.into_iter().rev() {
            total += size;
            if total > limit && !is_newest {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// A new, private file in the cache, which is removed unless it is kept.
pub fn draft(folder: &Path) -> io::Result<NamedTempFile> {
    if let Some(parent) = folder.parent() {
        fs::create_dir_all(parent)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let draft = tempfile::Builder::new().suffix(&format!(".{DRAFT_EXTENSION}")).tempfile_in(folder)?;
    // Where files cannot be locked, no draft is ever taken for abandoned.
    _ = draft.as_file().try_lock();
    Ok(draft)
}

fn is_abandoned(draft: &Path, written: SystemTime) -> bool {
    written.elapsed().is_ok_and(|age| age > DRAFT_GRACE) && File::open(draft).is_ok_and(|file| file.try_lock().is_ok())
}

fn identity(file: &Metadata) -> String {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    format!("{} {} {} {times:?}", file.dev(), file.ino(), file.len())
}
