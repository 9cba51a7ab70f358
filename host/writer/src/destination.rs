//! Where a trace goes, and whose it is.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::{Mode, OFlags};

use crate::WriteError;
use crate::room::Reserve;

/// How a trace is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Ours, for a name that ends in `.hiprof`.
    Hiprof,
    /// Upstream's, for any other.
    Htrace,
}

/// A folder that is held open, and a name in it.
#[derive(Debug, Clone)]
pub struct Destination {
    /// What its name chooses.
    pub format: Format,
    pub(crate) folder: Arc<Dir>,
    pub(crate) name: PathBuf,
    /// The whole path, for messages.
    path: PathBuf,
    pub(crate) owner: Option<(u32, u32)>,
    pub(crate) mode: u32,
    pub(crate) reserve: Reserve,
    /// Whether the folder may be reached only through its root, and not by `path`.
    is_confined: bool,
}

/// Tells a file from any that later has its name. An inode's number does not: it is reused, and on FAT it changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version(u64, i64, i64);

impl From<Metadata> for Version {
    fn from(file: Metadata) -> Self {
        Self(file.len(), file.mtime(), file.mtime_nsec())
    }
}

impl Destination {
    /// Any path that this process can write. Missing folders are made.
    pub fn anywhere(path: &Path) -> Result<Self, WriteError> {
        let opened = Self::open(path, path.to_owned(), |parent| {
            std::fs::create_dir_all(parent)?;
            Dir::open_ambient_dir(parent, cap_std::ambient_authority())
        });
        Ok(Self { is_confined: false, ..opened? })
    }

    /// A path inside `root`, which neither `..` nor a link can leave. `root_path` is for messages.
    pub fn inside(root: &Dir, root_path: &Path, relative: &Path) -> Result<Self, WriteError> {
        Self::open(relative, root_path.join(relative), |parent| {
            root.create_dir_all(parent).and_then(|()| root.open_dir(parent))
        })
    }

    /// Gives the files to this user and group. They are the writer's otherwise.
    pub fn owned_by(self, owner: Option<(u32, u32)>) -> Self {
        Self { owner, ..self }
    }

    /// Whatever its name says.
    pub fn in_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Lets every user read the files. A trace tells much about a machine, so by default only its owner can.
    pub fn readable_by_all(self) -> Self {
        Self { mode: 0o644, ..self }
    }

    /// The path that was asked for.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn open(
        path: &Path,
        shown: PathBuf,
        open_folder: impl FnOnce(&Path) -> io::Result<Dir>,
    ) -> Result<Self, WriteError> {
        let names_a_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let Some(name) = path.file_name().filter(|_| !names_a_folder) else {
            return Err(WriteError::new(&shown, refusal("it names a folder. Add a name for the file")));
        };
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folder = open_folder(parent).map_err(|error| WriteError::new(&shown, error))?;
        let (reserve, folder) = (Reserve::for_disk_of(&folder), Arc::new(folder));
        let is_ours = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("hiprof"));
        let format = if is_ours { Format::Hiprof } else { Format::Htrace };
        Ok(Self {
            format,
            folder,
            name: name.into(),
            path: shown,
            owner: None,
            mode: 0o600,
            reserve,
            is_confined: true,
        })
    }

    /// Makes the folder again if it has been removed, as a recorded `make clean` may do.
    pub(crate) fn with_living_folder(&self) -> Result<Self, WriteError> {
        if !self.folder.dir_metadata().is_ok_and(|folder| folder.nlink() == 0) {
            Ok(self.clone())
        } else if self.is_confined {
            Err(WriteError::new(&self.path, io::Error::other("its folder has been removed")))
        } else {
            Ok(Self { folder: Self::anywhere(&self.path)?.folder, ..self.clone() })
        }
    }

    /// The file that has the name now.
    pub(crate) fn occupant(&self) -> Option<Metadata> {
        self.with_living_folder().ok()?.folder.symlink_metadata(&self.name).ok()
    }

    /// A writer holds a lock on its trace.
    pub(crate) fn check_unused(&self) -> Result<(), WriteError> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.folder, &self.name, flags, Mode::empty()).map(File::from);
        if file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))) {
            let why = "another capture is writing it. Stop that one, or choose another name";
            return Err(WriteError::new(&self.path, io::Error::new(io::ErrorKind::ResourceBusy, why)));
        }
        Ok(())
    }

    /// A file is renamed into place, and root must not do that to /dev/null or /dev/stdout.
    pub fn check_replaceable(&self) -> Result<(), WriteError> {
        let fault = match self.folder.symlink_metadata(&self.name) {
            Ok(found) if found.is_file() => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Ok(found) if found.is_dir() => refusal("it is a folder. Add a name for the file"),
            Ok(found) if found.is_symlink() => refusal("it is a symbolic link. Name the file itself"),
            Ok(_) => refusal("it is a device, pipe or socket, and not a regular file"),
            Err(error) => error,
        };
        Err(WriteError::new(&self.path, fault))
    }

    /// The same folder and name, with a dot and `suffix` after it.
    pub(crate) fn with_suffix(&self, suffix: &str) -> Self {
        self.with_name(&self.name.with_added_extension(suffix))
    }

    pub(crate) fn with_name(&self, name: &Path) -> Self {
        Self { path: self.shown(name), name: name.into(), ..self.clone() }
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let folder = |of: &Self| of.folder.dir_metadata().ok().map(|found| (found.dev(), found.ino()));
        self.name == other.name && folder(self) == folder(other)
    }

    pub(crate) fn shown(&self, name: &Path) -> PathBuf {
        self.path.with_file_name(name)
    }

    /// The name with `suffix` before its extension.
    pub(crate) fn name_with(&self, suffix: &str) -> PathBuf {
        let mut name = self.name.file_stem().unwrap_or_default().to_owned();
        name.push(suffix);
        if let Some(extension) = self.name.extension() {
            name.push(".");
            name.push(extension);
        }
        name.into()
    }
}

fn refusal(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}
