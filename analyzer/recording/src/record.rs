//! The kernel's records. Layouts are those of <linux/perf_event.h>.

use hiprofiler_stacks::{Inode, Mapping};

use crate::bytes::Fields;
use crate::event::{Attributes, has};
use crate::file::{RawRecord, SAMPLE};

/// An exec for a name, a switch out for a switch, and for a fork one that perf made up for a running process.
const MISC_BIT_13: u16 = 1 << 13;
const MISC_BUILD_ID: u16 = 1 << 14;

pub enum Record<'a> {
    Sample(Sample<'a>),
    Mapping { pid: u32, mapping: Mapping, is_kernel: bool },
    Name { pid: u32, tid: u32, name: String, is_exec: bool },
    Fork { pid: u32, parent_pid: u32, tid: u32, parent_tid: u32, is_made_up: bool },
    Exit { tid: u32 },
    SwitchIn { tid: u32 },
    Lost { samples: u64, cpu: Option<u32> },
    Other,
}

#[derive(Default)]
pub struct Sample<'a> {
    pub address: u64,
    pub is_in_kernel: bool,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    pub period: u64,
    pub chain: &'a [[u8; 8]],
    /// Empty unless they are a 64-bit process's.
    pub registers: &'a [[u8; 8]],
    pub stack: &'a [u8],
}

/// What follows the body of a record that is no sample: the thread, and then the time.
fn trailer<'a>(record: &RawRecord<'a>, event: &Attributes) -> Option<Fields<'a>> {
    let size = event.size_of(has::TID | has::TIME | has::ID | has::STREAM_ID | has::CPU | has::IDENTIFIER);
    event.has_trailers.then(|| Some(Fields(&record.body[record.body.len().checked_sub(size)?..])))?
}

fn cpu_of(record: &RawRecord, event: &Attributes) -> Option<u32> {
    let mut fields = trailer(record, event)?;
    fields.take(event.size_of(has::TID | has::TIME | has::ID | has::STREAM_ID) as u64)?;
    fields.u32().filter(|_| event.has(has::CPU))
}

pub fn time_ns(record: &RawRecord, event: &Attributes) -> Option<u64> {
    let (mut fields, before) = match record.kind {
        SAMPLE => (Fields(record.body), has::IDENTIFIER | has::IP | has::TID),
        _ => (trailer(record, event)?, has::TID),
    };
    fields.take(event.size_of(before) as u64)?;
    fields.u64().filter(|_| event.has(has::TIME))
}

/// `None` if it is malformed.
pub fn parse<'a>(record: &RawRecord<'a>, event: &Attributes) -> Option<Record<'a>> {
    let (mut body, is_flagged) = (Fields(record.body), record.misc & MISC_BIT_13 != 0);
    let is_kernel = record.misc & 7 == 1;
    Some(match record.kind {
        SAMPLE => Record::Sample(Sample { is_in_kernel: is_kernel, ..sample(body, event)? }),
        1 | 10 => {
            let (pid, _tid, start, size, offset) = (body.u32()?, body.u32()?, body.u64()?, body.u64()?, body.u64()?);
            let mut mapping = Mapping { start, end: start.saturating_add(size), offset, ..Mapping::default() };
            if record.kind == 10 {
                let mut identity = Fields(body.take(32)?);
                if record.misc & MISC_BUILD_ID == 0 {
                    mapping.inode =
                        Some(Inode { major: identity.u32()?, minor: identity.u32()?, number: identity.u64()? });
                } else {
                    let size = identity.u32()? & 0xff;
                    mapping.build_id = identity.take(size.min(20).into())?.into();
                }
            }
            mapping.path = body.text().into();
            Record::Mapping { pid, mapping, is_kernel: is_kernel || pid == u32::MAX }
        }
        2 => Record::Lost { samples: body.u64().and_then(|_id| body.u64())?, cpu: cpu_of(record, event) },
        3 => Record::Name { pid: body.u32()?, tid: body.u32()?, name: body.text(), is_exec: is_flagged },
        4 => Record::Exit { tid: body.u64().and_then(|_pids| body.u32())? },
        7 => {
            let (pid, parent_pid, tid, parent_tid) = (body.u32()?, body.u32()?, body.u32()?, body.u32()?);
            Record::Fork { pid, parent_pid, tid, parent_tid, is_made_up: is_flagged }
        }
        14 | 15 if !is_flagged && event.has(has::TID) => trailer(record, event)
            .and_then(|mut ids| ids.u64())
            .map_or(Record::Other, |ids| Record::SwitchIn { tid: (ids >> 32) as u32 }),
        _ => Record::Other,
    })
}

fn sample<'a>(mut body: Fields<'a>, event: &Attributes) -> Option<Sample<'a>> {
    let mut field = |field: u64| if event.has(field) { body.u64().map(Some) } else { Some(None) };
    let (_, address, ids) = (field(has::IDENTIFIER)?, field(has::IP)?.unwrap_or(0), field(has::TID)?.unwrap_or(0));
    for unused in [has::TIME, has::ADDR, has::ID, has::STREAM_ID] {
        field(unused)?;
    }
    let mut sample = Sample {
        address,
        pid: ids as u32,
        tid: (ids >> 32) as u32,
        cpu: field(has::CPU)?.map(|cpu| cpu as u32),
        period: field(has::PERIOD)?.unwrap_or(if event.is_frequency { 1 } else { event.rate }),
        ..Sample::default()
    };
    if event.has(has::READ) {
        let (times, ids_and_lost, group) = (0b11, 0b1_0100, 0b1000);
        let count = |bits: u64| u64::from((event.read_format & bits).count_ones());
        let values = if count(group) == 1 { body.u64()? } else { 1 };
        body.words(values.checked_mul(1 + count(ids_and_lost))?.checked_add(count(times))?)?;
    }
    if event.has(has::CALLCHAIN) {
        sample.chain = body.u64().and_then(|count| body.words(count))?;
    }
    // hiperf announces these, and leaves them out or empty once it has unwound them.
    (sample.registers, sample.stack) = user_state(body, event).unwrap_or_default();
    Some(sample)
}

fn user_state<'a>(mut body: Fields<'a>, event: &Attributes) -> Option<(&'a [[u8; 8]], &'a [u8])> {
    const ABI_64: u64 = 2;
    if event.has(has::RAW) {
        body.sized()?;
    }
    if event.has(has::BRANCH_STACK) {
        let branches = body.u64()?;
        body.words(branches.checked_mul(3)?.checked_add(event.has_branch_index.into())?)?;
    }
    body.u64().filter(|&abi| abi == ABI_64 && event.has(has::REGS_USER) && event.has(has::STACK_USER))?;
    let registers = body.words(event.register_mask.count_ones().into())?;
    let stack = body.u64().and_then(|size| body.take(size))?;
    Some((registers, Fields(stack).take(body.u64()?)?))
}
