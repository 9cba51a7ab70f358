//! Parses a sample, around what linux-perf-data gets wrong or hiperf leaves out.

use linux_perf_data::linux_perf_event_reader::{EventRecord, RawData, RawEventRecord, SampleFormat, SampleRecord};

use super::bytes::Fields;

/// The running total of one event of a group, and its id if the file has them.
pub type Count = (u64, Option<u64>);

/// With the counts that it carries, as under `perf record -e '{a,b}:S'`. `None` if it is malformed.
pub fn parse<'a>(record: &RawEventRecord<'a>, read_format: u64) -> Option<(SampleRecord<'a>, Vec<Count>)> {
    use SampleFormat as Has;
    let (RawData::Single(body), mut info) = (record.data, record.parse_info) else { return None };
    let words = Has::IDENTIFIER | Has::IP | Has::TID | Has::TIME | Has::ADDR | Has::ID | Has::STREAM_ID | Has::CPU;
    let (before, after) = body.split_at_checked(8 * (info.sample_format & (words | Has::PERIOD)).iter().count())?;
    // The library takes a group's counts for a single one, and the other way round.
    let mut after = Fields(after);
    let counts = if info.sample_format.contains(Has::READ) { counts(&mut after, read_format)? } else { Vec::new() };
    if info.sample_format.contains(Has::CALLCHAIN) {
        { after }.u64().filter(|&frames| frames <= after.0.len() as u64)?;
    }
    info.sample_format &=
        words | Has::PERIOD | Has::CALLCHAIN | Has::RAW | Has::BRANCH_STACK | Has::REGS_USER | Has::STACK_USER;
    let parse =
        |parse_info| match (RawEventRecord { data: RawData::Split(before, after.0), parse_info, ..*record }).parse() {
            Ok(EventRecord::Sample(sample)) => Some(sample),
            _ => None,
        };
    let sample = parse(info).or_else(|| {
        // hiperf announces registers and stacks, and leaves them out once it has unwound them.
        info.sample_format &= words | Has::PERIOD | Has::CALLCHAIN;
        parse(info)
    });
    Some((sample?, counts))
}

/// The layout is `read_format` of <linux/perf_event.h>.
fn counts(fields: &mut Fields<'_>, format: u64) -> Option<Vec<Count>> {
    let [times, ids, groups, losses] =
        [0b11, 0b100, 0b1000, 0b1_0000].map(|bits| u64::from((format & bits).count_ones()));
    let first = fields.u64()?;
    fields.words(times)?;
    let count = |_| {
        let value = if groups == 1 { fields.u64()? } else { first };
        let id = Fields(fields.words(ids)?.as_flattened()).u64();
        fields.words(losses).map(|_| (value, id))
    };
    (0..if groups == 1 { first } else { 1 }).map(count).collect()
}
