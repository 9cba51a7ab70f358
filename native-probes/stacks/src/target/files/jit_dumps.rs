//! Follows the dumps in which JITs list their code. A JIT announces its dump by mapping it.

use std::fs::File;

use hiprofiler_access::clock::{ClockId, boot_ns, now_ns};
use rustc_hash::FxHashMap;

use super::{Files, Source};
use crate::helper::wire::Request;
use crate::target::Stamp;
use crate::target::viewpoint::Viewpoint;
use crate::{FileId, FileKind, Location, Mapping, Region, Reuse};

pub(super) struct Dump {
    /// Of the process's generated code.
    pub file: FileId,
    opened: File,
    /// Of the version that the helper has read.
    pub stamp: Option<Stamp>,
    generations: FxHashMap<u32, FileId>,
}

pub(crate) fn is_dump(mapping: &Mapping) -> bool {
    let name = mapping.original_path().file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump"))
}

impl Files {
    pub(super) fn note_dump(&mut self, viewpoint: &Viewpoint, time_ns: u64, mapping: &Mapping) -> Location {
        let location = self.identify(
            viewpoint,
            time_ns,
            &Mapping { start: mapping.start, end: mapping.end, ..Mapping::default() },
        );
        match viewpoint.open_growing(mapping) {
            Ok(opened) => {
                _ = self.dumps.insert(
                    viewpoint.pid,
                    Dump { file: location.file, opened, stamp: None, generations: FxHashMap::default() },
                )
            }
            Err(error) => self.link.warn(format!("{} gives no names: {error}", mapping.path.display())),
        }
        location
    }

    /// Reads what has been added. Code that has taken the place of other code is a new region from its time on.
    pub(crate) fn follow_dumps(&mut self) -> Vec<(u32, u64, Region)> {
        let (mut dumps, mut regions) = (std::mem::take(&mut self.dumps), Vec::new());
        for (&pid, dump) in &mut dumps {
            if std::mem::replace(&mut dump.stamp, Stamp::of(&dump.opened).ok()) == dump.stamp {
                continue;
            }
            let reply = self.link.ask(&Request::FollowJitDump(dump.file.0), &[], Some(&dump.opened));
            let suspended_ns = boot_ns().saturating_sub(now_ns(ClockId::Monotonic));
            for Reuse { time_ns, range: (start, end), generation } in reply.unwrap_or_default().reuses {
                let known = dump.generations.get(&generation).copied().filter(|file| self.entries.contains_key(file));
                let path = self.info(dump.file).path.clone();
                let file =
                    known.unwrap_or_else(|| self.add(path, FileKind::Jit, Source::Reused(dump.file, generation)));
                dump.generations.insert(generation, file);
                let time_ns = time_ns.map_or(u64::MAX, |it| it.saturating_add(suspended_ns)).min(boot_ns());
                regions.push((pid, time_ns, Region { start, end, location: Location { file, offset: start } }));
            }
        }
        self.dumps = dumps;
        regions
    }
}
