//! A new file that has a hidden name until it is renamed into place, and is removed if it never is.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{OpenOptions, OpenOptionsExt};

use crate::{Destination, WriteError};

#[derive(Debug)]
pub struct HiddenFile {
    pub file: File,
    destination: Destination,
    /// Set until the file is renamed into place.
    hidden_name: Option<PathBuf>,
    shown: PathBuf,
}

impl HiddenFile {
    pub fn create(destination: &Destination) -> Result<Self, WriteError> {
        let failed = |error| WriteError::new(destination.path(), error);
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .map_err(|error| failed(error.into()))?;
        let hidden_name = PathBuf::from(format!(".hiprofiler-{:016x}", u64::from_ne_bytes(random)));
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true).mode(destination.mode);
        let file = destination.folder.open_with(&hidden_name, &options).map_err(failed)?.into_std();
        if let Some((uid, gid)) = destination.owner {
            // Some file systems have no owners, and the file is still worth writing.
            let _ = std::os::unix::fs::fchown(&file, Some(uid), Some(gid));
        }
        let shown = destination.path().to_owned();
        Ok(Self { file, destination: destination.clone(), hidden_name: Some(hidden_name), shown })
    }

    pub fn is_published(&self) -> bool {
        self.hidden_name.is_none()
    }

    /// Gives it this name in its folder.
    pub fn publish_as(&mut self, name: &Path) -> Result<(), WriteError> {
        let Some(hidden_name) = &self.hidden_name else { return Ok(()) };
        self.destination.check_replaceable(name)?;
        self.shown = self.destination.shown(name);
        let folder = &self.destination.folder;
        folder.rename(hidden_name, folder, name).map_err(|error| self.error(error))?;
        self.hidden_name = None;
        Ok(())
    }

    /// Gives it its destination's name.
    pub fn publish(&mut self) -> Result<(), WriteError> {
        self.publish_as(&self.destination.name.clone())
    }

    pub fn path(&self) -> &Path {
        &self.shown
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), WriteError> {
        self.file.write_all_at(bytes, offset).map_err(|error| self.error(error))
    }

    pub fn error(&self, error: io::Error) -> WriteError {
        WriteError::new(&self.shown, error)
    }
}

impl Drop for HiddenFile {
    fn drop(&mut self) {
        if let Some(hidden_name) = &self.hidden_name {
            let _ = self.destination.folder.remove_file(hidden_name);
        }
    }
}
