//! How each process sees the file system. It is kept, and handed down to children, for those that end at once.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};

use super::identity::is_as_mapped;
use super::rights::{Rights, reopen};
use super::wall_time;
use crate::Mapping;

#[derive(Debug, Clone)]
pub(crate) struct Viewpoint {
    pub(super) pid: u32,
    /// 0 if not known.
    pub(super) started_ns: u64,
    /// Its pid in its own namespace.
    own_pid: u32,
    root: Option<Arc<OwnedFd>>,
    rights: Rights,
}

impl Viewpoint {
    /// Opens the very file that was mapped at that time. If the mapping has only a build id, that is still to be checked.
    pub(super) fn open_mapped(&self, time_ns: u64, mapping: &Mapping) -> io::Result<File> {
        let is_right = |is_still_mapped| {
            move |file: &File| match mapping.inode {
                Some(inode) => is_as_mapped(file, inode, wall_time(time_ns), is_still_mapped),
                None => !mapping.build_id.is_empty(),
            }
        };
        let through_proc = |link: String| reopen(open_link(self.pid, &link)?, is_right(true));
        let mut opened = through_proc(format!("map_files/{:x}-{:x}", mapping.start, mapping.end));
        if mapping.inode.is_some() {
            // Unlike map_files, this is open to the process's owner.
            opened = opened.or_else(|_| through_proc("exe".into()));
        }
        opened.or_else(|_| self.open(mapping.original_path(), is_right(false)))
    }

    /// The same for a file that the process goes on writing, and may not have kept mapped.
    pub(super) fn open_growing(&self, mapping: &Mapping) -> io::Result<File> {
        let is_right =
            |file: &File| file.metadata().is_ok_and(|it| Some(it.ino()) == mapping.inode.map(|inode| inode.number));
        let link = open_link(self.pid, &format!("map_files/{:x}-{:x}", mapping.start, mapping.end));
        link.and_then(|link| reopen(link, is_right)).or_else(|_| self.open(mapping.original_path(), is_right))
    }

    /// Opens a file in its root, or else in ours: a path in /proc/PID/maps is as we see it, where we can.
    pub(super) fn open(&self, path: &Path, accepts: impl Fn(&File) -> bool) -> io::Result<File> {
        match self.root.as_deref().map(|root| self.rights.open(Some(root), path, &accepts)) {
            Some(Ok(file)) => Ok(file),
            _ => self.rights.open(None, path, accepts),
        }
    }

    /// Refuses a map that another user planted, or that an earlier process with this pid left behind.
    pub(super) fn open_jit_map(&mut self) -> io::Result<File> {
        /// Files' times, and a process's start, are known only to a tick.
        const SLACK: Duration = Duration::from_millis(50);
        // A server's worker often becomes another user, with no `exec`, before it compiles.
        let is_same_process = |started_ns: u64| started_ns <= self.started_ns + SLACK.as_nanos() as u64;
        if let Some((rights, _)) =
            read_status(self.pid).filter(|_| read_start_ns(self.pid).is_some_and(is_same_process))
        {
            self.rights = rights;
        }
        let is_its_own = |file: &File| {
            file.metadata().is_ok_and(|metadata| {
                let is_recent = metadata.modified().is_ok_and(|time| time + SLACK >= wall_time(self.started_ns));
                is_recent && [0, self.rights.uid].contains(&metadata.uid())
            })
        };
        let path = format!("/tmp/perf-{}.map", self.own_pid);
        match self.own_pid == self.pid {
            true => self.open(Path::new(&path), is_its_own),
            false => self.rights.open(self.root.as_deref(), Path::new(&path), is_its_own),
        }
    }
}

/// A process's entry in /proc. Once its main thread has ended, only the other threads' folders describe it.
pub(crate) fn proc_path(pid: u32, name: &str) -> String {
    let has_ended =
        |id: u32| std::fs::read_link(format!("/proc/{id}/root")).is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
    let live_thread = || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
        threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(|&tid| !has_ended(tid))
    };
    // Not /proc/PID/task/TID, which has no map_files.
    format!("/proc/{}/{name}", has_ended(pid).then(live_thread).flatten().unwrap_or(pid))
}

fn open_link(pid: u32, link: &str) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(proc_path(pid, link), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

#[derive(Default)]
pub(crate) struct Viewpoints {
    /// With whether it was read from the process itself.
    known: FxHashMap<u32, (Viewpoint, bool)>,
    exits_ns: FxHashMap<u32, u64>,
    /// By mount namespace, device and inode, so that a thousand processes cost one descriptor.
    roots: FxHashMap<[u64; 3], Weak<OwnedFd>>,
}

impl Viewpoints {
    pub(crate) fn get(&mut self, pid: u32) -> Viewpoint {
        match self.known.get(&pid) {
            Some((viewpoint, true)) => viewpoint.clone(),
            _ => self.refresh(pid),
        }
    }

    pub(crate) fn refresh(&mut self, pid: u32) -> Viewpoint {
        let unknown = Viewpoint { pid, started_ns: 0, own_pid: pid, root: None, rights: Rights::NOBODY };
        let mut viewpoint = self.known.remove(&pid).map_or(unknown, |(viewpoint, _)| viewpoint);
        if let Some((rights, own_pid)) = read_status(pid) {
            (viewpoint.rights, viewpoint.own_pid) = (rights, own_pid);
            viewpoint.root = self.root_of(pid).ok().or(viewpoint.root);
        }
        if viewpoint.started_ns == 0 {
            viewpoint.started_ns = read_start_ns(pid).unwrap_or(0);
        }
        self.known.insert(pid, (viewpoint.clone(), true));
        viewpoint
    }

    fn root_of(&mut self, pid: u32) -> io::Result<Arc<OwnedFd>> {
        let root = open_link(pid, "root")?;
        let status = rustix::fs::fstat(&root)?;
        let namespace = std::fs::metadata(proc_path(pid, "ns/mnt"))?.ino();
        // The mount too, since a namespace's number is reused once it is gone.
        let mount = rustix::fs::statx(&root, "", rustix::fs::AtFlags::EMPTY_PATH, rustix::fs::StatxFlags::MNT_ID);
        let place = namespace << 32 ^ mount.map_or(0, |mount| mount.stx_mnt_id);
        let shared = self.roots.entry([place, status.st_dev, status.st_ino]).or_default();
        let root = shared.upgrade().unwrap_or_else(|| Arc::new(root));
        *shared = Arc::downgrade(&root);
        Ok(root)
    }

    /// It is read again when it is next needed.
    pub(crate) fn exec(&mut self, pid: u32) {
        self.known.entry(pid).and_modify(|(_, is_read)| *is_read = false);
    }

    /// By the time that it is read the process may have gone, and it may have given up the rights that it inherited.
    pub(crate) fn put_off(&mut self, pid: u32) {
        if let Some((viewpoint, false)) = self.known.get_mut(&pid) {
            viewpoint.rights = Rights::NOBODY;
        }
    }

    pub(crate) fn fork(&mut self, parent: u32, child: u32, time_ns: u64, reads_parent: bool) {
        let known = self.known.get(&parent).filter(|_| !reads_parent).map(|(viewpoint, _)| viewpoint.clone());
        let parents = known.unwrap_or_else(|| self.get(parent));
        let inherited = Viewpoint { pid: child, own_pid: child, started_ns: time_ns, ..parents };
        self.known.insert(child, (inherited, false));
        self.exits_ns.remove(&child);
    }

    pub(crate) fn exit(&mut self, pid: u32, time_ns: u64) {
        self.exits_ns.insert(pid, time_ns);
    }

    /// Forgets and returns the processes that are gone. Other threads may outlive the main one.
    pub(crate) fn take_ended_before(&mut self, time_ns: u64) -> Vec<u32> {
        let is_gone = |pid: &u32, exit_ns: &mut u64| *exit_ns < time_ns && !Path::new(&format!("/proc/{pid}")).exists();
        let ended: Vec<u32> = self.exits_ns.extract_if(is_gone).map(|(pid, _)| pid).collect();
        for pid in &ended {
            self.known.remove(pid);
        }
        self.roots.retain(|_, root| root.strong_count() > 0);
        ended
    }
}

fn read_text(path: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into())
}

fn read_status(pid: u32) -> Option<(Rights, u32)> {
    let status = read_text(&proc_path(pid, "status"))?;
    let numbers = |key: &str| -> Vec<u32> {
        let line = status.split('\n').find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        line.split_ascii_whitespace().filter_map(|number| number.parse().ok()).collect()
    };
    // The last of the four ids is the one for files.
    let rights = Rights { uid: numbers("Uid:").pop()?, gid: numbers("Gid:").pop()?, groups: numbers("Groups:") };
    Some((rights, numbers("NStgid:").pop().unwrap_or(pid)))
}

fn read_start_ns(pid: u32) -> Option<u64> {
    hiprofiler_access::task::start_ticks(pid).map(hiprofiler_access::clock::start_ns)
}
