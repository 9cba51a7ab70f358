//! The kernel's log, in the form of OpenHarmony's hilog. docs/system-plugins.md lists each field's source.

use hiprofiler_proc::seconds_and_nanoseconds;
use hiprofiler_proc::text::lossy;
use hiprofiler_sdk::kernel_log::{Line, Reader};
use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, host, info, warn};

use messages::{HilogConfig, HilogDetails, HilogInfo, HilogLine, Level};

hiprofiler_sdk::include_messages!();

/// hilog's letter for each of syslog's levels. SmartPerf drops a line whose level is not such a letter.
const LETTERS: &[u8; 8] = b"FFFEWIID";

struct Hilog {
    reader: Reader,
    lines: Lines,
}

impl Plugin for Hilog {
    type Config = HilogConfig;
    type Report = HilogInfo;

    fn start(config: HilogConfig) -> Result<Self> {
        let reader = Reader::open()?;
        if config.pid != 0 {
            warn!("ignoring pid: the kernel's log is not kept by process");
        }
        if config.need_record {
            warn!("ignoring need_record: the lines are in the trace, and `hiprofiler dump` prints them");
        }
        if config.need_clear {
            info!("the system's log is not cleared, and the trace holds only the lines of the capture");
        }
        Ok(Self { reader, lines: Lines::at_or_above(config.log_level()) })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<HilogInfo>> {
        let lines = self.reader.read()?;
        let now = host::now();
        let convert = |line| self.lines.convert(line, now.real.wrapping_sub(now.boot));
        let info: Vec<HilogLine> = lines.into_iter().filter_map(convert).collect();
        Ok((!info.is_empty()).then_some(HilogInfo { info, clock: 0 }))
    }
}

/// Filters and numbers the lines.
struct Lines {
    least_severe: u8,
    last_id: u64,
}

impl Lines {
    fn at_or_above(level: Level) -> Self {
        let least_severe = match level {
            Level::Fatal => 2,
            Level::Error => 3,
            Level::Warn => 4,
            Level::Info => 6,
            Level::Debug | Level::Unspecified => 7,
        };
        Self { least_severe, last_id: 0 }
    }

    /// SmartPerf takes the time for real time, and a gap in the ids for lost lines.
    fn convert(&mut self, line: Line, real_minus_boot_ns: u64) -> Option<HilogLine> {
        self.last_id += line.lost_before;
        if line.level > self.least_severe {
            return None;
        }
        self.last_id += 1;
        let (tv_sec, tv_nsec) = seconds_and_nanoseconds(line.time_ns.wrapping_add(real_minus_boot_ns));
        let tag = match (line.facility, line.subsystem) {
            (0, subsystem) if subsystem.is_empty() => "kernel".into(),
            (0, subsystem) => lossy(subsystem.as_bytes()),
            _ => "user".into(),
        };
        let level = LETTERS[usize::from(line.level)].into();
        // The kernel names no process. Zero leaves readers to find it from the thread.
        let detail = HilogDetails { tv_sec, tv_nsec, pid: 0, tid: line.thread.unwrap_or(0), level, tag };
        Some(HilogLine { detail: Some(detail), context: lossy(line.text.as_bytes()), id: self.last_id })
    }
}

export_plugin!(Hilog);

#[test]
fn ids_have_gaps_for_lost_lines_and_none_for_filtered_ones() {
    let mut lines = Lines::at_or_above(Level::Warn);
    let mut convert = |level, lost_before| {
        let (subsystem, text) = Default::default();
        let line = Line { time_ns: 1, level, facility: 0, thread: None, subsystem, text, lost_before };
        lines.convert(line, 0).map(|line| (line.id, line.detail.unwrap().level as u8))
    };
    let found = [convert(4, 0), convert(6, 0), convert(3, 0), convert(7, 5), convert(0, 0)];
    assert_eq!(found, [Some((1, b'W')), None, Some((2, b'E')), None, Some((8, b'F'))]);
}

#[test]
fn the_text_that_makes_a_file_unreadable_is_never_written() {
    let [subsystem, text] = ["MarkPositionJSON->"; 2].map(String::from);
    let line = Line { time_ns: 1, level: 0, facility: 0, thread: None, subsystem, text, lost_before: 0 };
    let line = Lines::at_or_above(Level::Debug).convert(line, 0).unwrap();
    assert_eq!([line.context, line.detail.unwrap().tag], ["MarkPositionJSON-_"; 2]);
}
