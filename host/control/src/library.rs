//! The folders in `captures/`. Each has `about.json`, the config if there was one, and the outputs in `files/`.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hiprofiler_home::Home;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::configs::Subjects;
use crate::files;
use crate::tally::Tally;

const FOLDER: &str = "captures";
const ABOUT: &str = "about.json";
const MAX_NAME_BYTES: usize = 200;
/// Leaves room for what a split adds to a name.
const MAX_STEM_BYTES: usize = 150;

#[derive(Clone, Default, Serialize, Deserialize, TS)]
#[serde(default)]
pub struct About {
    pub name: String,
    /// An ssh address, or empty for this machine.
    pub device: String,
    /// Since 1970.
    pub started_ms: i64,
    /// The trace in `files/`. The parts of a split capture are named after it.
    pub file: String,
    pub is_imported: bool,
    /// False for good when the program was killed first.
    pub has_ended: bool,
    pub error: Option<String>,
    pub elapsed_ms: u64,
    pub tally: Tally,
    /// The target that the page chose, unless the config kept its own.
    pub aim: Option<Subjects>,
    /// The config's plugins that the device did not have.
    pub skipped: Vec<String>,
    /// Whether the trace has no sample, event or row.
    pub is_empty: bool,
}

impl About {
    pub fn new(name: &str, device: &str) -> Self {
        let name = Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or("capture");
        let file = format!("{}.hiprof", as_file_name(name));
        let started_ms = jiff::Timestamp::now().as_millisecond();
        Self { name: name.into(), device: device.into(), started_ms, file, ..Self::default() }
    }
}

#[derive(Serialize, TS)]
pub struct Output {
    name: String,
    bytes: u64,
}

#[derive(Clone)]
pub struct Folder {
    pub id: String,
    path: PathBuf,
}

/// A folder that is being filled. Other instances of the page leave it alone, and it goes unless it is kept.
pub struct Claim {
    pub folder: Folder,
    is_kept: bool,
    _lock: File,
}

impl Claim {
    pub fn new(home: &Home) -> Result<Self> {
        let (parent, stamp) = (files::folder(home, FOLDER)?, jiff::Zoned::now().strftime("%Y%m%d-%H%M%S").to_string());
        let (mut id, mut number) = (stamp.clone(), 1);
        while let Err(error) = fs::create_dir(parent.join(&id)) {
            ensure!(error.kind() == ErrorKind::AlreadyExists, "cannot make a folder in {}: {error}", parent.display());
            number += 1;
            id = format!("{stamp}-{number}");
        }
        let folder = Folder { path: parent.join(&id), id };
        let lock = File::open(&folder.path)?;
        // Some file systems have no locks.
        let _ = lock.lock();
        Ok(Self { folder, is_kept: false, _lock: lock })
    }

    /// Puts the folder in the list, or updates its entry.
    pub fn keep(&mut self, about: &About) -> Result<()> {
        self.is_kept = true;
        files::write(&self.folder.path.join(ABOUT), &serde_json::to_vec_pretty(about)?)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = fs::remove_dir_all(&self.folder.path);
        }
    }
}

impl Folder {
    pub fn all(home: &Home) -> Result<Vec<Self>> {
        let ids =
            fs::read_dir(files::folder(home, FOLDER)?)?.flatten().filter_map(|it| it.file_name().into_string().ok());
        Ok(ids.filter_map(|id| Self::find(home, &id).ok()).collect())
    }

    pub fn find(home: &Home, id: &str) -> Result<Self> {
        check_file_name(id)?;
        let path = files::folder(home, FOLDER)?.join(id);
        ensure!(path.is_dir(), "there is no capture {id}: it may have been deleted");
        Ok(Self { id: id.into(), path })
    }

    /// A folder whose description is missing or damaged still has its files.
    pub fn about(&self) -> About {
        let read = fs::read(self.path.join(ABOUT)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        read.unwrap_or_else(|| About { name: self.id.clone(), ..About::default() })
    }

    /// Whether some program has a [`Claim`] on it.
    pub fn is_claimed(&self) -> bool {
        File::open(&self.path).is_ok_and(|it| matches!(it.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    pub fn config(&self) -> PathBuf {
        self.path.join("config.pbtxt")
    }

    pub fn files(&self) -> PathBuf {
        self.path.join("files")
    }

    /// The trace, or the folder with its parts.
    pub fn trace(&self, about: &About) -> PathBuf {
        self.output(&about.file).unwrap_or_else(|_| self.files())
    }

    pub fn output(&self, name: &str) -> Result<PathBuf> {
        check_file_name(name)?;
        let path = self.files().join(name);
        ensure!(path.is_file(), "the capture {} has no file {name}", self.id);
        Ok(path)
    }

    pub fn outputs(&self) -> Vec<Output> {
        let described = fs::read_dir(self.files()).into_iter().flatten().flatten().filter_map(|file| {
            let name = file.file_name().into_string().ok()?;
            Some(Output { bytes: self.output(&name).ok()?.metadata().ok()?.len(), name })
        });
        let mut outputs: Vec<_> = described.collect();
        outputs.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        outputs
    }

    pub fn delete(self) -> Result<()> {
        ensure!(!self.is_claimed(), "the capture {} is still being written: stop it first", self.id);
        fs::remove_dir_all(&self.path).with_context(|| format!("cannot delete {}", self.path.display()))
    }
}

/// Refuses what is not the name of a visible file in one folder.
pub fn check_file_name(name: &str) -> Result<()> {
    let is_plain = !name.starts_with('.') && !name.contains(|c| c == '/' || hiprofiler_text::is_active(c));
    ensure!(
        is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
        "{name:?} cannot name a file: use 1 to {MAX_NAME_BYTES} bytes, with no slash and no dot in front"
    );
    Ok(())
}

/// Any text as a name that needs no quotes in a shell.
pub fn as_file_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"._".contains(c)).filter(|word| !word.is_empty());
    let name = Vec::from_iter(words).join("-");
    let name = hiprofiler_text::truncated(name.trim_start_matches(['.', '-']), MAX_STEM_BYTES);
    if name.is_empty() { "trace" } else { name }.into()
}

#[test]
fn any_text_becomes_a_plain_file_name() {
    let names = ["Frames, board 2", "../../etc/x", "...", "渲染\n$(x).data", &"é".repeat(200)].map(as_file_name);
    assert_eq!(names[..4], ["Frames-board-2", "etc-x", "trace", "渲染-x-.data"]);
    assert!(names.iter().all(|name| check_file_name(name).is_ok()));
}
