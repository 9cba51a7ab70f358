//! The plugins inside the programs.

use hiprofiler_protos::{UPSTREAM_FILE_WRITERS, UPSTREAM_OTHER_NAMES};

/// Each name with its file.
pub const BUILT_IN: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

/// The files of the built-in plugins, by name.
pub fn built_in_files() -> impl Iterator<Item = &'static [u8]> {
    BUILT_IN.iter().map(|&(_, file)| file)
}

/// The file of the built-in plugin with this name.
pub fn built_in_file(name: &str) -> Option<&'static [u8]> {
    BUILT_IN.iter().find(|(built_in, _)| *built_in == name).map(|&(_, file)| file)
}

/// Whether the name belongs to a built-in plugin, or to one of upstream's.
pub fn is_reserved_name(name: &str) -> bool {
    built_in_file(name).is_some() || UPSTREAM_FILE_WRITERS.contains(&name) || UPSTREAM_OTHER_NAMES.contains(&name)
}
