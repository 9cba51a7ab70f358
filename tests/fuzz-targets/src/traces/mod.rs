//! The files that the analyzer opens. Each kind is imported, and then read by the reports and exports.

pub mod container;
pub mod hiprof;
pub mod htrace;
pub mod perf_data;
pub mod text_trace;

use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;

use hiprofiler_analysis::heap::{self, Heap};
use hiprofiler_analysis::profile::{Profile, report};
use hiprofiler_analysis::reports::{frames, overview, sched};
use hiprofiler_analysis::{Selection, Stacks};
use hiprofiler_import::{Options, Trace, tables};

use crate::{assert_safe_to_print, memory_file};

const TOP: usize = 5;

fn with_path(bytes: &[u8], work: impl FnOnce(&Path)) {
    let mut file = memory_file();
    file.write_all(bytes).unwrap();
    work(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref());
}

/// Every cell can be read, time does not run backwards, and all that is printed is safe for a terminal.
fn check_import(path: &Path) {
    let trace = match Trace::open(path, Options::default()) {
        Ok(trace) => trace,
        Err(error) => return assert_safe_to_print(format_args!("{error:#}")),
    };
    trace.warnings().for_each(assert_safe_to_print);
    check_tables(&trace);

    let (span, text, binary) = (trace.span(), &mut Vec::new(), &mut std::io::sink());
    overview::write_heading(&trace, span, text).unwrap();
    let all = hiprofiler_analysis::reports::Chosen::default();
    overview::Report::new(&trace, span, &all, TOP).write(TOP, text).unwrap();
    if let Ok(report) = sched::Report::new(&trace, span, &all, TOP) {
        report.write(TOP, text).unwrap();
    }
    if let Ok(report) = frames::Report::new(&trace, span, &all, &frames::Rule::default(), TOP) {
        report.write(TOP, text).unwrap();
    }
    let stacks = Stacks::of(&trace);
    let selection = Selection::new(&stacks, span);
    if let Ok(heap) = Heap::new(&selection) {
        heap::Report::new(&heap, TOP).write(text).unwrap();
    }
    for weight in stacks.weights() {
        write_profile(&selection.profile(weight).unwrap(), text);
        hiprofiler_export::script(&selection, weight, binary).unwrap();
        _ = hiprofiler_export::linux_perf(&selection, weight, binary);
    }
    assert_safe_to_print(str::from_utf8(text).unwrap());
    hiprofiler_export::perfetto::export(&trace, span, binary).unwrap();
    hiprofiler_export::systrace::export(&trace, span, binary).unwrap();
}

fn check_tables(trace: &Trace) {
    assert!(trace.span().from <= trace.span().to);
    for table in trace.store().tables() {
        for column in table.columns() {
            (0..table.rows()).for_each(|row| _ = column.value(row));
        }
    }
    let timed = [
        ("sched_slice", trace.times::<tables::SchedSlice>()),
        ("thread_state", trace.times::<tables::ThreadState>()),
        ("callstack", trace.times::<tables::Callstack>()),
    ];
    for (table, [ts, dur]) in timed {
        let rows = 0..ts.rows();
        assert!(rows.clone().map(|row| ts.word(row)).is_sorted(), "{table} is out of order");
        assert!(rows.filter_map(|row| dur.int(row)).all(|dur| dur >= 0), "{table} has a negative duration");
    }
}

fn write_profile(profile: &Profile, text: &mut Vec<u8>) {
    let options = report::Options { tree: Some(report::Direction::Caller), top: TOP, ..Default::default() };
    report::Report::new(profile, &options).write(text).unwrap();
    hiprofiler_export::folded(profile, true, text).unwrap();
    hiprofiler_export::flamegraph(profile, true, &mut std::io::sink()).unwrap();
}
