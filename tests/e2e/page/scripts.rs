//! A trace of scripts in two services, written by hand in the stack model.

use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::{PluginSchema, Process, Receipt, StreamSchema};
use hiprofiler_stack_format::{Encoder, Event, Frame, Line, MESSAGE, Meaning, Measure, Thread, Unit};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};

use crate::analyzer::Htrace;
use crate::support::{CommandExt, Site, repository};

const MS: u64 = 1_000_000;
const TREE: &str = "std::_Rb_tree<int, std::pair<int const, long>, std::_Select1st<std::pair<int const, long> > >";
const SCHEMA: &str = "
    syntax = 'proto3'; import 'hiprofiler/v1/tracks.proto'; import 'hiprofiler/v1/stacks.proto';
    message Bucket {
      uint64 below = 1 [(hiprofiler.v1.role) = ROLE_BOUND];
      uint64 count = 2 [(hiprofiler.v1.histogram) = {name: 'reply', unit: 'bytes'}];
    }
    message Sizes { repeated Bucket buckets = 1; }";

/// The address of the report on one round, with its source.
pub fn report(site: &Site) -> String {
    let source =
        format!("def main():\n    serve()\n{}def parse():\n    split(text)\n    join(parts)\n", "\n".repeat(5));
    std::fs::write(site.path("shop.py"), source).unwrap();
    std::fs::write(site.path("before"), trace(&[50])).unwrap();
    site.hiprofiler(&["report", "before", "--html=report.html", "--add-source-code"]).run().ok();
    format!("file://{}", site.path("report.html").display())
}

/// A round for each of `parse_ms`, 400 ms apart. In each, `parse` has that many samples of 1 ms, and the rest have 150.
/// The processes 7 and 8 are of `shop.service`, and 9 of a container. One of its two stacks is cut.
pub fn trace(parse_ms: &[u64]) -> Vec<u8> {
    let mut encoder = Encoder::default();
    let measure =
        encoder.measure(Measure { meaning: Meaning::Running.into(), ..Measure::new("cpu", Unit::Nanoseconds) });
    let (insert, erase) = (format!("{TREE}::_M_insert_unique(int&&)"), format!("{TREE}::_M_erase(long)"));
    for (round, &parse_ms) in (0..).zip(parse_ms) {
        let mut time_ns = (1000 + 400 * round) * MS;
        for (pid, functions, line, cut_because, samples) in [
            (7, ["parse", "main"], 9, "", parse_ms - 10),
            (7, ["parse", "main"], 10, "", 10),
            (8, [&insert, "main"], 0, "", 40),
            (8, [&erase, "main"], 0, "", 30),
            (9, ["pay", "main"], 0, "", 30),
            (9, ["audit", "deep"], 0, "the interpreter was switching frames", 50),
        ] {
            let frame = |(function, line): (&str, u32)| {
                let lines = (pid == 7).then(|| Line { function: function.into(), file: "/srv/shop.py".into(), line });
                encoder.frame(Frame { lines: lines.into_iter().collect(), ..Frame::named(function) })
            };
            let frames = functions.into_iter().zip([line, 2]).map(frame).collect();
            let stack = encoder.stack(frames, cut_because);
            let thread = encoder.thread(Thread::new(pid, pid, ["shop", "index", "bank"][pid as usize - 7]));
            for _ in 0..samples {
                encoder.push(&Event { time_ns, thread, stack, measure, amount: MS, ..Event::default() });
                time_ns += MS;
            }
        }
    }
    let process = |pid| Process { pid, unit: "shop.service".into(), cgroups: vec!["/a".into()], ..Process::default() };
    let processes = vec![process(7), process(8), Process { container: "c0ffee".repeat(10), ..process(9) }];
    let (schema, sizes) = schema_and_sizes();
    Htrace::new()
        .raw(record_name::SCHEMA, 1000, &schema.encode_to_vec())
        .raw("scripts", 1000, &sizes.encode_to_vec())
        .raw("scripts.stacks", 1000, &encoder.take().unwrap().encode_to_vec())
        .raw(record_name::RECEIPT, 1000, &Receipt { is_final: true, processes, ..Receipt::default() }.encode_to_vec())
        .bytes()
}

fn schema_and_sizes() -> (PluginSchema, DynamicMessage) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sizes.proto"), SCHEMA).unwrap();
    let mut compiler = protox::Compiler::new([folder.path(), &repository("protos")]).unwrap();
    let descriptors = compiler.include_imports(true).open_file("sizes.proto").unwrap().encode_file_descriptor_set();
    let message = DescriptorPool::decode(&descriptors[..]).unwrap().get_message_by_name("Sizes").unwrap();
    let streams = [("scripts", "Sizes"), ("scripts.stacks", MESSAGE)]
        .map(|(record, message)| StreamSchema { record_name: record.into(), message_type: message.into() });
    let (plugin, descriptors, streams) = ("scripts".into(), descriptors.into(), streams.into());
    let sizes = "buckets { below: 512 count: 98 } buckets { below: 4096 count: 2 }";
    (
        PluginSchema { plugin, descriptors, streams, ..PluginSchema::default() },
        DynamicMessage::parse_text_format(message, sizes).unwrap(),
    )
}
