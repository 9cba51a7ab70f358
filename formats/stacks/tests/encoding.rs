//! What the encoder writes, and the generated types against their schema.

use hiprofiler_stack_format::*;
use prost::Message;

fn sample(encoder: &mut Encoder, functions: &[&str]) -> Event<'static> {
    let binary = encoder.binary(Binary { path: "/bin/app".into(), ..Binary::default() });
    let frames = functions.iter().map(|&name| encoder.frame(Frame { binary, ..Frame::named(name) })).collect();
    let (stack, thread) = (encoder.stack(frames, ""), encoder.thread(Thread::new(1, 2, "app")));
    Event { stack, thread, measure: encoder.measure(Measure::new("held", Unit::Bytes)), ..Event::default() }
}

fn definitions(record: &Stacks) -> [usize; 5] {
    [record.measures.len(), record.binaries.len(), record.frames.len(), record.stacks.len(), record.threads.len()]
}

#[test]
fn a_segment_defines_what_it_uses_once_and_nothing_else() {
    let mut encoder = Encoder::default();
    let [first, second] = [["a", "main"], ["b", "main"]].map(|functions| sample(&mut encoder, &functions));
    assert_eq!(sample(&mut encoder, &["a", "main"]), first);
    assert_eq!(encoder.take(), None);
    let mut record_of = |events: &[Event], ends_segment| {
        events.iter().for_each(|event| encoder.push(event));
        let record = encoder.take().unwrap();
        if ends_segment {
            encoder.begin_segment();
        }
        definitions(&record)
    };
    assert_eq!(record_of(&[first, first], false), [1, 1, 2, 1, 1]);
    assert_eq!(record_of(&[first, second], true), [0, 0, 1, 1, 0]);
    assert_eq!(record_of(&[second], false), [1, 1, 2, 1, 1]);
}

#[test]
fn rows_come_back_from_their_columns() {
    let rows = [
        Event { time_ns: 900, amount: 5, cpu: Some(0), ..Event::default() },
        Event { kind: EventKind::Allocate, time_ns: 800, address: u64::MAX, amount: 16, ..Event::default() },
        Event { time_ns: 800, payload: b"raw", ..Event::default() },
        Event { kind: EventKind::SwitchIn, time_ns: u64::MAX, ..Event::default() },
    ];
    let mut encoder = Encoder::default();
    rows.iter().for_each(|row| encoder.push(row));
    let events = Stacks::decode(&encoder.take().unwrap().encode_to_vec()[..]).unwrap().events.unwrap();
    assert_eq!(events.rows().collect::<Vec<_>>(), rows.map(Some));
    assert_eq!((events.cpu_plus_one.len(), events.stack.len()), (1, 0));
}

/// The types are committed, so that building a plugin compiles no protobuf compiler.
#[test]
fn the_generated_types_are_those_of_the_schema() {
    let files = protox::compile(["hiprofiler/v1/stacks.proto"], ["../../protos"]).unwrap().file;
    let module = prost_build::Module::from_protobuf_package_name("hiprofiler.v1");
    let requests = files.into_iter().map(|file| (module.clone(), file)).collect();
    let code = prost_build::Config::new().btree_map(["."]).generate(requests).unwrap().remove(&module).unwrap();
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write("src/generated.rs", &code).unwrap();
    }
    assert!(std::fs::read_to_string("src/generated.rs").unwrap() == code, "run this with UPDATE_GENERATED=1");
}

#[test]
fn only_samples_stand_apart_with_their_times() {
    let mut encoder = Encoder::default();
    let event = sample(&mut encoder, &["main"]);
    let mut records_of = |events: &[Event]| {
        events.iter().for_each(|event| encoder.push(event));
        Vec::from_iter(encoder.take_apart().map(|it| (it.stacks.len(), it.events.is_some(), it.from_ns, it.to_ns)))
    };
    let [late, early] = [9, 7].map(|time_ns| Event { time_ns, ..event });
    assert_eq!(records_of(&[late, early]), [(1, false, 0, 0), (0, true, 7, 9)]);
    assert_eq!(records_of(&[late]), [(0, true, 9, 9)]);
    assert_eq!(records_of(&[late, Event { kind: EventKind::Allocate, ..late }]), [(0, true, 0, 0)]);
}
