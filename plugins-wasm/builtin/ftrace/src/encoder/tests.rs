//! Made-up kernel records go through the encoder, and prost-reflect decodes them with the real schemas.

use std::sync::LazyLock;

use hiprofiler_kernel_events::KernelEvents;
use hiprofiler_sdk::ftrace::format::{Common, EventFormat};
use hiprofiler_sdk::ftrace::{Constants, Thread};
use hiprofiler_upstream::kernel::{Stream, Writer};
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, SerializeOptions};
use serde_json::{Value, json};

use super::*;
use crate::records::Print;

static SCHEMAS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let files = protox::compile(["upstream/ftrace.proto", "hiprofiler/v1/ftrace_generic.proto"], ["../../../protos"]);
    DescriptorPool::from_file_descriptor_set(files.unwrap()).unwrap()
});

/// Knows thread 50 only.
struct OneThread;

impl Directory for OneThread {
    fn find(&self, tids: &[i32]) -> Vec<Thread> {
        tids.iter().filter(|&&tid| tid == 50).map(|&tid| Thread { tid, tgid: 10, name: b"found".into() }).collect()
    }
}

struct Bench {
    threads: ThreadTable<OneThread>,
    records: Records,
    encoder: Encoder,
}

/// A field's declaration, whether it is signed, and its bytes.
type Given = (String, bool, Vec<u8>);

fn int(name: &str, value: i32) -> Given {
    (format!("int {name}"), true, value.to_le_bytes().into())
}

fn long(declaration: &str, value: u64) -> Given {
    (declaration.into(), false, value.to_le_bytes().into())
}

fn comm(name: &str, text: &[u8]) -> Given {
    (format!("char {name}[16]"), false, [text, &[0; 16]].concat()[..16].into())
}

impl Bench {
    fn new() -> Self {
        let living = vec![Thread { tid: 10, tgid: 10, name: b"main".into() }];
        Self { threads: ThreadTable::new(OneThread, living), records: Records::default(), encoder: Encoder::default() }
    }

    /// Encodes one event of thread `tid` on CPU 3, and returns the kernel's fields that were left out.
    fn add(&mut self, event: &str, tid: i32, fields: &[Given]) -> Vec<String> {
        let common = Common { id: 7, flags: 1, preempt_count: 2, tid };
        let (mut text, mut data) = ("name: e\nID: 7\n".to_owned(), common.to_bytes().to_vec());
        for (declaration, signed, bytes) in fields {
            text += &format!(
                "field:{declaration}; offset:{}; size:{}; signed:{};\n",
                data.len(),
                bytes.len(),
                u8::from(*signed)
            );
            data.extend(bytes);
        }
        let kind = &EventType { index: 0, name: event.into(), format: EventFormat::parse(&text, 8).unwrap() };
        let constants = &Constants::from([(0x900, "freeze".into())]);
        let left_out = self.encoder.add(kind, true, &mut self.records).into_iter().map(str::to_owned).collect();
        let event = Event { kind, cpu: 3, timestamp_ns: 99, common, data: &data, constants };
        self.encoder.encode(&event, &mut self.threads, &mut self.records);
        left_out
    }

    /// The one record that there is to flush.
    fn record(&mut self) -> Value {
        let mut decoded = Vec::new();
        let [record] = self.records.take(true).try_into().unwrap();
        let record = KernelEvents { kernel_release: "6.1".into(), trace_clock: "boot".into(), ..record };
        Writer::default().write(record, |stream, record| {
            let name = if stream == Stream::Main { "TracePluginResult" } else { "hiprofiler.v1.GenericEvents" };
            let message = DynamicMessage::decode(SCHEMAS.get_message_by_name(name).unwrap(), record).unwrap();
            let options = SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false);
            decoded.push(message.serialize_with_options(serde_json::value::Serializer, &options).unwrap());
        });
        assert_eq!(decoded.len(), 1);
        decoded.remove(0)
    }

    fn last_event(&mut self) -> Value {
        self.record()["ftrace_cpu_detail"][0]["event"].as_array().unwrap().last().unwrap().clone()
    }

    fn identity_of(&mut self, tid: i32) -> Value {
        self.add("irq/softirq_entry", tid, &[]);
        let event = self.last_event();
        json!([event["tgid"], event["comm"]])
    }
}

#[test]
fn every_field_of_every_event_of_the_schema_arrives_though_the_kernel_reorders_them() {
    let event_message = SCHEMAS.get_message_by_name("FtraceEvent").unwrap();
    let bodies: Vec<_> = event_message.oneofs().next().unwrap().fields().collect();
    assert!(bodies.len() > 400);
    for body in bodies {
        let (mut fields, mut expected) = (Vec::new(), json!({}));
        for field in body.kind().as_message().unwrap().fields() {
            let (name, n) = (field.name(), field.number());
            let (given, value) = match field.kind() {
                _ if field.is_list() => (long(&format!("u64 {name}[1]"), n.into()), json!([n])),
                Kind::String => ((format!("char {name}[4]"), false, b"ab\0c".into()), json!("ab")),
                Kind::Int32 | Kind::Int64 => (int(name, -(n as i32)), json!(-(n as i32))),
                Kind::Uint32 => (int(name, -1), json!(u32::MAX)),
                _ => (long(&format!("u64 {name}"), u64::MAX - u64::from(n)), json!(u64::MAX - u64::from(n))),
            };
            fields.insert(0, given);
            expected[name] = if name == "prev_state" && body.number() == 2417 { json!(1) } else { value };
        }
        let mut bench = Bench::new();
        let left_out = bench.add(&format!("sched/{}", body.name().strip_suffix("_format").unwrap()), 10, &fields);
        assert_eq!((&bench.last_event()[body.name()], left_out), (&expected, vec![]), "{}", body.name());
    }
}

#[test]
fn an_event_has_its_cpu_time_thread_and_common_fields() {
    let mut bench = Bench::new();
    bench.records.note_overflow(3);
    bench.records.note_overflow(1);
    let fields = [long("const char * action", 0x900), ("short val".into(), true, vec![0xfe, 0xff]), int("novel", 1)];
    assert_eq!(bench.add("power/suspend_resume", 10, &fields), ["novel"]);
    let event = json!({
        "timestamp": 99, "tgid": 10, "comm": "main",
        "common_fields": {"type": 7, "flags": 1, "preempt_count": 2, "pid": 10},
        "suspend_resume_format": {"action": "freeze", "val": -2},
    });
    let expected = json!({"ftrace_cpu_detail": [{"cpu": 3, "event": [event], "overwrite": 1}], "version": "6.1"});
    assert_eq!(bench.record(), expected);
    bench.add("power/suspend_resume", 10, &[long("const char * action", 0xabc)]);
    assert_eq!(bench.last_event()["suspend_resume_format"]["action"], "0x0000000000000abc");
}

#[test]
fn a_field_that_upstream_renamed_still_arrives() {
    let mut bench = Bench::new();
    bench.add("signal/signal_generate", 10, &[int("errno", 4)]);
    assert_eq!(bench.last_event()["signal_generate_format"], json!({"error_code": 4}));
    bench.add("workqueue/workqueue_queue_work", 10, &[comm("workqueue", b"events")]);
    assert_eq!(bench.last_event()["workqueue_queue_work_format"], json!({"workqueue_new": "events"}));
}

#[test]
fn other_events_keep_their_fields_by_name() {
    let fields = [
        int("zero", 0),
        long("void * page", u64::MAX),
        comm("who", b"a\xffb"),
        long("const char * what", 0x900),
        ("u8 mac[2]".into(), false, vec![0, 255]),
        ("short steps[2]".into(), true, vec![0xff, 0xff, 2, 0]),
    ];
    let values = json!([
        {"name": "zero", "int_value": 0},
        {"name": "page", "uint_value": u64::MAX},
        {"name": "who", "string_value": "a\u{fffd}b"},
        {"name": "what", "string_value": "freeze"},
        {"name": "mac", "bytes_value": "AP8="},
        {"name": "steps", "int_values": {"values": [-1, 2]}},
    ]);
    for name in ["driver/own", "kprobes/sched_switch", "binder/binder_alloc_lru_end", "sched/sched_switch"] {
        let mut bench = Bench::new();
        bench.add(name, 10, &fields);
        let event = json!({
            "timestamp": 99, "tgid": 10, "comm": "main", "tid": 10, "cpu": 3, "name": name, "flags": 1,
            "preempt_count": 2, "fields": values,
        });
        assert_eq!(bench.record(), json!({"events": [event], "trace_clock": "boot"}));
    }
    assert!(crate::schema::message_of("binder/binder_alloc_lru_end").is_none());
}

#[test]
fn threads_are_followed_through_births_renamings_and_reuse() {
    let mut bench = Bench::new();
    let birth = |tid, flags| [int("pid", tid), comm("comm", b"main"), long("u64 clone_flags", flags)];
    bench.add("task/task_newtask", 10, &birth(11, 0x10000));
    assert_eq!(bench.identity_of(11), json!([10, "main"]));
    bench.add("task/task_rename", 10, &[int("pid", 11), comm("oldcomm", b"main"), comm("newcomm", &[0xff; 15])]);
    assert_eq!(bench.identity_of(11), json!([10, "\u{fffd}".repeat(15)]));
    bench.add("task/task_newtask", 10, &birth(11, 0));
    assert_eq!(bench.identity_of(11), json!([11, "main"]));
    bench.add("task/task_rename", 11, &[comm("oldcomm", b"main"), comm("newcomm", b"exec")]);
    assert_eq!(bench.identity_of(11), json!([11, "exec"]));
    bench.add("sched/sched_switch", 11, &[comm("prev_comm", b"missed")]);
    assert_eq!(bench.identity_of(11), json!([11, "missed"]));
    bench.add("sched/sched_switch", 0, &[comm("prev_comm", b"swapper/3")]);
    assert_eq!(bench.identity_of(0), json!([null, null]));
}

#[test]
fn a_thread_whose_birth_was_missed_is_looked_up() {
    let mut bench = Bench::new();
    assert_eq!((bench.identity_of(50), bench.identity_of(51)), (json!([10, "found"]), json!([null, null])));
    assert_eq!(bench.threads.take_names(), [(10, "main".into()), (50, "found".into())]);
    assert_eq!(bench.threads.take_names(), []);
    bench.add("sched/sched_switch", 50, &[comm("prev_comm", b"before")]);
    bench.threads.doubt_all();
    assert_eq!((bench.identity_of(50), bench.identity_of(10)), (json!([10, "found"]), json!([10, "main"])));
}

#[test]
fn an_event_that_repeats_is_the_same_as_the_first_and_one_that_differs_is_not() {
    let mut bench = Bench::new();
    let mut switch = |next: &[u8], priority| {
        let fields = [
            comm("prev_comm", b"main"),
            int("prev_pid", 10),
            int("prev_prio", 1),
            comm("next_comm", next),
            int("next_pid", 2),
            int("next_prio", priority),
        ];
        bench.add("sched/sched_switch", 10, &fields);
        bench.last_event()
    };
    for next in [&b"a"[..], b"fifteen bytes..", &[0xff; 15]] {
        let first = switch(next, -1);
        assert_eq!(first["sched_switch_format"]["next_comm"], *String::from_utf8_lossy(next));
        assert_eq!(switch(next, -1), first);
        assert_eq!(switch(next, 5)["sched_switch_format"]["next_prio"], 5);
    }
    assert_eq!(bench.threads.take_names().len(), 1);
    assert_eq!(bench.identity_of(10), bench.identity_of(10));
    assert_eq!((bench.threads.take_names().len(), bench.identity_of(10)), (1, json!([10, "main"])));
    assert_eq!(bench.threads.take_names().len(), 1, "each segment names its threads");
}

#[test]
fn each_cpu_with_events_has_one_detail() {
    let mut bench = Bench::new();
    for cpu in [5, 200, 0, 200] {
        bench.records.add_print(Print { cpu, timestamp_ns: 5, tid: 11, tgid: 10, comm: b"ui", text: b"E" });
    }
    let record = bench.record();
    let details = record["ftrace_cpu_detail"].as_array().unwrap().iter();
    let counts: Value =
        details.map(|detail| json!([detail["cpu"], detail["event"].as_array().unwrap().len()])).collect();
    assert_eq!(counts, json!([[null, 1], [5, 1], [200, 2]]));
}

#[test]
fn a_print_event_has_what_smartperf_needs_of_a_marker() {
    let mut bench = Bench::new();
    let text = format!("B|10|{}", "x".repeat(20_000));
    bench.records.add_print(Print { cpu: 0, timestamp_ns: 5, tid: 11, tgid: 10, comm: b"ui", text: text.as_bytes() });
    let expected =
        json!({"timestamp": 5, "tgid": 10, "comm": "ui", "common_fields": {"pid": 11}, "print_format": {"buf": text}});
    assert_eq!(bench.last_event(), expected);
}

#[test]
fn the_text_that_makes_a_file_unreadable_is_never_written() {
    let mut bench = Bench::new();
    let text = b"MarkPositionJSON->\xffa->MarkPositionJSON->";
    bench.records.add_print(Print { cpu: 0, timestamp_ns: 5, tid: 11, tgid: 10, comm: b"ui", text });
    assert_eq!(bench.last_event()["print_format"]["buf"], "MarkPositionJSON-_\u{fffd}a->MarkPositionJSON-_");
}
