//! Names the kernel's functions. Its own list is trusted, so it is read here and not in the helper.
//!
//! The kernel takes some 50 ms to print that list. The part for its own code holds until the next boot, so it is kept
//! in a file and searched there. Only modules and BPF programs need the list itself.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::{Symbol, SymbolTable};

/// More than two of the longest lines.
const WINDOW_BYTES: u64 = 2048;

static KEPT_AT: OnceLock<PathBuf> = OnceLock::new();

/// Lets this process keep the kernel's names in a file, which only its owner can read.
pub fn keep_kernel_names_at(path: PathBuf) {
    KEPT_AT.get_or_init(|| path);
}

#[derive(Default)]
pub(super) struct KernelNames {
    kept: Option<Kept>,
    all: Option<SymbolTable>,
}

impl KernelNames {
    pub(super) fn find(&mut self, address: u64) -> Option<Symbol> {
        if self.kept.is_none() && self.all.is_none() {
            self.kept = KEPT_AT.get().and_then(|path| Kept::open_or_make(path));
        }
        let kept = self.kept.as_ref().and_then(|kept| kept.find(address));
        kept.or_else(|| self.all.get_or_insert_with(|| SymbolTable::from_kallsyms(&list())).find(address))
    }

    pub(super) fn are_hidden(&self) -> bool {
        self.kept.is_none() && self.all.as_ref().is_some_and(SymbolTable::is_empty)
    }
}

fn list() -> String {
    fs::read_to_string("/proc/kallsyms").unwrap_or_default()
}

fn address_of(line: &str) -> Option<u64> {
    u64::from_str_radix(line.split_once(' ')?.0, 16).ok()
}

/// A line with the boot's id, and then the list up to the end of the kernel's own code, which is in order.
struct Kept {
    file: File,
    bytes: u64,
}

impl Kept {
    fn open_or_make(path: &Path) -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        Self::open(path, &boot).or_else(|| Self::make(path, &boot, list).ok().and_then(|()| Self::open(path, &boot)))
    }

    fn open(path: &Path, boot: &str) -> Option<Self> {
        let (file, mut start) = (File::open(path).ok()?, vec![0; boot.len()]);
        file.read_exact_at(&mut start, 0).ok().filter(|()| start == boot.as_bytes())?;
        Some(Self { bytes: file.metadata().ok()?.len(), file })
    }

    fn make(path: &Path, boot: &str, list: impl FnOnce() -> String) -> io::Result<()> {
        let draft = path.with_extension(rustix::thread::gettid().as_raw_nonzero().to_string());
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        let written = (|| {
            let list = list();
            let end = list.lines().find(|line| line.ends_with(" _etext")).and_then(address_of).filter(|&end| end != 0);
            let end = end.ok_or(io::ErrorKind::NotFound)?;
            let own = list.split_inclusive('\n').take_while(|line| address_of(line).is_some_and(|it| it < end));
            let own = &list[..own.map(str::len).sum()];
            writeln!(file, "{boot}{own}{end:x} D _etext").and_then(|()| fs::rename(&draft, path))
        })();
        written.inspect_err(|_| _ = fs::remove_file(&draft))
    }

    fn find(&self, address: u64) -> Option<Symbol> {
        let (mut low, mut high) = (0, self.bytes);
        while high - low > WINDOW_BYTES / 4 {
            let middle = low.midpoint(high);
            let next = self.lines(middle, WINDOW_BYTES)?.lines().next().and_then(address_of);
            *(if next.is_some_and(|it| it <= address) { &mut low } else { &mut high }) = middle;
        }
        SymbolTable::from_kallsyms(&self.lines(low.saturating_sub(WINDOW_BYTES), 3 * WINDOW_BYTES)?).find(address)
    }

    /// The whole lines that begin after an offset.
    fn lines(&self, offset: u64, most_bytes: u64) -> Option<String> {
        let mut bytes = vec![0; most_bytes.min(self.bytes - offset) as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        Some(text.split_once('\n').and_then(|it| it.1.rsplit_once('\n')).unwrap_or_default().0.into())
    }
}

#[test]
fn the_kept_names_are_those_of_the_whole_list_and_only_for_their_boot() {
    let line =
        |index: u64| format!("{:016x} t f{index}{}\n", 0x1000 + index / 2 * 16, "x".repeat(index as usize % 300));
    let end = "0000000000002f40 T marker\n0000000000002f40 T _etext\n0000000000003000 t poll\t[nic]\n";
    let (list, folder) = (String::from_iter((0..1000).map(line)) + end, tempfile::tempdir().unwrap());
    let (path, whole) = (folder.path().join("names"), SymbolTable::from_kallsyms(&list));
    assert!(Kept::make(&path, "one\n", || "0000 T _etext\n".into()).is_err());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    Kept::make(&path, "one\n", || list).unwrap();
    let kept = Kept::open(&path, "one\n").unwrap();
    (0xff0..0x2f40).step_by(5).for_each(|address| assert_eq!(kept.find(address), whole.find(address)));
    assert_eq!([0x2f3f, 0x2f40, 0x3000].map(|address| kept.find(address).is_some()), [true, false, false]);
    assert!(Kept::open(&path, "two\n").is_none());
}
