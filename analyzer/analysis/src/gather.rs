//! Copies a recording's binaries into a folder that `--symfs` reads.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hiprofiler_symbols::{cache_path, find_binary};

use crate::Stacks;

/// What [`gather`] did.
#[derive(Debug, Default)]
pub struct Gathered<'a> {
    /// The paths of the binaries that are now in the folder.
    pub copied: Vec<&'a str>,
    /// Those of which neither this machine nor `symfs` has the same build.
    pub missing: Vec<&'a str>,
}

/// Copies each binary that a stack passes through, and its debug file, by build id. A trace can name any path, so a file is copied only if
/// it has the build id that was recorded.
pub fn gather<'a>(stacks: &Stacks<'a>, symfs: &[PathBuf], folder: &Path) -> Result<Gathered<'a>> {
    let mut gathered = Gathered::default();
    let files = stacks.binaries.iter().filter(|it| it.path.starts_with('/') && !it.path.starts_with("/tmp/perf-"));
    for wanted in files {
        let Some(binary) =
            find_binary(symfs, wanted.path, &wanted.build_id, false).filter(|_| wanted.build_id.len() > 1)
        else {
            gathered.missing.push(wanted.path);
            continue;
        };
        let to = cache_path(folder, wanted.path, binary.build_id());
        let debug = binary.companions().iter().max_by_key(|companion| companion.bytes().len());
        for (to, file) in
            debug.map(|debug| (to.with_added_extension("debug"), debug)).into_iter().chain([(to, &binary)])
        {
            // Through another name, since the folder may be in `symfs`, and the file the very one that is mapped.
            let draft = to.with_added_extension("part");
            let copy = || {
                fs::create_dir_all(to.parent().unwrap_or(folder))?;
                fs::write(&draft, file.bytes()).and_then(|()| fs::rename(&draft, &to))
            };
            copy().with_context(|| format!("cannot write {}", to.display()))?;
        }
        gathered.copied.push(wanted.path);
    }
    Ok(gathered)
}
