//! The records of a file's data. Layouts are those of <linux/perf_event.h>, for the sample type of `event`.

use crate::Put;

/// In a call chain, precedes the kernel's frames.
pub const CONTEXT_KERNEL: u64 = -128i64 as u64;
/// In a call chain, precedes the frames in user space.
pub const CONTEXT_USER: u64 = -512i64 as u64;
/// The outermost frame of a stack that could not be unwound to its end. No code is ever at this address. The
/// process has a mapping there, named `[truncated]`, with one symbol of that name.
pub const TRUNCATED_FRAME: u64 = 0x10;

const MISC_KERNEL: u16 = 1;
const MISC_USER: u16 = 2;
const MISC_EXEC: u16 = 1 << 13;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_PREEMPTED: u16 = 1 << 14;
const MISC_BUILD_ID: u16 = 1 << 14;
const BUILD_ID_BYTES: usize = 20;
/// hiperf reads a record with a name into a buffer of 1 KiB.
const LONGEST_NAME: usize = 900;
/// With these, the largest sample still fits its 16-bit size.
const MOST_FRAMES: usize = 6000;
const MOST_RAW_BYTES: usize = 16 << 10;

/// What every record says of where and when it happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Origin {
    pub pid: u32,
    pub tid: u32,
    pub time_ns: u64,
    pub cpu: u32,
    /// One of the event's `ids`.
    pub id: u64,
}

/// One sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sample<'a> {
    /// The instruction pointer.
    pub address: u64,
    /// Whether that is in the kernel.
    pub in_kernel: bool,
    /// How many events it stands for.
    pub period: u64,
    /// Innermost first, with the `CONTEXT_` markers.
    pub call_chain: &'a [u64],
    /// Present exactly when the event has `raw`.
    pub raw: Option<&'a [u8]>,
}

/// Executable memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Mapping<'a> {
    pub start: u64,
    pub size: u64,
    pub file_offset: u64,
    pub path: &'a str,
    /// May be empty.
    pub build_id: &'a [u8],
}

/// One record of the data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the kernel's record of that name")]
pub enum Record<'a> {
    Sample(Sample<'a>),
    Mapping(Mapping<'a>),
    KernelMapping(Mapping<'a>),
    Name { name: &'a str, is_exec: bool },
    Fork { parent_pid: u32, parent_tid: u32 },
    Exit { parent_pid: u32, parent_tid: u32 },
    SwitchIn,
    SwitchOut { preempted: bool },
    Lost { samples: u64 },
}

impl Record<'_> {
    /// Appends the record.
    pub fn write(&self, origin: &Origin, to: &mut Vec<u8>) {
        const HEADER_SIZE: usize = 8;
        let began = to.len();
        to.resize(began + HEADER_SIZE, 0);
        let (kind, misc) = self.write_body(origin, to);
        if !matches!(self, Self::Sample(_)) {
            put_identity(origin, to);
            to.put_u64(origin.id);
        }
        let size = (to.len() - began) as u16;
        to[began..began + 4].copy_from_slice(&kind.to_le_bytes());
        to[began + 4..began + HEADER_SIZE].copy_from_slice([misc.to_le_bytes(), size.to_le_bytes()].as_flattened());
    }

    /// Returns the header's `type` and `misc`.
    fn write_body(&self, origin: &Origin, to: &mut Vec<u8>) -> (u32, u16) {
        match *self {
            Self::Sample(sample) => {
                put_sample(&sample, origin, to);
                (9, if sample.in_kernel { MISC_KERNEL } else { MISC_USER })
            }
            Self::KernelMapping(mapping) => {
                put_range(&mapping, origin, to);
                put_name(mapping.path, to);
                (1, MISC_KERNEL)
            }
            Self::Mapping(mapping) => {
                const READ_AND_EXECUTE: u32 = 5;
                const PRIVATE: u32 = 2;
                let build_id = if mapping.build_id.len() <= BUILD_ID_BYTES { mapping.build_id } else { &[] };
                put_range(&mapping, origin, to);
                to.put_u32(build_id.len() as u32);
                to.extend(build_id.iter().chain(&[0; BUILD_ID_BYTES]).take(BUILD_ID_BYTES));
                to.put_u32(READ_AND_EXECUTE);
                to.put_u32(PRIVATE);
                put_name(mapping.path, to);
                (10, MISC_USER | if build_id.is_empty() { 0 } else { MISC_BUILD_ID })
            }
            Self::Name { name, is_exec } => {
                to.put_u32(origin.pid);
                to.put_u32(origin.tid);
                put_name(name, to);
                (3, if is_exec { MISC_EXEC } else { 0 })
            }
            Self::Fork { parent_pid, parent_tid } | Self::Exit { parent_pid, parent_tid } => {
                [origin.pid, parent_pid, origin.tid, parent_tid].into_iter().for_each(|id| to.put_u32(id));
                to.put_u64(origin.time_ns);
                (if matches!(self, Self::Fork { .. }) { 7 } else { 4 }, 0)
            }
            Self::SwitchIn => (14, 0),
            Self::SwitchOut { preempted } => (14, MISC_SWITCH_OUT | if preempted { MISC_PREEMPTED } else { 0 }),
            Self::Lost { samples } => {
                to.put_u64(origin.id);
                to.put_u64(samples);
                (2, 0)
            }
        }
    }
}

fn put_sample(sample: &Sample<'_>, origin: &Origin, to: &mut Vec<u8>) {
    to.put_u64(origin.id);
    to.put_u64(sample.address);
    put_identity(origin, to);
    to.put_u64(sample.period);
    to.put_u64(sample.call_chain.len().min(MOST_FRAMES) as u64);
    if sample.call_chain.len() <= MOST_FRAMES {
        sample.call_chain.iter().for_each(|&frame| to.put_u64(frame));
    } else {
        sample.call_chain[..MOST_FRAMES - 1].iter().chain([&TRUNCATED_FRAME]).for_each(|&frame| to.put_u64(frame));
    }
    if let Some(raw) = sample.raw {
        let raw = &raw[..raw.len().min(MOST_RAW_BYTES)];
        let padded = (raw.len() + 4).next_multiple_of(8) - 4;
        to.put_u32(padded as u32);
        to.extend(raw.iter().chain(&[0; 8]).take(padded));
    }
}

/// TID, TIME, ID, STREAM_ID and CPU, which samples and other records have in the same order.
fn put_identity(origin: &Origin, to: &mut Vec<u8>) {
    to.put_u32(origin.pid);
    to.put_u32(origin.tid);
    [origin.time_ns, origin.id, origin.id, origin.cpu.into()].into_iter().for_each(|value| to.put_u64(value));
}

fn put_range(mapping: &Mapping<'_>, origin: &Origin, to: &mut Vec<u8>) {
    to.put_u32(origin.pid);
    to.put_u32(origin.tid);
    [mapping.start, mapping.size, mapping.file_offset].into_iter().for_each(|value| to.put_u64(value));
}

fn put_name(name: &str, to: &mut Vec<u8>) {
    let name = &name[..name.floor_char_boundary(LONGEST_NAME)];
    to.extend(name.as_bytes().iter().chain(&[0; 8]).take((name.len() + 1).next_multiple_of(8)));
}
