//! Reads a plugin's manifest and schema files. `hiprofiler plugin build` uses this too, so the two agree.

use std::path::{Path, PathBuf};
use std::{fs, io};

use hiprofiler_encoding::{NO_BREAK_SPACE, decode_text};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};

/// The options that make fields into tracks.
pub const TRACKS: &str = "hiprofiler/v1/tracks.proto";
/// The stack model, which the SDKs' stack writers encode.
pub const STACKS: &str = "hiprofiler/v1/stacks.proto";

/// Reads a manifest or a `.proto` file, however an editor saved it or a web page spaced it.
pub fn read_source(path: &Path) -> io::Result<String> {
    Ok(decode_text(&fs::read(path)?).replace(NO_BREAK_SPACE, " "))
}

/// A compiler that looks in `folders`, and then among the files that every plugin may import.
pub fn compiler(folders: impl IntoIterator<Item = PathBuf>) -> protox::Compiler {
    let mut resolver = ChainFileResolver::new();
    folders.into_iter().for_each(|folder| resolver.add(Folder(folder)));
    resolver.add(Ours);
    resolver.add(GoogleFileResolver::new());
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.include_imports(true);
    compiler
}

struct Folder(PathBuf);

impl FileResolver for Folder {
    fn resolve_path(&self, path: &Path) -> Option<String> {
        IncludeFileResolver::new(self.0.clone()).resolve_path(path)
    }

    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match read_source(&self.0.join(name)) {
            Ok(source) => File::from_source(name, &source),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(protox::Error::file_not_found(name)),
            Err(error) => Err(protox::Error::new(format!("cannot read {name}: {error}"))),
        }
    }
}

struct Ours;

impl FileResolver for Ours {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match name {
            TRACKS => File::from_source(name, include_str!("tracks.proto")),
            STACKS => File::from_source(name, include_str!("stacks.proto")),
            "hiprofiler/v1/kernel_events.proto" => File::from_source(name, include_str!("kernel_events.proto")),
            _ => Err(protox::Error::file_not_found(name)),
        }
    }
}

#[test]
fn the_track_options_compile_with_no_include_path() {
    let files = compiler([]).open_file(TRACKS).unwrap().file_descriptor_set().file;
    let options: Vec<_> = files.iter().flat_map(|file| &file.extension).map(|option| option.name()).collect();
    assert_eq!(options, ["counter", "slice", "role", "histogram", "weight"]);
}
