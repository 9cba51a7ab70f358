//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into a folder that is then read as `--symfs` is.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use hiprofiler_import::{Trace, tables};
use hiprofiler_symbols::{cache_path, find_binary};

use crate::messages;
use crate::output::PendingFile;

const PATIENCE: Duration = Duration::from_secs(20);
/// How long a file that no server had is not asked for again.
const MISS_MEMORY: Duration = Duration::from_secs(600);
const MOST_BYTES: u64 = 8 << 30;

/// Returns whether `folder` now has anything for the trace's binaries that have nameless functions. Only their build ids
/// are sent.
pub fn fetch(trace: &Trace, symfs: &[PathBuf], folder: &Path) -> bool {
    let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
    let mut servers = Vec::from_iter(urls.split_whitespace().filter(|url| url.contains("://")));
    let (mut has_any, is_set) = (false, !servers.is_empty());
    for (path, build_id) in is_set.then(|| nameless(trace)).into_iter().flatten() {
        let place = cache_path(folder, path, &build_id);
        let code = find_binary(symfs, path, &build_id, false).is_none().then(|| ("executable", place.clone()));
        for (kind, to) in [("debuginfo", place.with_added_extension("debug"))].into_iter().chain(code) {
            let miss = to.with_added_extension("missing");
            let was_missed = miss
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|it| it.elapsed().is_ok_and(|age| age < MISS_MEMORY));
            // One that fails is not asked again.
            servers.retain(|server| {
                let url = format!("{}/buildid/{}/{kind}", server.trim_end_matches('/'), hex::encode(&build_id));
                let fetched = if to.exists() || was_missed { Ok(()) } else { download(&url, &to) };
                fetched
                    .inspect_err(|error| {
                        messages::warning(&format!("cannot fetch the {kind} of {path} from debuginfod: {error:#}"))
                    })
                    .is_ok()
            });
            has_any |= to.exists();
            if !to.exists() && !was_missed && !servers.is_empty() {
                _ = std::fs::write(miss, "");
            }
        }
    }
    has_any
}

/// Each a path and a build id.
fn nameless(trace: &Trace) -> BTreeSet<(&str, Vec<u8>)> {
    let (tables::StackFrame { function, binary_id, .. }, tables::StackBinary { path, build_id, .. }) =
        (trace.table(), trace.table());
    let frames =
        (0..trace.rows::<tables::StackFrame>()).filter(|&row| function.text(row).is_some_and(|it| it.contains("+0x")));
    let binary =
        |row: usize| Some((path.text(row).filter(|it| it.starts_with('/'))?, hex::decode(build_id.text(row)?).ok()?));
    let binaries = BTreeSet::from_iter(frames.map(|row| binary_id.word(row) as usize)).into_iter().filter_map(binary);
    // An id that we made up is no server's.
    binaries.filter(|(_, id)| id.len() > 1 && !id.starts_with(b"code")).collect()
}

/// Does nothing if the server lacks it. On a thread of its own, since the caller may be inside a runtime.
fn download(url: &str, to: &Path) -> Result<()> {
    let get = async {
        hiprofiler_registry::choose_tls();
        let client = reqwest::Client::builder().connect_timeout(PATIENCE).read_timeout(PATIENCE).build()?;
        let response = client.get(url).send().await.map_err(reqwest::Error::without_url)?;
        to.parent().map(std::fs::create_dir_all).transpose()?;
        if response.status() == reqwest::StatusCode::NOT_FOUND {
            return Ok(());
        }
        let (mut response, mut bytes) = (response.error_for_status().map_err(reqwest::Error::without_url)?, 0);
        let mut file = PendingFile::create(to)?;
        while let Some(chunk) = response.chunk().await? {
            bytes += chunk.len() as u64;
            ensure!(bytes <= MOST_BYTES, "it is over {}", hiprofiler_text::size(MOST_BYTES));
            file.write_all(&chunk)?;
        }
        file.finish()
    };
    std::thread::scope(|scope| scope.spawn(|| crate::block_on(get)).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
