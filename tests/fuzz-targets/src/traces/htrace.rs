//! The records of an `.htrace` file, in a container that is whole. A plugin may have written any of them.

use hiprofiler_htrace::{Clocks, Envelope, Header, Stamp};
use hiprofiler_protos::v1::{PluginSchema, StreamSchema};
use hiprofiler_protos::{SERVICE_DESCRIPTORS, UPSTREAM_DESCRIPTORS, UPSTREAM_PLUGINS, record_name};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};

use super::{check_import, container, with_path};
use crate::Target;
use crate::filled::filled;

/// Any records import into sound tables, and are listed by `info` and `dump`.
pub const TARGET: Target = Target { check, seeds };

const TRACKS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tracks"));
const GENERIC: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/generic"));

#[derive(Message)]
pub(super) struct Input {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub envelopes: Vec<Vec<u8>>,
    /// Boot, real and monotonic time, and the duration.
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    times: Vec<u64>,
}

fn check(bytes: &[u8]) {
    let Ok(Input { envelopes, times }) = Input::decode(bytes) else { return };
    let frame = |envelope: &Vec<u8>| [&(envelope.len() as u32).to_le_bytes()[..], envelope].concat();
    let records: Vec<u8> = envelopes.iter().flat_map(frame).collect();
    let [boot, real, monotonic, duration_ns] = std::array::from_fn(|at| times.get(at).copied().unwrap_or(0));
    let clocks = Clocks { boot, real, monotonic, ..Clocks::default() };
    let header = Header { payload_size: records.len() as u64, clocks, duration_ns, ..Header::default() };
    let file = [&header.to_bytes()[..], &records].concat();
    with_path(&file, check_import);
    container::check(&file);
}

fn seed(records: impl IntoIterator<Item = (impl AsRef<str>, Vec<u8>)>) -> Vec<u8> {
    let envelopes = (1..).zip(records).map(|(second, (name, data))| {
        let (name, stamp) = (name.as_ref(), Stamp { clock_id: 0, time_ns: second * 1_000_000_000 });
        let stamp = (!name.ends_with(record_name::CONFIG_SUFFIX)).then_some(stamp);
        Envelope { name, data: &data, stamp, sample_interval: 20 }.to_frame().split_off(hiprofiler_htrace::LENGTH_SIZE)
    });
    Input { envelopes: envelopes.collect(), times: vec![500, 900, 400, 1000] }.encode_to_vec()
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let pools =
        [UPSTREAM_DESCRIPTORS, SERVICE_DESCRIPTORS, TRACKS, GENERIC].map(|it| DescriptorPool::decode(it).unwrap());
    let message = |name: &str| pools.iter().find_map(|pool| pool.get_message_by_name(name)).unwrap();
    let full = |name: &str, number, choice| filled(&message(name), number, choice).encode_to_vec();
    let written =
        |name: &str, text: &str| DynamicMessage::parse_text_format(message(name), text).unwrap().encode_to_vec();

    let mut seeds = Vec::from_iter(UPSTREAM_PLUGINS.iter().map(|plugin| {
        let config = (format!("{}{}", plugin.name, record_name::CONFIG_SUFFIX), full(plugin.config, 1, 0));
        seed([config].into_iter().chain([1, 2].map(|number| (plugin.name.into(), full(plugin.result, number, 0)))))
    }));
    let heap = |choices: &[usize]| seed(choices.iter().map(|&it| ("nativehook", full("BatchNativeHookData", 1, it))));
    seeds.extend([heap(&[5, 6, 7, 10, 11, 0, 1, 2, 4, 3, 0]), heap(&[5, 8, 9, 11, 12, 12, 13, 16, 17, 14, 15])]);

    let event = |(time, body): (u64, &str)| {
        format!("event {{ timestamp: {time}0000000 tgid: 7 comm: 'app' common_fields {{ pid: 7 }} {body} }}")
    };
    let events: String = (1..).zip(KERNEL_EVENTS.lines()).map(event).collect();
    let batch = format!("ftrace_cpu_detail {{ cpu: 1 {events} }}");
    seeds.push(seed([("ftrace-plugin", written("TracePluginResult", &batch))]));
    let generic = "hiprofiler.v1.GenericEvents";
    let streams = vec![StreamSchema { record_name: "own".into(), message_type: generic.into() }];
    let descriptors = empty_message("hiprofiler.v1", "GenericEvents").into();
    let schema = PluginSchema { plugin: "own".into(), descriptors, streams, ..Default::default() };
    let records = [0, 2, 4].map(|it| ("own", full(generic, 1, it)));
    seeds.push(seed([(record_name::SCHEMA, schema.encode_to_vec())].into_iter().chain(records)));

    let streams = vec![StreamSchema { record_name: "web".into(), message_type: "Result".into() }];
    let schema = PluginSchema { plugin: "web".into(), descriptors: TRACKS.into(), streams, ..Default::default() };
    seeds.push(seed([
        (record_name::SCHEMA, schema.encode_to_vec()),
        ("web", full("Result", 1, 0)),
        ("web", full("Result", 2, 0)),
        (record_name::GAP, full("hiprofiler.v1.Gap", 1, 0)),
        (record_name::RECEIPT, full("hiprofiler.v1.Receipt", 1, 0)),
    ]));
    seeds
}

const KERNEL_EVENTS: &str = "\
sched_switch_format { next_pid: 7 next_comm: 'app' next_prio: 120 }
print_format { buf: 'B|7|H:OnVsyncEvent now:1' }
task_newtask_format { pid: 8 comm: 'app' clone_flags: 65536 }
sched_waking_format { pid: 8 comm: 'app' target_cpu: 1 }
sched_wakeup_format { pid: 8 comm: 'app' target_cpu: 1 }
irq_handler_entry_format { irq: 3 name: 'disk' }
irq_handler_exit_format { irq: 3 ret: 1 }
cpu_frequency_format { state: 1000 cpu_id: 1 }
print_format { buf: 'C|7|queue|3' }
print_format { buf: 'E|7|' }
sched_switch_format { prev_pid: 7 prev_state: 2 next_pid: 8 }";

/// Descriptors that give a message its name, for a reader that goes by nothing else.
pub(super) fn empty_message(package: &str, name: &str) -> Vec<u8> {
    use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto, FileDescriptorSet};
    let message_type = vec![DescriptorProto { name: Some(name.into()), ..Default::default() }];
    let (name, package) = (Some("own.proto".into()), Some(package.into()));
    let file = vec![FileDescriptorProto { name, package, message_type, ..Default::default() }];
    FileDescriptorSet { file }.encode_to_vec()
}
