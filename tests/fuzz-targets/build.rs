//! Compiles the schemas that the seeds use.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const FOLDERS: [&str; 3] = ["seeds", "../../protos", "../../formats/config/tests/config"];

fn main() -> Result<(), Box<dyn Error>> {
    FOLDERS.iter().for_each(|folder| println!("cargo::rerun-if-changed={folder}"));
    for (name, files) in [
        ("kinds", &["kinds.proto", "legacy.proto"][..]),
        ("tracks", &["tracks_plugin.proto"]),
        ("generic", &["hiprofiler/v1/ftrace_generic.proto"]),
    ] {
        let descriptors =
            protox::Compiler::new(FOLDERS)?.include_imports(true).open_files(files)?.encode_file_descriptor_set();
        fs::write(PathBuf::from(env::var("OUT_DIR")?).join(name), descriptors)?;
    }
    Ok(())
}
