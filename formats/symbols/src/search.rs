//! Where copies of a binary, and its separate debug files, may be.
//!
//! A PC looks only in symfs folders. To Windows, a trace's `//host/share` would be a server to log in to.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use hiprofiler_portable::{IS_LINUX, open_without_waiting};

use crate::{Binary, Part, SymbolTable};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

fn by_build_id(folder: &Path, build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first().filter(|(_, rest)| !rest.is_empty())?;
    Some(folder.join(format!(".build-id/{first:02x}/{}", hex::encode(rest))))
}

/// `path` comes from a target or a trace, so it must not lead out of `folder`.
fn under(folder: &Path, path: &Path) -> PathBuf {
    // To Windows, `C:` begins anew, and a name's last dots and spaces are not there.
    let misleads = |name: &str| cfg!(windows) && (name.contains(':') || name.ends_with(['.', ' ']));
    let is_plain = |part: &Component| matches!(part, Component::Normal(name) if !misleads(&name.to_string_lossy()));
    folder.join(path.components().filter(is_plain).collect::<PathBuf>())
}

/// Where in a symfs folder to keep a copy of a binary, so that it is found again.
pub fn cache_path(folder: &Path, path: &str, build_id: &[u8]) -> PathBuf {
    by_build_id(folder, build_id).unwrap_or_else(|| under(folder, Path::new(path)))
}

/// The places in symfs folders: by build id, by the whole path, and by the file's name.
pub fn in_symfs(folders: &[PathBuf], path: &Path, build_id: &[u8]) -> Vec<PathBuf> {
    let in_folder = |folder: &PathBuf| {
        let by_name = path.file_name().map(|name| under(folder, name.as_ref()));
        by_build_id(folder, build_id).into_iter().chain([under(folder, path)]).chain(by_name)
    };
    folders.iter().flat_map(in_folder).flat_map(|place| [place.with_added_extension("debug"), place]).collect()
}

/// The places where a distribution or a build puts debug files, as gdb knows them.
pub fn installed(path: &Path, build_id: &[u8], debug_link: &str) -> Vec<PathBuf> {
    if !IS_LINUX {
        return Vec::new();
    }
    let by_id = by_build_id(Path::new(DEBUG_FOLDER), build_id).map(|place| place.with_extension("debug"));
    let mut places = Vec::from_iter(by_id);
    if let (Some(folder), Some(link)) = (path.parent(), Path::new(debug_link).file_name()) {
        let folders = [folder.into(), folder.join(".debug"), under(Path::new(DEBUG_FOLDER), folder)];
        places.extend(folders.map(|folder| folder.join(link)));
    }
    places
}

/// Where a part of the debug info of the binary at `path` may be.
pub fn places_of_part(symfs: &[PathBuf], path: &Path, part: &Part) -> Vec<PathBuf> {
    let folder = path.parent().unwrap_or(path);
    let (named, build_id) = match part {
        Part::Supplement { path, build_id } => (path.into(), &build_id[..]),
        Part::Unit { path } => (path.into(), &[][..]),
        Part::Package => (path.with_added_extension("dwp"), &[][..]),
    };
    // A distribution's debug file may name its supplement from its own folder.
    let shared = named
        .to_str()
        .and_then(|it| it.split_once("../.dwz/"))
        .map(|it| under(&Path::new(DEBUG_FOLDER).join(".dwz"), Path::new(it.1)));
    let beside = [folder.join(&named)].into_iter().chain(named.file_name().map(|name| folder.join(name)));
    [
        in_symfs(symfs, &named, build_id),
        beside.chain(shared).filter(|_| IS_LINUX).collect(),
        installed(&named, build_id, ""),
    ]
    .concat()
}

/// Finds a recorded binary on this machine, with its debug files, for the analyzer.
///
/// A file must have the build id. If none is known, the file at `path` is the one if `trusts_path`. Failing that, the
/// first in `symfs` is only a guess, which the caller must check.
pub fn find_binary(symfs: &[PathBuf], path: &str, build_id: &[u8], trusts_path: bool) -> Option<Binary> {
    let mut places = in_symfs(symfs, Path::new(path), build_id);
    if IS_LINUX && (trusts_path || !build_id.is_empty()) && path.starts_with('/') {
        places.insert(if build_id.is_empty() { 0 } else { places.len() }, path.into());
    }
    if let Some((archive, _)) = path.split_once("!/") {
        let archives = in_symfs(symfs, Path::new(archive), &[]).into_iter();
        places.extend(archives.map(|place| PathBuf::from(format!("{}{}", place.display(), &path[archive.len()..]))));
    }
    let matches = |binary: &Binary| build_id.is_empty() || binary.has_build_id(build_id);
    let mut found: Vec<Binary> = places.iter().filter_map(|place| open(place)).collect();
    // A debug file has no code, so its segments do not say where anything was mapped.
    let mut binary = found.remove(found.iter().position(|binary| binary.has_code() && matches(binary))?);
    let installed = installed(Path::new(path), binary.build_id(), binary.debug_link());
    for companion in found.into_iter().chain(installed.iter().filter_map(|place| open(place))) {
        binary.attach(companion);
    }
    let (symfs, path) = (symfs.to_vec(), PathBuf::from(path));
    binary.open_parts_with(move |part| places_of_part(&symfs, &path, part).iter().find_map(|place| regular(place)));
    Some(binary)
}

/// The first copy in `symfs` of a JIT's map. Empty if there is none.
pub fn jit_map(symfs: &[PathBuf], path: &str) -> SymbolTable {
    let mut bytes = Vec::new();
    let found = in_symfs(symfs, Path::new(path), &[]).iter().find_map(|place| regular(place));
    found.map(|mut file| file.read_to_end(&mut bytes));
    SymbolTable::from_perf_map(&String::from_utf8_lossy(&bytes))
}

fn regular(path: &Path) -> Option<File> {
    path.is_file().then(|| open_without_waiting(path).ok())?
}

fn open(place: &Path) -> Option<Binary> {
    match regular(place) {
        Some(file) => Binary::from_file(&file).ok(),
        None => {
            let (archive, member) = place.to_str()?.split_once("!/")?;
            Binary::from_archive_member(&regular(Path::new(archive))?, member).ok()
        }
    }
}
