//! One process: its identity, memory and mappings.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use hiprofiler_access::{ErrorKind, ProbeError, task};
use procfs::process::Process;
use rustix::fs::{Mode, OFlags};

use crate::abi::Abi;

/// Follows the name of the program that `hiprofiler record` holds before `exec`.
const LAUNCHER_FLAG: &[u8] = b"--internal-launcher";

/// Pinned, so that a later process with the same pid is never mistaken for it.
pub struct Target {
    pub pid: u32,
    pub process: Process,
    folder: OwnedFd,
}

/// A line of /proc/PID/maps.
pub type Area = hiprofiler_maps::Area<String>;

impl Target {
    pub fn open(pid: u32) -> Result<Self, ProbeError> {
        let missing = || ProbeError::new(ErrorKind::NotFound, format!("there is no process {pid}: check the pid"));
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => missing(),
            _ => ProbeError::from_io(format_args!("look at process {pid}"), error),
        };
        let folder = File::open(format!("/proc/{pid}")).map_err(unreadable)?.into();
        let process = Process::new(pid as i32).map_err(|error| match error {
            procfs::ProcError::NotFound(_) => missing(),
            other => unreadable(io::Error::other(other)),
        })?;
        let target = Self { pid, folder, process };
        match target.status("status", "Tgid").ok_or_else(missing)? {
            tgid if tgid == pid.to_string() => Ok(target),
            tgid => Err(ProbeError::new(ErrorKind::Invalid, format!("{pid} is a thread: give its process, {tgid}"))),
        }
    }

    pub fn file(&self, name: &str, access: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(self.folder.as_fd(), name, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(name, OFlags::RDONLY)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.read(name).unwrap_or_default()).into_owned()
    }

    /// One value of a status file.
    pub fn status(&self, file: &str, key: &str) -> Option<String> {
        self.text(file).split('\n').find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
    }

    pub fn thread_status(&self, tid: u32, key: &str) -> Option<String> {
        self.status(&format!("task/{tid}/status"), key)
    }

    /// Whether a value that is a set of bits, such as of signals, has this one.
    pub fn thread_has_bit(&self, tid: u32, key: &str, bit: i32) -> bool {
        self.thread_status(tid, key)
            .and_then(|set| u64::from_str_radix(&set, 16).ok())
            .is_some_and(|set| set >> bit & 1 == 1)
    }

    pub fn name(&self) -> String {
        self.text("comm").trim_end_matches('\n').to_owned()
    }

    /// Whether its comm or its argv[0], with or without the folder, is `name`.
    pub fn is_named(&self, name: &str) -> bool {
        let arguments = self.text(&self.of_program("cmdline"));
        task::is_named(name, &self.name(), arguments.split('\0').next().unwrap_or_default())
    }

    pub fn is_held_launcher(&self) -> bool {
        self.read("cmdline").is_ok_and(|line| line.split(|&byte| byte == 0).nth(1) == Some(LAUNCHER_FLAG))
    }

    /// A thread that still has the process's memory. The first may have exited, or be about to be replaced by an `exec`.
    pub fn live_thread(&self) -> Option<u32> {
        let is_live = |&tid: &u32| self.thread_status(tid, "VmSize").is_some();
        Some(self.pid).filter(is_live).or_else(|| self.threads().into_iter().chain([self.pid]).find(is_live))
    }

    /// The name of a file that describes what all its threads share.
    pub fn of_program(&self, name: &str) -> String {
        format!("task/{}/{name}", self.live_thread().unwrap_or(self.pid))
    }

    pub fn is_alive(&self) -> bool {
        self.live_thread().is_some()
    }

    /// Its anonymous memory alone.
    pub fn resident_bytes(&self) -> Option<u64> {
        Some(self.status(&self.of_program("status"), "RssAnon")?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
    }

    pub fn threads(&self) -> Vec<u32> {
        numbered_entries(&format!("/proc/{}/task", self.pid))
    }

    /// The id that one of its threads has in its own pid namespace.
    pub fn own_id_of(&self, tid: u32) -> u32 {
        let ids = self.thread_status(tid, "NSpid");
        ids.and_then(|ids| ids.rsplit('\t').next()?.parse().ok()).unwrap_or(tid)
    }

    /// The kernel gives each program a new one.
    pub fn auxiliary_vector(&self) -> Vec<u8> {
        self.read(&self.of_program("auxv")).unwrap_or_default()
    }

    pub fn abi(&self) -> Abi {
        Abi::of_auxiliary(&self.auxiliary_vector())
    }

    /// An entry of the auxiliary vector. Zero if there is none.
    pub fn auxiliary(&self, key: impl Into<u64>) -> u64 {
        let (vector, key) = (self.auxiliary_vector(), key.into());
        let words = Abi::of_auxiliary(&vector).words(&vector);
        words.chunks_exact(2).find(|entry| entry[0] == key).map_or(0, |entry| entry[1])
    }

    pub fn areas(&self) -> Vec<Area> {
        let maps = self.read(&self.of_program("maps")).unwrap_or_default();
        hiprofiler_maps::parse(&maps).map(hiprofiler_maps::Area::into_text).collect()
    }

    /// The memory of the program that it runs now. After an `exec`, nothing can be read or written through it.
    pub fn memory(&self) -> io::Result<Memory> {
        self.file(&self.of_program("mem"), OFlags::RDWR).map(|file| Memory { file, abi: self.abi() })
    }

    /// `why` follows "cannot hook process 1 (name):".
    pub fn refusal(&self, kind: ErrorKind, why: impl std::fmt::Display) -> ProbeError {
        ProbeError::new(kind, format!("cannot hook process {} ({:?}): {why}", self.pid, self.name()))
    }
}

pub fn numbered_entries(folder: &str) -> Vec<u32> {
    task::numbers_in(folder).collect()
}

/// Writes go through to read-only pages, as a debugger's do.
pub struct Memory {
    file: File,
    pub abi: Abi,
}

impl Memory {
    pub fn bytes(&self, address: u64, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.file.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }

    pub fn words(&self, address: u64, count: usize) -> io::Result<Vec<u64>> {
        Ok(self.abi.words(&self.bytes(address, count * self.abi.word_bytes() as usize)?))
    }

    pub fn word(&self, address: u64) -> io::Result<u64> {
        Ok(self.words(address, 1)?[0])
    }

    pub fn value<T: bytemuck::Pod>(&self, address: u64) -> io::Result<T> {
        let mut value = T::zeroed();
        self.file.read_exact_at(bytemuck::bytes_of_mut(&mut value), address)?;
        Ok(value)
    }

    /// Up to its NUL, or as far as it can be read.
    pub fn string(&self, address: u64, at_most: usize) -> Vec<u8> {
        let mut bytes = vec![0; at_most];
        let _ = self.file.read_at(&mut bytes, address);
        bytes.into_iter().take_while(|&byte| byte != 0).collect()
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    pub fn set(&self, address: u64, value: u64) -> io::Result<()> {
        self.write(address, &value.to_le_bytes())
    }

    /// One of the program's own size, such as a pointer.
    pub fn set_word(&self, address: u64, word: u64) -> io::Result<()> {
        self.write(address, &word.to_le_bytes()[..self.abi.word_bytes() as usize])
    }
}
