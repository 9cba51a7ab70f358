//! A range of a process's memory, as the kernel reports it.

use std::path::{Path, PathBuf};

use hiprofiler_maps::Area;
pub use hiprofiler_maps::Inode;
use hiprofiler_portable::path_of;

/// An executable range of a process's memory: a `PERF_RECORD_MMAP2`, or a line of /proc/PID/maps.
///
/// Give `inode` or `build_id`. With neither, the file cannot be told from one that took its place, and gives no names.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// The file offset of `start`.
    pub offset: u64,
    /// As the kernel wrote it. Empty, `//anon` or a name in brackets for memory that is no file.
    pub path: PathBuf,
    /// The file's identity on this machine.
    pub inode: Option<Inode>,
    /// Empty if not known.
    pub build_id: Vec<u8>,
}

impl Mapping {
    /// The executable mappings in the text of /proc/PID/maps.
    pub fn parse_maps(text: &[u8]) -> Vec<Self> {
        hiprofiler_maps::parse(text).filter(|area| area.is_code).map(Self::of_area).collect()
    }

    /// In that text, the file's mapping of any kind that ends where an address is.
    pub fn file_before(text: &[u8], address: u64) -> Option<Self> {
        hiprofiler_maps::parse(text).find(|area| area.end == address && area.inode.number != 0).map(Self::of_area)
    }

    fn of_area(Area { start, end, offset, inode, path, .. }: Area<&[u8]>) -> Self {
        let (path, inode) = (path_of(path).into(), (inode.number != 0).then_some(inode));
        Self { start, end, offset, path, inode, build_id: Vec::new() }
    }

    /// Whether it is memory that a JIT could have filled.
    pub fn is_anonymous(&self) -> bool {
        let path = self.path.as_os_str().as_encoded_bytes();
        let prefixes = ["//anon", "[anon", "[heap]", "[stack", "/dev/zero", "/anon_hugepage", "/SYSV"];
        // .NET and Android's runtime map their code twice, so that no address is both writable and executable.
        let shared = ["/memfd:doublemapper", "/memfd:jit-", "/memfd:/jit-"];
        path.is_empty() || prefixes.iter().chain(&shared).any(|prefix| path.starts_with(prefix.as_bytes()))
    }

    /// The path that the file has, or had before it was deleted.
    pub fn original_path(&self) -> &Path {
        let path = self.path.as_os_str().as_encoded_bytes();
        path_of(path.strip_suffix(b" (deleted)").unwrap_or(path))
    }
}

#[test]
fn only_executable_lines_are_kept_and_paths_keep_their_spaces() {
    let maps = b"1000-2000 r--p 00000000 fe:01 7   /a\n2000-3000 r-xp 00001000 fe:01 7      /my app (deleted)\n\
                 5000-6000 rwxp 00000000 00:00 0 \n";
    let [file, jit] = &Mapping::parse_maps(maps)[..] else { panic!("two mappings are executable") };
    assert_eq!((file.start, file.offset, file.original_path()), (0x2000, 0x1000, Path::new("/my app")));
    assert_eq!(file.inode, Some(Inode { major: 0xfe, minor: 1, number: 7 }));
    assert!(jit.is_anonymous() && !file.is_anonymous());
}
