//! Lists the built-in plugins, so that adding one changes nothing outside `plugins-wasm/`.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dist = Path::new("../../plugins-wasm/dist");
    println!("cargo::rerun-if-changed={}", dist.display());
    let mut files = fs::read_dir(dist)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let mut list = String::from("&[");
    for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "wasm")) {
        let name = file.file_stem().unwrap_or_default();
        write!(list, r#"({name:?}, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {file:?}))),"#)?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("built_in.rs"), list + "]")?)
}
