//! The statistics in /proc and /sys. Name each file in the manifest's `files`: reading any other stops the plugin.

use crate::ProbeError;

#[allow(clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit/plugin", "../../wit/files"],
        world: "hiprofiler:files/files-probe",
        with: { "hiprofiler:plugin/types@1.0.0": crate::bindings::hiprofiler::plugin::types },
    });
}

use bindings::hiprofiler::files::files as probe;

/// About as many small files as fill one answer.
const PATHS_PER_CALL: usize = 256;

/// Reads one whole file.
pub fn read(path: &str) -> Result<Vec<u8>, ProbeError> {
    read_each(&[path.to_owned()]).next().expect("the probe answers at least one path")
}

/// Reads one whole file as text. Bytes that are not UTF-8 become U+FFFD.
pub fn read_text(path: &str) -> Result<String, ProbeError> {
    read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// Reads many files in few calls, and yields one result for each path, in order.
pub fn read_each(mut paths: &[String]) -> impl Iterator<Item = Result<Vec<u8>, ProbeError>> {
    std::iter::from_fn(move || {
        let answers = (!paths.is_empty()).then(|| probe::read(&paths[..paths.len().min(PATHS_PER_CALL)]))?;
        paths = &paths[answers.len()..];
        Some(answers)
    })
    .flatten()
}

/// The sorted names in a folder that are, or lead to, files that the plugin may read.
pub fn list(folder: &str) -> Result<Vec<String>, ProbeError> {
    probe::list_folder(folder)
}

/// The processes that the plugin may observe, in rising order.
pub fn process_ids() -> Result<Vec<i32>, ProbeError> {
    let mut pids: Vec<i32> = list("/proc")?.iter().filter_map(|name| name.parse().ok()).collect();
    pids.sort_unstable();
    Ok(pids)
}
