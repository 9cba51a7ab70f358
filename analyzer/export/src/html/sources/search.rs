//! Which files on this machine may stand for the source files that a trace names.
//!
//! The names come from the trace, or from the debug info of a program that is not trusted, and the report may go back to
//! whoever supplied them. So a name such as `/root/.ssh/id_rsa` must find nothing. A file is taken only if, with every
//! link resolved, it is inside a folder that the user chose, is not hidden there, and is named like source code.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

const EXTENSIONS: &str = "c h cc cp cpp cxx c++ hh hp hpp hxx h++ inc inl ipp tcc tpp def ixx cppm cu cuh m mm s asm \
                          rs go zig d swift nim f for f77 f90 f95 f03 f08 ada adb ads pas ml hs kt cj pyx y l ispc \
                          py js mjs cjs jsx ts mts cts tsx java scala groovy clj rb php lua";
const MOST_FILE_BYTES: u64 = 32 << 20;
/// Paths that end alike in this many parts are of one file.
const CERTAIN_PARTS: usize = 3;
/// Where toolchains and dependencies are, whose files often have the same names as a project's.
const FOREIGN_FOLDERS: [&str; 4] = ["rustc", "rustlib", ".cargo", "sysroot"];

/// A file that may be read.
pub struct Found {
    pub path: PathBuf,
    /// If not, little more than its name agrees.
    pub is_certain: bool,
}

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

    /// For each recorded path, the file whose path ends most like it. The wrong text is worse than none.
    pub(super) fn find(&self, recorded: &[&str]) -> Vec<Option<Found>> {
        let recorded: Vec<Vec<&str>> = recorded.iter().map(|path| parts_of(path)).collect();
        let by_name = self.search_through(recorded.iter().filter_map(|parts| parts.last().copied()));
        let namesakes = |parts: &[&str]| parts.last().and_then(|name| by_name.get(OsStr::new(name))).cloned();
        let all: Vec<_> = recorded.iter().map(|parts| self.best(parts, namesakes(parts).unwrap_or_default())).collect();
        // A project's `src/lib.rs` must not stand for that of each of its dependencies too.
        let mut most = FxHashMap::<PathBuf, usize>::default();
        for (likeness, found) in all.iter().flatten() {
            let most = most.entry(found.path.clone()).or_default();
            *most = *likeness.max(most);
        }
        let own = |(likeness, found): (usize, Found)| (most[&found.path] == likeness).then_some(found);
        all.into_iter().map(|best| best.and_then(own)).collect()
    }

    /// With the number of parts in which it agrees.
    fn best(&self, parts: &[&str], namesakes: Vec<PathBuf>) -> Option<(usize, Found)> {
        let rated = |path: PathBuf| Some((likeness(parts, &path), self.allowed(&path)?));
        let endings = (0..parts.len()).map(|start| parts[start..].join("/"));
        let direct = endings.flat_map(|ending| self.roots.iter().map(move |root| root.join(&ending)));
        let direct = [Path::new("/").join(parts.join("/"))].into_iter().chain(direct).find_map(rated);

        let mut namesakes: Vec<_> = namesakes.into_iter().filter_map(rated).collect();
        namesakes.sort();
        namesakes.dedup();
        let deeper = namesakes.pop().filter(|best| namesakes.last().is_none_or(|next| next.0 < best.0));
        let (likeness, path) = deeper.into_iter().chain(direct).max_by_key(|&(likeness, _)| likeness)?;

        let is_certain = likeness >= CERTAIN_PARTS || (likeness > 1 && likeness == parts.len());
        let is_foreign =
            parts.iter().any(|part| FOREIGN_FOLDERS.contains(part)) || parts.starts_with(&["usr", "include"]);
        (is_certain || !is_foreign).then_some((likeness, Found { path, is_certain }))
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

    /// What each recorded path finds, with `project` as the source folder. `ROOT` is the folder above that.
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
        let shown = |found: Found| found.path.strip_prefix(&root).unwrap().display().to_string();
        found.into_iter().map(|found| found.map(shown).unwrap_or_default()).collect()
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
    fn a_name_that_several_files_have_or_that_is_the_toolchains_finds_nothing() {
        let files = ["project/a/mod.rs", "project/b/mod.rs", "project/src/map.rs"];
        assert_eq!(found(&files, &[], &["/build/c/mod.rs", "/rustc/1f/library/core/src/map.rs"]), ["", ""]);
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
