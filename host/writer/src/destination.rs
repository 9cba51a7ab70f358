//! Where a trace goes, and whose it is.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, Metadata};
use cap_std::time::SystemTime;
use hiprofiler_portable::{Identity, is_claimed};

use crate::room::Reserve;
use crate::{WriteError, folder};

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
    pub(crate) rights: Rights,
    pub(crate) reserve: Reserve,
    /// Whether the folder may be reached only through its root, and not by `path`.
    is_confined: bool,
}

/// Those of a new file.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(windows, expect(dead_code, reason = "a file there has its folder's rights"))]
pub(crate) struct Rights {
    pub owner: Option<(u32, u32)>,
    pub mode: u32,
}

/// Tells a file from any that later has its name. An inode's number does not: it is reused, and on FAT it changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version(u64, Option<SystemTime>);

impl From<Metadata> for Version {
    fn from(file: Metadata) -> Self {
        Self(file.len(), file.modified().ok())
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
        Self { rights: Rights { owner, ..self.rights }, ..self }
    }

    /// Whatever its name says.
    pub fn in_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Lets every user read the files. A trace tells much about a machine, so by default only its owner can.
    pub fn readable_by_all(self) -> Self {
        Self { rights: Rights { mode: 0o644, ..self.rights }, ..self }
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
        let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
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
            rights: Rights { owner: None, mode: 0o600 },
            reserve,
            is_confined: true,
        })
    }

    /// Makes the folder again if it has been removed, as a recorded `make clean` may do.
    pub(crate) fn with_living_folder(&self) -> Result<Self, WriteError> {
        if !folder::is_removed(&self.folder) {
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
        if folder::open_existing(&self.folder, &self.name).is_ok_and(|file| is_claimed(&file)) {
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
        let folder = |of: &Self| Identity::of(&*of.folder).ok();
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
