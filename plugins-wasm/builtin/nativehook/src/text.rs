//! Events and sums as lines of text, for the config's file.

use std::fmt::Write;

use hiprofiler_sdk::stacks::EventKind;
use hiprofiler_upstream::heap::messages::RecordStatisticsEvent;
use hiprofiler_upstream::heap::{Event, Frames};

#[inline(never)]
pub fn event(to: &mut String, Event { kind, pid, tid, stack, time_ns, address, size }: Event, frames: &dyn Frames) {
    let word = match kind {
        EventKind::Allocate => "malloc",
        EventKind::Release => "free",
        EventKind::Map => "mmap",
        _ => "munmap",
    };
    let _ = writeln!(to, "{word};{pid};{tid};{time_ns};{address:#x};{size}");
    write_stack(to, stack, frames);
}

pub fn sums(to: &mut String, time_ns: u64, sums: &RecordStatisticsEvent, frames: &dyn Frames) {
    let RecordStatisticsEvent { pid, apply_count, apply_size, release_count, release_size, .. } = sums;
    let word = if sums.r#type == 0 { "malloc" } else { "mmap" };
    let _ = writeln!(to, "{word}-sums;{pid};{time_ns};{apply_count};{apply_size};{release_count};{release_size}");
    write_stack(to, sums.callstack_id, frames);
}

fn write_stack(to: &mut String, stack: u32, frames: &dyn Frames) {
    for frame in frames.stack(stack).iter().map(|&id| frames.frame(id)) {
        let [function, file] = [&*frame.function(), &frame.binary.path]
            .map(|text| text.replace(|c: char| c == ';' || c.is_control(), "?"));
        let [address, file_address, _] = frame.return_addresses();
        let _ = writeln!(to, "\t{address:#x};{function};{file};{file_address:#x}");
    }
}
