//! A new file that has no name until it is put in place, so that nothing is left of it however its writer ends.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::Child;

use hiprofiler_portable::FileExt;

use crate::{Destination, WriteError, folder};

/// A file that appears at its destination, or replaces the one there, only when it is published.
#[derive(Debug)]
pub struct Draft {
    /// Open for reading and writing.
    pub file: File,
    destination: Destination,
    hidden: Option<HiddenName>,
    is_published: bool,
}

impl Draft {
    /// An empty one. It has a hidden name where the file system cannot do without, as on NFS, FAT and a PC.
    pub fn create(destination: &Destination) -> Result<Self, WriteError> {
        let destination = destination.with_living_folder()?;
        match folder::create_unnamed(&destination.folder, destination.rights) {
            Ok(file) => Ok(Self { file, destination, hidden: None, is_published: false }),
            Err(_) => Self::create_named(&destination).map(|(draft, _)| draft),
        }
    }

    /// An empty one and its hidden path, for a library that must open the file itself.
    pub fn create_named(destination: &Destination) -> Result<(Self, PathBuf), WriteError> {
        let failed = |error| WriteError::new(destination.path(), error);
        let mut hidden = HiddenName::new(destination).map_err(failed)?;
        hidden.1 = folder::remove_if_we_die(hidden.0.path());
        let file = folder::create(&destination.folder, &hidden.0.name, destination.rights).map_err(failed)?;
        let path = hidden.0.path().to_owned();
        Ok((Self { file, destination: destination.clone(), hidden: Some(hidden), is_published: false }, path))
    }

    /// Gives it its destination's name.
    pub fn publish(&mut self) -> Result<(), WriteError> {
        self.publish_as(&self.destination.name.clone())
    }

    /// Where it is, or will be.
    pub fn path(&self) -> &Path {
        self.destination.path()
    }

    /// An error that names it.
    pub fn error(&self, error: io::Error) -> WriteError {
        WriteError::new(self.path(), error)
    }

    /// For what is read back, and is not what was written.
    pub(crate) fn changed(&self) -> WriteError {
        self.error(io::Error::other("another program has changed it"))
    }

    pub(crate) fn is_published(&self) -> bool {
        self.is_published
    }

    /// Gives it this name in its folder.
    pub(crate) fn publish_as(&mut self, name: &Path) -> Result<(), WriteError> {
        if self.is_published {
            return Ok(());
        }
        self.destination = self.destination.with_living_folder()?.with_name(name);
        self.destination.check_replaceable()?;
        self.link().map_err(|error| self.error(error))?;
        (self.hidden, self.is_published) = (None, true);
        Ok(())
    }

    /// Whether it was published, and has since been removed, moved or replaced.
    pub(crate) fn is_displaced(&self) -> bool {
        let is_there = |place: Destination| folder::has(&place.folder, &place.name, &self.file);
        self.is_published && !self.destination.with_living_folder().is_ok_and(is_there)
    }

    /// Becomes an unpublished copy of itself, since a file that has lost its last name cannot get another.
    pub(crate) fn withdraw(&mut self) -> Result<(), WriteError> {
        let mut copy = Self::create(&self.destination)?;
        let size = self.file.metadata().map_err(|error| self.error(error))?.len();
        copy.ensure_room(size)?;
        self.file
            .rewind()
            .and_then(|()| io::copy(&mut self.file, &mut copy.file))
            .map_err(|error| self.error(error))?;
        *self = copy;
        Ok(())
    }

    /// Refuses what would take from the disk's reserve.
    pub(crate) fn ensure_room(&self, bytes: u64) -> Result<(), WriteError> {
        let fits = self.destination.reserve.allows(&self.file, bytes);
        if fits { Ok(()) } else { Err(WriteError::nearly_full(self.path())) }
    }

    pub(crate) fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), WriteError> {
        self.file.write_all_at(bytes, offset).map_err(|error| self.error(error))
    }

    fn link(&mut self) -> io::Result<()> {
        let Destination { folder, name, .. } = &self.destination;
        let link_as = |name: &Path| folder::link(&self.file, folder, name);
        let hidden = match &mut self.hidden {
            Some(hidden) => hidden,
            // Only a rename replaces a file in one step.
            none => match link_as(name) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    let hidden = HiddenName::new(&self.destination)?;
                    link_as(&hidden.0.name)?;
                    none.insert(hidden)
                }
                linked => return linked,
            },
        };
        folder::rename(&hidden.0.folder, &hidden.0.name, folder, name)
    }
}

/// A random name beside a destination. Whatever has it is removed when this is dropped.
#[derive(Debug)]
struct HiddenName(Destination, Option<Child>);

impl HiddenName {
    fn new(beside: &Destination) -> io::Result<Self> {
        let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self(beside.with_name(Path::new(&format!(".hiprofiler-{random:016x}"))), None))
    }
}

impl Drop for HiddenName {
    fn drop(&mut self) {
        let _ = self.0.folder.remove_file(&self.0.name);
        if let Some(shell) = &mut self.1 {
            let _ = shell.kill().and_then(|()| shell.wait());
        }
    }
}
