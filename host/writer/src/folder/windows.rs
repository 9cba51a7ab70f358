//! The files of a folder that is held open, on Windows.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Child;

use cap_std::fs::{Dir, OpenOptions};
use hiprofiler_portable::Identity;

use crate::destination::Rights;

/// Windows removes no folder that is held open.
pub fn is_removed(_: &Dir) -> bool {
    false
}

/// Whether the name is this very file's. Both are of one folder, so the disk needs no comparing.
pub fn has(folder: &Dir, name: &Path, file: &File) -> bool {
    let number = |file: &File| Identity::of(file).ok().map(|it| it.inode);
    open_existing(folder, name).is_ok_and(|found| number(&found) == number(file))
}

pub fn open_existing(folder: &Dir, name: &Path) -> io::Result<File> {
    folder.open(name).map(cap_std::fs::File::into_std)
}

pub fn create(folder: &Dir, name: &Path, _: Rights) -> io::Result<File> {
    folder.open_with(name, OpenOptions::new().read(true).write(true).create_new(true)).map(cap_std::fs::File::into_std)
}

pub fn create_unnamed(_: &Dir, _: Rights) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn link(_: &File, _: &Dir, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Only NTFS replaces a file that is open. Elsewhere that one has to step aside first.
pub fn rename(from_folder: &Dir, from: &Path, folder: &Dir, name: &Path) -> io::Result<()> {
    let (replace, aside) = (|| from_folder.rename(from, folder, name), from.with_added_extension("old"));
    replace().or_else(|error| {
        if !folder.symlink_metadata(name).is_ok_and(|old| old.is_file() && !old.permissions().readonly()) {
            return Err(error);
        }
        folder.rename(name, folder, &aside)?;
        let replaced = replace();
        let _ = if replaced.is_ok() { folder.remove_file(&aside) } else { folder.rename(&aside, folder, name) };
        replaced
    })
}

/// A command that is killed leaves its hidden file.
pub fn remove_if_we_die(_: &Path) -> Option<Child> {
    None
}
