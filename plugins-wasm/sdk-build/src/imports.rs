//! Where a plugin's schema finds its imports. `hiprofiler plugin build` compiles this same file, so the two agree.

use std::path::PathBuf;

use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};

/// The options that make fields into tracks.
pub const TRACKS: &str = "hiprofiler/v1/tracks.proto";

/// A compiler that looks in `folders`, and then among the files that every plugin may import.
pub fn compiler(folders: impl IntoIterator<Item = PathBuf>) -> protox::Compiler {
    let mut resolver = ChainFileResolver::new();
    folders.into_iter().for_each(|folder| resolver.add(IncludeFileResolver::new(folder)));
    resolver.add(Tracks);
    resolver.add(GoogleFileResolver::new());
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.include_imports(true);
    compiler
}

struct Tracks;

impl FileResolver for Tracks {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match name {
            TRACKS => File::from_source(name, include_str!("tracks.proto")),
            _ => Err(protox::Error::file_not_found(name)),
        }
    }
}

#[test]
fn the_track_options_compile_with_no_include_path() {
    let files = compiler([]).open_file(TRACKS).unwrap().file_descriptor_set().file;
    let options: Vec<_> = files.iter().flat_map(|file| &file.extension).map(|option| option.name()).collect();
    assert_eq!(options, ["counter", "slice", "role"]);
}
