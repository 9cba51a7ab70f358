//! Parses `smaps` and `smaps_rollup`, and sorts mappings into SmartPerf's categories.

use std::collections::BTreeSet;

use hiprofiler_proc::text;

use crate::messages::{AppSummary, SmapsInfo};

const NATIVE_HEAP: &str = "native heap";
const ARK_HEAP: &str = "ark ts heap";
const STACK: &str = "stack";
const DMABUF: &str = "dmabuf";

/// Allocators and C libraries name their anonymous mappings with `PR_SET_VMA_ANON_NAME`.
const CATEGORY_BY_PREFIX: [(&str, &str); 15] = [
    ("[heap]", NATIVE_HEAP),
    ("[anon: glibc: malloc", NATIVE_HEAP),
    ("[anon:native_heap", NATIVE_HEAP),
    ("[anon:libc_malloc", NATIVE_HEAP),
    ("[anon:scudo", NATIVE_HEAP),
    ("[anon:jemalloc", NATIVE_HEAP),
    ("[anon:mimalloc", NATIVE_HEAP),
    ("[stack", STACK),
    ("[anon:stack", STACK),
    ("[anon:signal_stack", STACK),
    ("[anon: glibc: pthread stack", STACK),
    ("[anon:guard", "guard"),
    ("/dev/", "dev"),
    ("/dmabuf", DMABUF),
    ("[anon:ArkTS Heap", ARK_HEAP),
];

/// One entry for each mapping. A rollup looks like one mapping with no size.
pub fn parse(smaps: &[u8]) -> Vec<SmapsInfo> {
    let mut mappings: Vec<SmapsInfo> = Vec::new();
    for line in text::lines(smaps) {
        // Keys begin with a capital, and addresses are in lower case.
        if !line[0].is_ascii_uppercase() {
            mappings.extend(parse_heading(line));
        } else if let (Some(mapping), Some((key, value))) = (mappings.last_mut(), text::split_once(line, b':')) {
            let kb = match key {
                b"Size" => &mut mapping.size,
                b"Rss" => &mut mapping.rss,
                b"Pss" => &mut mapping.pss,
                b"Shared_Clean" => &mut mapping.shared_clean,
                b"Shared_Dirty" => &mut mapping.shared_dirty,
                b"Private_Clean" => &mut mapping.private_clean,
                b"Private_Dirty" => &mut mapping.private_dirty,
                b"Swap" => &mut mapping.swap,
                b"SwapPss" => &mut mapping.swap_pss,
                _ => continue,
            };
            *kb = text::number(value).unwrap_or(0);
        }
    }
    for mapping in &mut mappings {
        mapping.dirty = mapping.private_dirty + mapping.shared_dirty;
        mapping.swapper = mapping.swap + mapping.swap_pss;
        mapping.reside = hiprofiler_proc::percent(mapping.rss, mapping.size);
    }
    mappings
}

fn parse_heading(line: &[u8]) -> Option<SmapsInfo> {
    let area = hiprofiler_maps::parse_line(line)?.into_text();
    let rights = [(area.is_readable, 'r'), (area.is_writable, 'w'), (area.is_code, 'x')];
    Some(SmapsInfo {
        start_addr: format!("{:08x}", area.start),
        end_addr: format!("{:08x}", area.end),
        permission: rights.iter().map(|&(is_given, letter)| if is_given { letter } else { '-' }).collect(),
        category: category(&area.path, area.inode.number != 0).into(),
        path: area.path,
        ..SmapsInfo::default()
    })
}

fn category(path: &str, has_inode: bool) -> &'static str {
    let path = path.trim_end_matches(" (deleted)");
    let unversioned = path.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
    let by_suffix = match path.rsplit_once('.').map(|(_, extension)| extension) {
        _ if unversioned.ends_with(".so") => Some(".so"),
        Some("ttf") => Some(".ttf"),
        Some("db" | "db-shm" | "db-wal") => Some(".db"),
        Some("hap") => Some(".hap"),
        _ => None,
    };
    let by_prefix = || CATEGORY_BY_PREFIX.iter().find(|(prefix, _)| path.starts_with(prefix)).map(|(_, name)| *name);
    by_suffix.or_else(by_prefix).unwrap_or(if has_inode { "FilePage other" } else { "AnonPage other" })
}

/// Shares out Pss + SwapPss: private pages by what they hold, and the rest to `system`.
pub fn summarise(mappings: &[SmapsInfo]) -> AppSummary {
    let is_program = |mapping: &&SmapsInfo| mapping.permission.ends_with('x') && mapping.path.starts_with('/');
    let programs: BTreeSet<&str> = mappings.iter().filter(is_program).map(|mapping| mapping.path.as_str()).collect();
    let mut summary = AppSummary::default();
    for mapping in mappings {
        let private = mapping.private_clean + mapping.private_dirty;
        let (share, kb) = match mapping.category.as_str() {
            NATIVE_HEAP => (&mut summary.native_heap, mapping.private_dirty),
            ARK_HEAP => (&mut summary.java_heap, mapping.private_dirty),
            STACK => (&mut summary.stack, mapping.private_dirty),
            DMABUF => (&mut summary.graphics, private),
            _ if mapping.path.starts_with("/dev/dri/") => (&mut summary.graphics, private),
            ".so" | ".ttf" | ".hap" => (&mut summary.code, private),
            _ if programs.contains(mapping.path.as_str()) => (&mut summary.code, private),
            _ => (&mut summary.private_other, private),
        };
        *share += kb;
        summary.private_other += private - kb;
        summary.system += (mapping.pss + mapping.swap_pss).saturating_sub(private);
    }
    summary
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMAPS: &[u8] = b"\
00001000-00003000 r-xp 00000000 fe:00 24    /opt/my app\xff\nSize: 8 kB\nRss: 6 kB\nPss: 5 kB\nPss_Dirty: 99 kB\nPrivate_Clean: 4 kB
a000-b000 rw-p 00000000 00:00 0     [heap]\nPss: 30 kB\nPrivate_Clean: 1 kB\nPrivate_Dirty: 29 kB\nSwap: 8 kB\nSwapPss: 2 kB
c000-d000 rw-s 00000000 00:00 0 \nPss: 7 kB\nShared_Dirty: 8 kB\nPrivate_Dirty: 3 kB\nVmFlags: rd wr\n";

    #[test]
    fn each_mapping_keeps_its_own_figures() {
        let [program, heap, anonymous] = &parse(SMAPS)[..] else { panic!() };
        assert_eq!((&*program.start_addr, &*program.end_addr, &*program.permission), ("00001000", "00003000", "r-x"));
        assert_eq!((&*program.path, program.pss, program.reside), ("/opt/my app\u{fffd}", 5, 75.0));
        assert_eq!((&*heap.category, heap.swapper), (NATIVE_HEAP, 10));
        assert_eq!((&*anonymous.path, &*anonymous.category, anonymous.dirty), ("", "AnonPage other", 11));
    }

    #[test]
    fn the_summary_adds_up_to_the_proportional_size() {
        let expected = AppSummary { code: 4, native_heap: 29, private_other: 4, system: 7, ..AppSummary::default() };
        assert_eq!(summarise(&parse(SMAPS)), expected);
    }

    #[test]
    fn a_suffix_decides_before_a_prefix() {
        for (path, expected) in [
            ("/lib/libz.so.1.2.13 (deleted)", ".so"),
            ("/dev/shm/x.db-shm", ".db"),
            ("/dev/zero", "dev"),
            ("/a.so/b.sock", "FilePage other"),
            ("[anon: glibc: pthread stack: 12]", STACK),
        ] {
            assert_eq!(category(path, true), expected, "{path}");
        }
    }
}
