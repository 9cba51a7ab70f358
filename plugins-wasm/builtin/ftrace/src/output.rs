//! Writes records of events as the capture wants them: in columns, or in upstream's encoding.

use hiprofiler_kernel_events::KernelEvents;
use hiprofiler_sdk::{Output, host};
use hiprofiler_upstream::kernel::{Stream, Writer};

enum Encoding {
    Columns(Output),
    Upstream { writer: Writer, main: Output, generic: Output },
}

pub struct EventOutput {
    encoding: Encoding,
    kernel_release: String,
    trace_clock: &'static str,
}

impl EventOutput {
    pub fn new(kernel_release: String, trace_clock: &'static str) -> Self {
        let encoding = if host::wants_compact() {
            Encoding::Columns(Output::named("events"))
        } else {
            Encoding::Upstream { writer: Writer::default(), main: Output::main(), generic: Output::named("generic") }
        };
        Self { encoding, kernel_release, trace_clock }
    }

    pub fn write(&mut self, mut record: KernelEvents) {
        (record.kernel_release, record.trace_clock) = (self.kernel_release.clone(), self.trace_clock.into());
        if self.trace_clock != "boot" {
            (record.from_ns, record.to_ns) = (0, 0);
        }
        match &mut self.encoding {
            Encoding::Columns(output) => output.write(&record),
            Encoding::Upstream { writer, main, generic } => {
                writer.write(record, |stream, record| {
                    if stream == Stream::Main { &*main } else { &*generic }.write_encoded(record)
                });
            }
        }
    }
}
