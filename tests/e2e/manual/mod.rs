//! The README and the pages in docs/.

mod commands;
mod examples;
mod links;
mod plugin_reference;

use std::fs;

use crate::support::*;

fn page(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

/// The path of every page, from the repository's root.
fn pages() -> Vec<String> {
    let names = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let paths = names.map(|name| format!("docs/{}", name.display())).filter(|path| path.ends_with(".md"));
    paths.chain(["README.md".to_owned()]).collect()
}
