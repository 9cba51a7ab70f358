//! The cache of compiled plugins, where only the daemon can write. The daemon passes machine code on to a worker,
//! and never loads it.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use hiprofiler_sandbox::{Failure, Worker};

use crate::atomic_write::write_atomically;
use crate::{Home, Limits, lock};

const FOLDER: &str = "cache/machine-code";
const CHECKSUM_BYTES: usize = 64;
/// Old releases and `plugin test` leave entries that nothing will ask for again.
const MAX_ENTRIES: usize = 64;

#[derive(Debug)]
pub struct MachineCode {
    home: Home,
    limits: Limits,
    engine_hash: OnceLock<String>,
    /// The digests being compiled, so that captures that start together compile each plugin once.
    compiling: Mutex<HashSet<String>>,
    compiled: Condvar,
}

impl MachineCode {
    pub fn new(home: Home, limits: Limits) -> Self {
        Self { home, limits, engine_hash: OnceLock::new(), compiling: Mutex::default(), compiled: Condvar::new() }
    }

    pub fn get(&self, digest: &str, file: &[u8]) -> Result<Vec<u8>, Failure> {
        let waited = self.compiled.wait_while(lock(&self.compiling), |compiling| compiling.contains(digest));
        waited.unwrap_or_else(PoisonError::into_inner).insert(digest.to_owned());
        let result = self.read(digest).map_or_else(|| self.compile(digest, file), Ok);
        lock(&self.compiling).remove(digest);
        self.compiled.notify_all();
        result
    }

    pub fn has(&self, digest: &str) -> bool {
        self.path(digest).exists()
    }

    pub fn forget(&self, digest: &str) {
        let _ = fs::remove_file(self.path(digest));
    }

    /// An entry begins with the hash of the rest, since damaged machine code must never run.
    fn read(&self, digest: &str) -> Option<Vec<u8>> {
        let entry = fs::read(self.path(digest)).ok()?;
        let (checksum, code) = entry.split_at_checked(CHECKSUM_BYTES)?;
        (checksum == hiprofiler_manifest::digest(code).as_bytes()).then(|| code.to_vec())
    }

    fn compile(&self, digest: &str, file: &[u8]) -> Result<Vec<u8>, Failure> {
        let memory = u64::from(self.limits.compile_memory_mib.get()) << 20;
        let code = Worker::compile(file, memory, Duration::from_secs(self.limits.compile_seconds.get().into()))?;
        if let Err(error) = self.write(digest, &code) {
            tracing::warn!("a compiled plugin cannot be cached in {}: {error}", self.home.path().display());
        }
        Ok(code)
    }

    fn write(&self, digest: &str, code: &[u8]) -> std::io::Result<()> {
        let folder = self.home.private_folder(FOLDER)?;
        let entries = fs::read_dir(&folder)?.flatten();
        let mut entries: Vec<_> =
            entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).collect();
        entries.sort();
        for (_, oldest) in entries.iter().rev().skip(MAX_ENTRIES - 1) {
            fs::remove_file(oldest)?;
        }
        write_atomically(&self.path(digest), &[hiprofiler_manifest::digest(code).as_bytes(), code])
    }

    fn path(&self, digest: &str) -> PathBuf {
        let engine = self.engine_hash.get_or_init(hiprofiler_sandbox::engine_hash);
        self.home.path().join(FOLDER).join(format!("{digest}-{engine}"))
    }
}
