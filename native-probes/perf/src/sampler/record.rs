//! Reads the kernel's records, whose layouts are in <linux/perf_event.h>, and keeps only the filled part of a stack.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use hiprofiler_contract::perf::Task;
use hiprofiler_perf_abi::{self as sys, perf_event_attr};
use hiprofiler_stacks::{Arch, Inode, Mapping, RawSample, Registers};

use super::Happening;
use super::plan::Channel;
use crate::copier::Copied;
use crate::unwinding::Taken;

/// The `event` of the copier's records.
pub const COPY: usize = usize::MAX;
/// TID, TIME, CPU and IDENTIFIER, which end every record but a sample.
const IDENTITY_SIZE: usize = 32;

#[derive(Debug)]
pub struct Record {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    /// Which attachment's event wrote it.
    pub attachment: u32,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    Sample(Box<Sample>),
    Mapped(Mapping),
    /// With the thread that it is about, which may not be the one that wrote it.
    Task {
        pid: u32,
        tid: u32,
        what: Happening,
    },
    Switch(Happening),
    Lost(Channel, u64),
    Throttled,
}

#[derive(Debug)]
pub struct Sample {
    pub event: usize,
    pub address: u64,
    pub in_kernel: bool,
    pub period: u64,
    pub call_chain: Vec<u64>,
    pub raw: Vec<u8>,
    pub user: UserState,
    pub copied: Copied,
}

impl Sample {
    /// `None` without a copy of a stack.
    pub fn taken(&self, pid: u32, tid: u32, time_ns: u64) -> Option<Taken<'_>> {
        let UserState::Copied(registers, stack) = &self.user else { return None };
        let raw = RawSample { pid, time_ns, registers: **registers, stack, more: &self.copied.pages };
        Some(Taken { raw, tid, chain: &self.copied.chain })
    }
}

#[derive(Debug)]
pub enum UserState {
    /// Not asked for, or a kernel thread.
    Absent,
    /// With the instruction pointer.
    Is32Bit(u64),
    Copied(Box<Registers>, Vec<u8>),
}

/// What the id in a record stands for.
#[derive(Debug, Clone, Copy)]
pub struct Writer {
    pub attachment: u32,
    pub event: usize,
    sample_type: u64,
    period: u64,
}

impl Writer {
    pub fn new(attachment: u32, event: usize, attributes: &perf_event_attr) -> Self {
        Self { attachment, event, sample_type: attributes.sample_type, period: attributes.sample_period }
    }
}

impl Record {
    /// `None` for a record of no interest.
    pub fn parse(
        channel: Channel,
        kind: u32,
        misc: u16,
        bytes: &[u8],
        writer_of: impl Fn(u64) -> Option<Writer>,
    ) -> Option<Self> {
        let has = |flag: u32| u32::from(misc) & flag != 0;
        if kind == sys::PERF_RECORD_SAMPLE {
            let mut fields = Fields(bytes);
            let (writer, address) = (writer_of(fields.word()?)?, fields.word()?);
            let (pid, tid, time_ns, cpu) = fields.identity()?;
            let mode = u32::from(misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK;
            let sample = fields.sample(&writer, address, mode != sys::PERF_RECORD_MISC_USER)?;
            return Some(Self {
                time_ns,
                pid,
                tid,
                cpu,
                attachment: writer.attachment,
                body: Body::Sample(sample.into()),
            });
        }
        let (body, identity) = bytes.split_at(bytes.len().checked_sub(IDENTITY_SIZE)?);
        let (mut fields, mut identity) = (Fields(body), Fields(identity));
        let (pid, tid, time_ns, cpu) = identity.identity()?;
        let body = match kind {
            sys::PERF_RECORD_MMAP2 => Body::Mapped(fields.mapping()?),
            sys::PERF_RECORD_COMM => {
                let (pid, tid, name) = (fields.half()?, fields.half()?, String::from_utf8_lossy(fields.text()).into());
                let is_exec = has(sys::PERF_RECORD_MISC_COMM_EXEC);
                Body::Task { pid, tid, what: if is_exec { Happening::Executed(name) } else { Happening::Named(name) } }
            }
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let [own_pid, pid, own_tid, tid] = [fields.half()?, fields.half()?, fields.half()?, fields.half()?];
                let is_fork = kind == sys::PERF_RECORD_FORK;
                let what =
                    if is_fork { Happening::Forked(Task { pid, tid }) } else { Happening::Exited(Task { pid, tid }) };
                Body::Task { pid: own_pid, tid: own_tid, what }
            }
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                Body::Switch(match has(sys::PERF_RECORD_MISC_SWITCH_OUT) {
                    true => Happening::SwitchedOut(has(sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT)),
                    false => Happening::SwitchedIn,
                })
            }
            sys::PERF_RECORD_LOST => Body::Lost(channel, fields.word().and(fields.word())?),
            sys::PERF_RECORD_LOST_SAMPLES => Body::Lost(channel, fields.word()?),
            sys::PERF_RECORD_THROTTLE => Body::Throttled,
            _ => return None,
        };
        let attachment = writer_of(identity.word()?).map_or(0, |writer| writer.attachment);
        Some(Self { time_ns, pid, tid, cpu, attachment, body })
    }

    /// About the memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match &self.body {
                Body::Sample(sample) => {
                    let stack = if let UserState::Copied(_, stack) = &sample.user { stack.len() } else { 0 };
                    size_of::<Sample>()
                        + size_of::<Registers>()
                        + 8 * sample.call_chain.len()
                        + sample.raw.len()
                        + stack
                        + sample.copied.size()
                }
                Body::Mapped(mapping) => mapping.path.as_os_str().len(),
                _ => 0,
            }
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    fn half(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(self.bytes(4)?.try_into().ok()?))
    }

    fn word(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes(8)?.try_into().ok()?))
    }

    fn words(&mut self, count: u64) -> Option<Vec<u64>> {
        Some(self.bytes(count.checked_mul(8)?)?.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
    }

    fn text(&mut self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Process, thread, time and CPU.
    fn identity(&mut self) -> Option<(u32, u32, u64, u32)> {
        let identity = (self.half()?, self.half()?, self.word()?, self.half()?);
        self.half().map(|_reserved| identity)
    }

    fn mapping(&mut self) -> Option<Mapping> {
        let (_ids, start, size, offset) = (self.word()?, self.word()?, self.word()?, self.word()?);
        let inode = Inode { major: self.half()?, minor: self.half()?, number: self.word()? };
        let _generation_rights_and_flags = self.bytes(16)?;
        let (path, inode) = (OsStr::from_bytes(self.text()).into(), (inode.number != 0).then_some(inode));
        Some(Mapping { start, end: start.checked_add(size)?, offset, path, inode, build_id: Vec::new() })
    }

    fn sample(&mut self, writer: &Writer, address: u64, in_kernel: bool) -> Option<Sample> {
        let has = |part: u32| writer.sample_type & u64::from(part) != 0;
        let period = if has(sys::PERF_SAMPLE_PERIOD) { self.word()? } else { writer.period };
        let frames = if has(sys::PERF_SAMPLE_CALLCHAIN) { self.word()? } else { 0 };
        let call_chain = self.words(frames)?;
        let raw_size = if has(sys::PERF_SAMPLE_RAW) { self.half()? } else { 0 };
        let raw = self.bytes(raw_size.into())?.to_vec();
        let user = if has(sys::PERF_SAMPLE_REGS_USER) { self.user_state()? } else { UserState::Absent };
        Some(Sample {
            event: writer.event,
            address,
            in_kernel,
            period,
            call_chain,
            raw,
            user,
            copied: Copied::default(),
        })
    }

    fn user_state(&mut self) -> Option<UserState> {
        let (abi, mask) = (self.word()?, Arch::HOST.perf_register_mask());
        if abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
            return Some(UserState::Absent);
        }
        let arch = if abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_32) { Arch::HOST.narrow() } else { Some(Arch::HOST) };
        let registers = Registers::from_perf(arch.unwrap_or(Arch::HOST), mask, self.words(mask.count_ones().into())?);
        if arch.is_none() {
            return Some(UserState::Is32Bit(registers.pc()));
        }
        let size = self.word()?;
        let (stack, filled) = if size == 0 { (&[][..], 0) } else { (self.bytes(size)?, self.word()?) };
        Some(UserState::Copied(registers.into(), stack.get(..filled as usize)?.to_vec()))
    }
}
