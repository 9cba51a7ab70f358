//! The probe that serves the statistics in /proc and /sys, as raw bytes.
//!
//! A path must be in its shortest form, match the plugin's grant, and be on the probe's own allow-list. Files are
//! opened beneath /proc or /sys, with no magic link followed.

mod first_thread;
mod path;
mod rights;

use std::fs::File;
use std::io::{self, Read};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use hiprofiler_access::{Access, ErrorKind, ProbeError};
use rustix::fs::{FileType, OFlags};

use hiprofiler_served as allow_list;
use path::Place;

/// The most that one file may hold.
pub const MAX_FILE_BYTES: usize = 32 << 20;

/// The kernel writes these files of a process in one piece, so a short read is their end. That saves one system
/// call in four. Other files come a page at a time.
const WRITTEN_AT_ONCE: [&str; 6] = ["status", "stat", "cmdline", "oom_score_adj", "io", "smaps_rollup"];

/// Serves files to one plugin in one capture.
pub struct FileProbe {
    access: Access,
    proc: Dir,
    /// A container may have none.
    sys: Option<Dir>,
    chunk: Box<[u8]>,
}

impl FileProbe {
    /// Fails when /proc is not mounted.
    pub fn new(access: Access) -> Result<Self, ProbeError> {
        let open = |folder| Dir::open_ambient_dir(folder, ambient_authority());
        let proc = open("/proc").map_err(|error| ProbeError::from_io("open /proc", error))?;
        if !rustix::fs::fstatfs(&proc).is_ok_and(|system| system.f_type == rustix::fs::PROC_SUPER_MAGIC) {
            return Err(ProbeError::new(ErrorKind::Unsupported, "/proc is not mounted: mount -t proc proc /proc"));
        }
        Ok(Self { access, proc, sys: open("/sys").ok(), chunk: vec![0; 64 << 10].into() })
    }

    /// Reads one whole file.
    pub fn read(&mut self, path: &str) -> Result<Vec<u8>, ProbeError> {
        let place = Place::of(path)?;
        self.check_file(path)?;
        let at_once = matches!(place, Place::Process { rest, .. } if WRITTEN_AT_ONCE.contains(&rest));
        let mut chunk = std::mem::take(&mut self.chunk);
        let mut read = |path: &str, place: Place| {
            self.with_open(path, place, false, |file| read_all(file, &mut chunk, at_once))?.ok_or_else(|| {
                ProbeError::new(ErrorKind::TooLarge, format!("{path} holds more than {} MiB", MAX_FILE_BYTES >> 20))
            })
        };
        let mut bytes = read(path, place);
        if let Place::Process { pid, thread: None, rest, .. } = place
            && bytes.as_ref().ok().is_none_or(|bytes| first_thread::may_have_exited(rest, bytes))
            && let Some(living) = first_thread::stand_in(pid, rest, read)
        {
            bytes = living.map(|living| first_thread::join(rest, bytes.as_deref().unwrap_or_default(), living));
        }
        self.chunk = chunk;
        bytes
    }

    /// The sorted names in a folder that are, or lead to, files that the plugin may read.
    pub fn list(&mut self, folder: &str) -> Result<Vec<String>, ProbeError> {
        let place = Place::of(folder)?;
        if !self.leads_through(folder) {
            return Err(ProbeError::denied(format!("{folder:?} holds no file that the plugin may read")));
        }
        let read_names = |file: File| {
            let mut names = Vec::new();
            for entry in rustix::fs::Dir::new(file)? {
                let entry = entry?;
                // A name that is not UTF-8 could not be asked for.
                let Ok(name) = entry.file_name().to_str() else { continue };
                if self.shows(&format!("{folder}/{name}"), entry.file_type()) {
                    names.push(name.to_owned());
                }
            }
            Ok(names)
        };
        let list = |path: &str, place: Place| self.with_open(path, place, true, read_names);
        let mut names = list(folder, place);
        if let Place::Process { pid, thread: None, rest, .. } = place
            && names.as_ref().ok().is_none_or(Vec::is_empty)
        {
            names = first_thread::stand_in(pid, rest, list).unwrap_or(names);
        }
        let mut names = names?;
        names.sort_unstable();
        Ok(names)
    }

    fn check_file(&self, path: &str) -> Result<(), ProbeError> {
        if !self.access.granted.files.iter().any(|pattern| pattern.matches(path)) {
            return Err(ProbeError::denied(format!("{path:?} is not among the files that the plugin was granted")));
        }
        rights::check_needs(&self.access, allow_list::find(path).ok_or_else(|| not_served(path))?, path)
    }

    fn leads_through(&self, folder: &str) -> bool {
        self.access.granted.files.iter().any(|pattern| pattern.leads_through(folder))
            && allow_list::leads_through(folder)
    }

    fn shows(&self, path: &str, kind: FileType) -> bool {
        match Place::of(path) {
            Err(_) => false,
            Ok(Place::Process { pid, rest: ".", .. }) => {
                let in_scope = || rights::pin(pid).and_then(|process| self.access.check_process(&process)).is_ok();
                self.leads_through(path) && (self.access.sees_all_processes() || in_scope())
            }
            Ok(_) => {
                let leads_on = kind != FileType::RegularFile && self.leads_through(path);
                leads_on || (kind != FileType::Directory && self.check_file(path).is_ok())
            }
        }
    }

    /// Opens a file or folder whose name has been checked, holds it to the remaining rules, and hands it to `work`.
    fn with_open<T>(
        &self,
        path: &str,
        place: Place,
        is_folder: bool,
        work: impl FnOnce(File) -> io::Result<T>,
    ) -> Result<T, ProbeError> {
        let failed = |error: io::Error| match rustix::io::Errno::from_io_error(&error) {
            // The device or cgroup was removed while its file was open.
            Some(rustix::io::Errno::NODEV) => ProbeError::new(ErrorKind::NotFound, format!("{path} has been removed")),
            _ => ProbeError::from_io(format_args!("read {path}"), error),
        };
        let check_modes = |path| self.access.guest.map_or(Ok(()), |guest| rights::check_modes(guest, path));
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY | if is_folder { OFlags::DIRECTORY } else { OFlags::empty() };
        let open = |root: &Dir, rest: &str| {
            let file = root.open_with(rest, OpenOptions::new().read(true).custom_flags(flags.bits() as i32));
            file.map(cap_std::fs::File::into_std)
        };
        match place {
            Place::Process { pid, thread, rest, .. } if !self.access.sees_all_processes() => {
                let task = rights::pin(pid)?;
                rights::check_task(&self.access, &task, thread)?;
                check_modes(path)?;
                let file = task.open_relative_flags(rest, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC);
                let result = work(file.map_err(|error| rights::from_procfs(path, error))?).map_err(failed)?;
                if self.access.guest.is_some() {
                    // It may have run a set-user-id program in the meantime.
                    rights::check_task(&self.access, &task, thread)?;
                }
                Ok(result)
            }
            Place::Process { in_proc: rest, .. } | Place::Proc { rest } => {
                check_modes(path)?;
                open(&self.proc, rest).and_then(work).map_err(failed)
            }
            Place::Sys { rest } => {
                let sys = self.sys.as_ref().ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
                let resolved = sys.canonicalize(rest).map_err(failed)?;
                let resolved = resolved.to_str().ok_or_else(|| not_served(path))?;
                let target = format!("/sys/{resolved}");
                if resolved != rest && !link_is_served(path, &target, is_folder) {
                    return Err(not_served(path));
                }
                check_modes(&target)?;
                open(sys, resolved).and_then(work).map_err(failed)
            }
        }
    }
}

fn link_is_served(path: &str, target: &str, is_folder: bool) -> bool {
    if is_folder {
        return allow_list::leads_through(target.trim_end_matches("/."));
    }
    allow_list::may_go_through_links(path) && allow_list::find(target) == allow_list::find(path)
}

fn not_served(path: &str) -> ProbeError {
    ProbeError::denied(format!("{path:?} is not a file that hiprofiler serves to plugins: see docs/file-probe.md"))
}

/// `None` when the file is over the limit. Its size cannot be asked for: these files report none, or a page.
fn read_all(mut file: impl Read, chunk: &mut [u8], at_once: bool) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    loop {
        let count = match file.read(chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            other => other?,
        };
        if bytes.len() + count > MAX_FILE_BYTES {
            return Ok(None);
        }
        bytes.extend_from_slice(&chunk[..count]);
        if count == 0 || (at_once && count < chunk.len()) {
            return Ok(Some(bytes));
        }
    }
}

#[test]
fn a_file_may_fill_the_limit_and_not_pass_it() {
    let read = |size: usize| read_all(io::repeat(1).take(size as u64), &mut [0; 1 << 16], true).unwrap();
    assert_eq!(read(MAX_FILE_BYTES).map(|bytes| bytes.len()), Some(MAX_FILE_BYTES));
    assert_eq!(read(MAX_FILE_BYTES + 1), None);
}
