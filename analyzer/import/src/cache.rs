//! Keeps imported traces, so that a second command starts at once.
//!
//! An entry is one file, which gets its name when it is whole and never changes afterwards. So an import that is killed
//! leaves nothing, and commands need no lock: two that import the same trace write the same tables, and one that is
//! reading survives the entry's removal. It begins with the path of its trace and a stamp of that trace's files.

use std::cmp::Reverse;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hiprofiler_columns::Store;
use hiprofiler_portable::{IS_LINUX, Identity, Space, change_times, make_folder, path_of};
use sha2::{Digest, Sha256};

const ENTRY_EXTENSION: &str = "tables";
/// Release 0.1 leaves such a file when it is killed, and so can a PC.
const DRAFT_EXTENSION: &str = "draft";
/// Every entry counts as at least this much, which bounds their number too.
const LEAST_ENTRY_SIZE: u64 = 16 << 20;
const LONGEST_UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);
/// The start of a file goes into its key, since two writes within one tick of the clock have the same times.
const KEYED_BYTES: u64 = 64 << 10;
const LONGEST_PATH: u64 = 4096;

type Stamp = [u8; 32];

/// The place of one trace in the cache.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    path: PathBuf,
    trace: PathBuf,
    stamp: Stamp,
}

impl Entry {
    /// `None` for what cannot be recognised again, such as a pipe.
    pub fn of(given: &Path, folder: &Path) -> Option<Self> {
        let trace = given.canonicalize().ok()?;
        let stamp = stamp_of(&trace)?;
        let mut key = Sha256::new_with_prefix(stamp);
        key.update(version(&if IS_LINUX { "/proc/self/exe".into() } else { std::env::current_exe().ok()? })?);
        for file in hiprofiler_reader::files_of(given).ok()? {
            // Warnings name the file as it was given.
            key.update(file.as_os_str().as_encoded_bytes());
            let mut start = Vec::new();
            File::open(file).ok()?.take(KEYED_BYTES).read_to_end(&mut start).ok()?;
            key.update(start);
        }
        let path = folder.join(hex::encode(&key.finalize()[..16])).with_extension(ENTRY_EXTENSION);
        Some(Self { path, trace, stamp })
    }

    pub fn load(&self) -> Option<Store> {
        let file = File::open(&self.path).ok()?;
        // Only the order of eviction depends on this.
        _ = file.set_modified(SystemTime::now());
        Store::open(&file).ok()
    }

    pub fn remove(&self) {
        _ = fs::remove_file(&self.path);
    }

    /// A new, private file with no name, for the tables to be appended to.
    pub fn draft(&self, folder: &Path) -> io::Result<File> {
        if let Some(parent) = folder.parent() {
            fs::create_dir_all(parent)?;
        }
        make_folder(folder, 0o700)?;
        let mut draft = tempfile::tempfile_in(folder)?;
        #[cfg(unix)]
        draft.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        draft.write_all(&[self.trace.as_os_str().as_encoded_bytes(), b"\0", &self.stamp].concat())?;
        Ok(draft)
    }

    /// Makes a draft the entry. A failure costs only the next command's time.
    pub fn keep(&self, draft: &File) {
        self.remove();
        _ = give_name(draft, &self.path);
    }
}

#[cfg(target_os = "linux")]
fn give_name(draft: &File, name: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let own_path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(draft));
    Ok(linkat(CWD, own_path, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

/// Only a copy can have a name. It outlives the boot, so it must be on the disk first.
#[cfg(not(target_os = "linux"))]
fn give_name(mut draft: &File, name: &Path) -> io::Result<()> {
    let (size, suffix) = (draft.metadata()?.len(), format!(".{DRAFT_EXTENSION}"));
    let mut copy = tempfile::NamedTempFile::with_suffix_in(suffix, name.parent().unwrap_or(name))?;
    hiprofiler_columns::check_room(&copy, size, size)?;
    io::Seek::rewind(&mut draft).and_then(|()| io::copy(&mut draft, &mut copy))?;
    copy.as_file().sync_data()?;
    Ok(copy.persist(name).map(drop)?)
}

/// Removes all but the entries of traces that are still there and unchanged. Then the least recently used of those go,
/// until the cache is within `limit` and smaller than the room that is left on its disk.
pub fn tidy(folder: &Path, limit: u64) -> io::Result<()> {
    let mut entries = Vec::new();
    let is_ours = |path: &PathBuf| path.extension().is_some_and(|it| it == ENTRY_EXTENSION || it == DRAFT_EXTENSION);
    for path in fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(is_ours) {
        match path.metadata().and_then(|file| Ok((file.modified()?, file.len()))) {
            Ok((used, size)) if used.elapsed().unwrap_or_default() < LONGEST_UNUSED && is_current(&path) => {
                entries.push((Reverse(used), size, path));
            }
            _ => _ = fs::remove_file(path),
        }
    }
    entries.sort();
    let free = Space::at(folder).map_or(u64::MAX, |disk| disk.free);
    let room = free.saturating_add(entries.iter().map(|entry| entry.1).sum()) / 2;
    let (mut counted, mut total) = (0, 0);
    for (_, size, path) in entries {
        let is_newest = counted == 0;
        (counted, total) = (counted + size.max(LEAST_ENTRY_SIZE), total + size);
        if (counted > limit && !is_newest) || total > room {
            total -= size;
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

fn is_current(entry: &Path) -> bool {
    let compare = || {
        let (mut file, mut trace, mut stamp) = (BufReader::new(File::open(entry).ok()?), Vec::new(), Stamp::default());
        (&mut file).take(LONGEST_PATH).read_until(0, &mut trace).ok()?;
        file.read_exact(&mut stamp).ok()?;
        Some(stamp_of(path_of(trace.strip_suffix(b"\0")?))? == stamp)
    };
    compare().unwrap_or(false)
}

fn stamp_of(trace: &Path) -> Option<Stamp> {
    // Inode numbers hold for one boot. So do entries, which spares the wait for the disk when one is written.
    let boot = if IS_LINUX { fs::read("/proc/sys/kernel/random/boot_id").ok()? } else { Vec::new() };
    let mut stamp = Sha256::new_with_prefix(boot);
    for file in hiprofiler_reader::files_of(trace).ok()? {
        stamp.update(version(&file)?);
    }
    Some(stamp.finalize().into())
}

fn version(path: &Path) -> Option<String> {
    let file = path.metadata().ok().filter(Metadata::is_file)?;
    let Identity { device, inode } = Identity::at(path).ok()?;
    Some(format!("{device} {inode} {} {:?}", file.len(), change_times(&file)))
}
