//! Workloads and plugins that are built from source, once in each run of the tests.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use super::{CommandExt, repository};

/// `tests/workloads/NAME.c`, compiled.
pub fn workload(name: &str) -> PathBuf {
    once(name, |to| {
        let source = repository(&format!("tests/workloads/{name}.c"));
        Command::new("cc")
            .args(["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"])
            .arg(to)
            .arg(source)
            .run()
            .ok();
    })
}

/// The plugin whose sources are in this folder of the repository. Needs the WebAssembly toolchain.
pub fn built_plugin(folder: &str) -> PathBuf {
    once(&format!("{}.wasm", folder.rsplit('/').next().unwrap()), |to| {
        fs::write(to, hiprofiler_plugin_build::build(&repository(folder)).unwrap().file).unwrap();
    })
}

pub(super) fn once(name: &str, build: impl FnOnce(&Path)) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let built = BUILT.lock().unwrap().entry(name.to_owned()).or_default().clone();
    built.get_or_init(|| {
        // Renamed into place, since another run of the tests may be using the old one.
        let fresh = path.with_file_name(format!("{name}.{}", std::process::id()));
        build(&fresh);
        fs::rename(fresh, &path).unwrap();
    });
    path
}
