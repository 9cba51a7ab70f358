//! Which files on this machine may stand for the source files that a trace names.
//!
//! The names come from the trace, or from the debug info of a program that is not trusted, and the report may go back to
//! whoever supplied them. So a name such as `/root/.ssh/id_rsa` must find nothing. A file is taken only if, with every
//! link resolved, it is inside a folder that the user chose, is not hidden there, and is named like source code.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

const EXTENSIONS: &str = "c h cc cp cpp cxx c++ hh hp hpp hxx h++ inc inl ipp tcc tpp def ixx cppm cu cuh m mm s asm \
                          rs go zig d swift nim f for f77 f90 f95 f03 f08 ada adb ads pas ml hs kt cj pyx y l ispc";
const MOST_FILE_BYTES: u64 = 32 << 20;

/// The folders that source files may be taken from.
#[derive(Debug, Clone)]
pub struct SourceFolders {
    roots: Vec<PathBuf>,
    is_searched_through: bool,
}

impl SourceFolders {
    /// With none, the current folder is used. It may be `/` or a home, so it is not searched through.
    pub fn new(folders: &[PathBuf]) -> io::Result<Self> {
        let roots = match folders {
            [] => vec![fs::canonicalize(".")?],
            _ => folders.iter().map(fs::canonicalize).collect::<io::Result<_>>()?,
        };
        Ok(Self { roots, is_searched_through: !folders.is_empty() })
    }

    /// For each recorded path, the files that may be it, from the one whose path ends most like it.
    pub(super) fn find(&self, recorded: &[&str]) -> Vec<Vec<PathBuf>> {
        let recorded: Vec<Vec<&str>> = recorded.iter().map(|path| parts_of(path)).collect();
        let by_name = self.search_through(recorded.iter().filter_map(|parts| parts.last().copied()));
        let candidates = |parts: &Vec<&str>| {
            let endings = (0..parts.len()).map(|start| parts[start..].join("/"));
            let direct = endings.flat_map(|ending| self.roots.iter().map(move |root| root.join(&ending)));
            let as_recorded = PathBuf::from(format!("/{}", parts.join("/")));
            let searched = parts.last().and_then(|name| by_name.get(OsStr::new(name))).into_iter().flatten().cloned();
            let mut found: Vec<_> = (direct.chain([as_recorded]).chain(searched))
                .filter_map(|path| Some((Reverse(likeness(parts, &path)), self.allowed(&path)?)))
                .collect();
            found.sort();
            found.dedup();
            found
        };
        let all: Vec<_> = recorded.iter().map(candidates).collect();
        // A project's `src/lib.rs` must not stand for that of each of its dependencies too.
        let mut best = FxHashMap::default();
        for (likeness, path) in all.iter().flatten() {
            best.entry(path)
                .and_modify(|known: &mut Reverse<usize>| *known = *likeness.min(known))
                .or_insert(*likeness);
        }
        let own = |found: &Vec<(Reverse<usize>, PathBuf)>| {
            found.iter().filter(|(likeness, path)| best[path] == *likeness).map(|(_, path)| path.clone()).collect()
        };
        all.iter().map(own).collect()
    }

    fn allowed(&self, path: &Path) -> Option<PathBuf> {
        let path = path.canonicalize().ok().filter(|path| path.is_file() && is_source(path))?;
        let is_in = |root: &PathBuf| path.strip_prefix(root).is_ok_and(|rest| !rest.iter().any(is_hidden));
        self.roots.iter().any(is_in).then_some(path)
    }

    /// The files with these names, at any depth. Links to folders are not followed.
    fn search_through<'a>(&self, names: impl Iterator<Item = &'a str>) -> FxHashMap<&'a OsStr, Vec<PathBuf>> {
        let mut by_name: FxHashMap<_, _> = names.map(|name| (OsStr::new(name), Vec::new())).collect();
        let mut pending = if self.is_searched_through && !by_name.is_empty() { self.roots.clone() } else { Vec::new() };
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let name = entry.file_name();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.extend((!is_hidden(&name)).then(|| entry.path()));
                } else if let Some((&name, _)) = by_name.get_key_value(&*name) {
                    by_name.entry(name).or_default().push(entry.path());
                }
            }
        }
        by_name
    }
}

/// A file's text, unless it is too long or is not text.
pub fn read(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|file| file.len() <= MOST_FILE_BYTES)?;
    let bytes = fs::read(path).ok().filter(|bytes| !bytes.contains(&0))?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// With no `.` or `..`. A program that was built on Windows has backslashes.
fn parts_of(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts
}

/// In how many parts the two paths end alike.
fn likeness(parts: &[&str], path: &Path) -> usize {
    parts.iter().rev().zip(path.iter().rev()).take_while(|(part, other)| **part == *other).count()
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

fn is_source(path: &Path) -> bool {
    match path.extension() {
        Some(extension) => EXTENSIONS.split(' ').any(|known| extension.eq_ignore_ascii_case(known)),
        // As `<vector>`.
        None => path.iter().any(|part| part == "c++"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each recorded path finds first, with `project` as the source folder. `ROOT` is the folder above that.
    fn found(files: &[&str], links: &[(&str, &str)], recorded: &[&str]) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for file in files.iter().map(|file| root.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        links.iter().for_each(|(link, to)| std::os::unix::fs::symlink(root.join(to), root.join(link)).unwrap());
        let recorded: Vec<_> = recorded.iter().map(|path| path.replace("ROOT", root.to_str().unwrap())).collect();
        let recorded: Vec<_> = recorded.iter().map(String::as_str).collect();
        let found = SourceFolders::new(&[root.join("project")]).unwrap().find(&recorded);
        let first = |paths: &Vec<PathBuf>| Some(paths.first()?.strip_prefix(&root).unwrap().display().to_string());
        found.iter().map(|paths| first(paths).unwrap_or_default()).collect()
    }

    #[test]
    fn a_tree_that_was_built_elsewhere_is_matched_by_the_ends_of_its_paths() {
        let files = ["project/net/util.c", "project/disk/util.c", "project/deep/down/main.c"];
        let recorded = ["/build/out/../disk/util.c", r"C:\work\net\util.c", "main.c", "/build/absent.c"];
        assert_eq!(found(&files, &[], &recorded), [files[1], files[0], files[2], ""]);
    }

    #[test]
    fn a_file_stands_only_for_the_path_that_is_most_like_it() {
        let recorded = ["/registry/serde/src/lib.rs", "/home/project/src/lib.rs"];
        assert_eq!(found(&["project/src/lib.rs"], &[], &recorded), ["", "project/src/lib.rs"]);
    }

    #[test]
    fn a_trace_reaches_nothing_outside_the_folders_or_hidden_or_other_than_source() {
        let files = ["other/secret.c", "project/.git/hook.c", "project/key.pem", "project/token", "project/main.c"];
        let links =
            [("project/link.c", "other/secret.c"), ("project/out", "other"), ("project/key.c", "project/key.pem")];
        let recorded = [
            "ROOT/other/secret.c",
            "../other/secret.c",
            "link.c",
            "out/secret.c",
            ".git/hook.c",
            "ROOT/project/key.pem",
            "key.c",
            "token",
            "",
            "ROOT/project/main.c",
        ];
        assert_eq!(found(&files, &links, &recorded), ["", "", "", "", "", "", "", "", "", "project/main.c"]);
    }
}
