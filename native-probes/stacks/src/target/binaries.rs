//! Finds the files that a probe's path stands for. In two containers, one path is two files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hiprofiler_access::clock::boot_ns;
use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_text::{for_terminal, none_called};

use super::viewpoint::Viewpoint;
use super::{Files, proc_path};
use crate::Mapping;
use crate::probing::Found;

const MOST_FILES: usize = 64;
const FOLDERS: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// A binary, and where probes go in it.
#[derive(Debug)]
pub struct Probed {
    /// Open, so that no other can take its place.
    pub file: File,
    /// As its processes see it, with no links.
    pub path: String,
    /// What the helper says, which is not to be trusted.
    pub found: Found,
}

pub(crate) fn probe(
    files: &mut Files,
    (viewpoints, has_roots, own): (&[Viewpoint], bool, &Viewpoint),
    wanted: &str,
    is_usdt: bool,
    pattern: &str,
) -> Result<Vec<Probed>, ProbeError> {
    let (mut opened, mut seen, mut mapped_paths) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let mut add = |viewpoint: &Viewpoint, file: File, mapping: Option<Mapping>| {
        let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
        if seen.insert(identity(&file)) {
            opened.push((viewpoint.clone(), mapping.unwrap_or(Mapping { path, ..Mapping::default() }), file));
        }
    };
    let (places, mut is_found) = (places_of(wanted), false);
    for viewpoint in viewpoints {
        let mappings = Mapping::parse_maps(&fs::read(proc_path(viewpoint.pid, "maps")).unwrap_or_default());
        mapped_paths.extend(mappings.iter().filter(|it| it.inode.is_some()).map(|it| it.original_path().to_owned()));
        let mapped = mappings.into_iter().filter(|mapping| is_called(mapping.original_path(), wanted));
        let mapped =
            Vec::from_iter(mapped.filter_map(|it| Some((viewpoint.open_mapped(boot_ns(), &it).ok()?, Some(it)))));
        let stored = || places.iter().find_map(|place| viewpoint.open(place, |_| true).ok());
        let stored = (has_roots && (mapped.is_empty() || wanted.starts_with('/'))).then(stored).flatten();
        for (file, mapping) in mapped.into_iter().chain(stored.map(|file| (file, None))) {
            is_found = true;
            add(viewpoint, file, mapping);
        }
    }
    if !is_found || !has_roots {
        let stored = places.iter().find_map(|place| files.callers_rights.open(None, place, |_| true).ok());
        stored.into_iter().for_each(|file| add(own, file, None));
    }
    if opened.is_empty() {
        let known = neighbours(wanted, mapped_paths, files.callers_rights.uid == 0);
        return Err(ProbeError::new(ErrorKind::NotFound, none_called("binary", wanted, known)));
    } else if opened.len() > MOST_FILES {
        let message = format!("{wanted:?} is more than {MOST_FILES} files: choose fewer processes");
        return Err(ProbeError::new(ErrorKind::TooLarge, message));
    }
    let (mut probed, mut failure) = (Vec::new(), None);
    for (viewpoint, mapping, file) in opened {
        let path = mapping.original_path().to_string_lossy().into_owned();
        match files.probe(&viewpoint, mapping, &file, is_usdt, pattern) {
            Ok(found) => probed.push(Probed { file, path, found }),
            Err(why) => failure = failure.or(Some(for_terminal(&format!("in {path}: {why}")).into_owned())),
        }
    }
    failure.filter(|_| probed.is_empty()).map_or(Ok(probed), |why| Err(ProbeError::new(ErrorKind::NotFound, why)))
}

/// Containers of one image share its files under different devices, and a second probe there would count each call twice.
fn identity(file: &File) -> Option<(u64, u64, i64, i64)> {
    let (it, is_overlay) =
        (file.metadata().ok()?, rustix::fs::fstatfs(file).ok()?.f_type as u32 == super::identity::OVERLAYFS);
    Some((if is_overlay { 0 } else { it.dev() }, it.ino(), it.ctime(), it.ctime_nsec()))
}

/// `libc` is `libc.so.6` and `libc-2.31.so`, and not `libcap.so`.
fn is_called(path: &Path, wanted: &str) -> bool {
    let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(wanted));
    let is_version =
        |rest: &str| rest.strip_prefix('-').is_some_and(|it| it.starts_with(|it: char| it.is_ascii_digit()));
    path == Path::new(wanted) || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(".so") || is_version(rest))
}

/// Where a program or a library of this name may be, the likeliest first.
pub fn places_of(wanted: &str) -> Vec<PathBuf> {
    if wanted.starts_with('/') {
        return vec![wanted.into()];
    }
    let triplet = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let libraries = [&triplet, "/usr/lib64", "/usr/local/lib", "/usr/lib"].map(fs::read_dir);
    let libraries = libraries.into_iter().flatten().flatten().flatten().map(|entry| entry.path());
    // With a version, since `libc.so` is a linker's script.
    let libraries = libraries.filter(|path| is_called(path, wanted) && path.to_string_lossy().contains(".so."));
    FOLDERS
        .iter()
        .map(|folder| Path::new(folder).join(wanted))
        .filter(|_| !wanted.contains('/'))
        .chain(libraries)
        .collect()
}

/// The names that may have been meant.
fn neighbours(wanted: &str, mapped: BTreeSet<PathBuf>, may_list: bool) -> Vec<String> {
    let folder = Path::new(wanted).parent().filter(|folder| may_list && folder.is_absolute());
    let beside = folder.into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let name = |path: PathBuf| match path.file_name().filter(|_| !wanted.starts_with('/')) {
        Some(name) => name.to_string_lossy().into_owned(),
        None => path.to_string_lossy().into_owned(),
    };
    mapped.into_iter().chain(beside).map(name).collect()
}
