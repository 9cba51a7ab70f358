//! Asks the kernel about single mappings, since /proc/PID/maps takes longer with each that a process has.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use hiprofiler_maps::Inode;
use rustix::fs::OFlags;

use crate::target::{Area, Target};

const PROCMAP_QUERY: u32 = 0xc068_6611;
/// More than a loader makes of one file.
const MAX_PARTS: usize = 8;

/// `struct procmap_query`.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    flags: u64,
    address: u64,
    start: u64,
    end: u64,
    rights: u64,
    _page_size: u64,
    offset: u64,
    inode: u64,
    major: u32,
    minor: u32,
    name_size: u32,
    _build_id_size: u32,
    name: u64,
    _build_id: u64,
}

/// An error before Linux 6.11.
fn area_at(maps: &File, address: u64) -> io::Result<Option<Area>> {
    let mut name = [0u8; libc::PATH_MAX as usize];
    let (size, name_size) = (size_of::<Query>() as u64, name.len() as u32);
    let mut query = Query { size, address, name_size, name: name.as_mut_ptr() as u64, ..Query::default() };
    // SAFETY: the kernel writes the query, and at most `name_size` bytes of the name. Both outlive the call.
    if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &mut query) } != 0 {
        let error = io::Error::last_os_error();
        return if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) };
    }
    Ok(Some(Area {
        start: query.start,
        end: query.end,
        offset: query.offset,
        is_readable: query.rights & 1 != 0,
        is_writable: query.rights & 2 != 0,
        is_code: query.rights & 4 != 0,
        is_shared: query.rights & 8 != 0,
        inode: Inode { major: query.major, minor: query.minor, number: query.inode },
        path: String::from_utf8_lossy(&name[..query.name_size.saturating_sub(1) as usize]).into_owned(),
    }))
}

impl Target {
    /// The areas that hold these addresses, in order, and on an older kernel all the others too.
    pub fn areas_at(&self, addresses: &[u64]) -> Vec<Area> {
        let found = self.file(&self.of_program("maps"), OFlags::RDONLY).and_then(|maps| {
            addresses.iter().filter_map(|&address| area_at(&maps, address).transpose()).collect::<io::Result<Vec<_>>>()
        });
        let mut areas = found.unwrap_or_else(|_| self.areas());
        areas.sort_by_key(|area| area.start);
        areas
    }

    /// The areas of the file that is loaded at this address, from its first up to that one.
    pub fn areas_up_to(&self, address: u64) -> Option<Vec<Area>> {
        let maps = self.file(&self.of_program("maps"), OFlags::RDONLY).ok()?;
        let mut areas = vec![area_at(&maps, address).ok()??];
        while areas[0].offset != 0 && areas.len() < MAX_PARTS {
            let before = area_at(&maps, areas[0].start.checked_sub(1)?).ok()?;
            areas.insert(0, before.filter(|before| before.inode == areas[0].inode)?);
        }
        Some(areas)
    }
}
