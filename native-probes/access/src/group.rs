//! Who is in a cgroup, a unit, a container or a family. /proc says it alike for cgroup v1, v2 and both together.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use hiprofiler_manifest::Group;

use crate::{ErrorKind, ProbeError, task};

const MOUNTS: &str = "/sys/fs/cgroup";
/// Parents are read one after another, so they may seem to form a circle.
const MOST_ANCESTORS: usize = 4096;

/// A process's cgroups, each path once. The root is left out unless it is the only one, and v2's comes first.
pub fn cgroups_of(pid: u32) -> Vec<String> {
    let text = task::living_thread(pid).and_then(|tid| task::read_text(tid, "cgroup")).unwrap_or_default();
    let (mut paths, mut seen) =
        (Vec::from_iter(text.lines().rev().filter_map(|it| it.splitn(3, ':').nth(2))), BTreeSet::new());
    paths.retain(|path| seen.insert(*path));
    paths.retain(|path| *path != "/" || seen.len() == 1);
    paths.into_iter().map(String::from).collect()
}

/// The process's parent. `None` once it has gone, and for the first.
pub fn parent_of(pid: u32) -> Option<u32> {
    task::Status::read(pid)?.value("PPid")?.parse().ok().filter(|&parent| parent != 0)
}

/// Whether a process that runs is in the group.
pub fn has(group: &Group, pid: u32) -> bool {
    has_by_parents(group, pid, parent_of)
}

fn has_by_parents(group: &Group, pid: u32, mut parent_of: impl FnMut(u32) -> Option<u32>) -> bool {
    match group {
        Group::Family(roots) => {
            let mut line = std::iter::successors(Some(pid), |&child| parent_of(child)).take(MOST_ANCESTORS);
            line.any(|member| roots.contains(&member)) && task::living_thread(pid).is_some()
        }
        _ => cgroups_of(pid).iter().any(|path| group.has_cgroup(path)),
    }
}

/// Those that run now, besides hiprofiler's own, which may have been started inside it.
pub fn members(group: &Group) -> Vec<u32> {
    let mut parents = BTreeMap::new();
    let mut has = |pid| has_by_parents(group, pid, |child| *parents.entry(child).or_insert_with(|| parent_of(child)));
    task::numbers_in("/proc").filter(|&pid| has(pid) && !task::is_profiler(pid, None)).collect()
}

/// Reads a group's name. A cgroup may also be given by its folder.
pub fn parse(text: &str) -> Result<Group, ProbeError> {
    let group = text.parse().map_err(|fault: String| ProbeError::new(ErrorKind::Invalid, fault))?;
    let Group::Cgroup(path) = &group else { return Ok(group) };
    let Ok(folder) = fs::canonicalize(path).map(|it| it.to_string_lossy().into_owned()) else { return Ok(group) };
    let inside =
        hierarchies().into_iter().find_map(|root| Some(Path::new(&folder).strip_prefix(root).ok()?.to_owned()));
    Ok(inside.map_or(group, |path| Group::Cgroup(format!("/{}", path.display()))))
}

/// Fails, with the nearest names, for a group that does not exist. An empty one does: its service may be restarting.
pub fn check(group: &Group) -> Result<(), ProbeError> {
    if let Group::Family(roots) = group {
        let absent = roots.iter().find(|&&pid| task::living_thread(pid).is_none());
        return absent
            .map_or(Ok(()), |pid| Err(ProbeError::new(ErrorKind::NotFound, format!("there is no process {pid}"))));
    }
    let mut paths = BTreeSet::from_iter(task::numbers_in("/proc").flat_map(cgroups_of));
    hierarchies().iter().for_each(|root| list_below(Path::new(root), "", &mut paths));
    let (kind, name) = group.parts();
    let found =
        BTreeSet::from_iter(paths.iter().filter(|path| group.has_cgroup(path)).map(|path| group.name_for(path)));
    let ids = Vec::from_iter(found.iter().flatten().filter(|id| id.starts_with(&name)));
    match group {
        _ if found.is_empty() => {
            let known = paths.iter().filter_map(|path| group.name_for(path));
            Err(ProbeError::new(ErrorKind::NotFound, hiprofiler_text::none_called(kind, &name, known)))
        }
        Group::Container(_) if ids.len() > 1 => Err(ProbeError::new(
            ErrorKind::Invalid,
            format!("{} containers have an id that begins with {name}: give more of it", ids.len()),
        )),
        _ => Ok(()),
    }
}

fn hierarchies() -> Vec<String> {
    let has_processes = |folder: &String| Path::new(folder).join("cgroup.procs").exists();
    let inside =
        fs::read_dir(MOUNTS).into_iter().flatten().flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
    match has_processes(&MOUNTS.into()) {
        true => vec![MOUNTS.into()],
        false => inside.map(|it| it.path().to_string_lossy().into_owned()).filter(has_processes).collect(),
    }
}

fn list_below(folder: &Path, path: &str, paths: &mut BTreeSet<String>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            let path = format!("{path}/{}", entry.file_name().to_string_lossy());
            list_below(&entry.path(), &path, paths);
            paths.insert(path);
        }
    }
}
