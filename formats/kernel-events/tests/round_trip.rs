//! Rows come back from their columns, and the columns are what the schema says.

use hiprofiler_kernel_events::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};

fn kinds() -> [Kind; 2] {
    let kind = |name: &str, fields: &[(&str, Type)]| Kind {
        name: name.into(),
        id: 7,
        upstream_number: 100,
        fields: fields.iter().zip(1..).map(|(&(name, kind), number)| Field::new(name, number, kind)).collect(),
    };
    let (text, int) = (Type::Text, Type::Signed);
    let prev = [("prev_comm", text), ("prev_pid", int), ("prev_prio", int), ("prev_state", Type::Unsigned)];
    let next = [("next_comm", text), ("next_pid", int), ("next_prio", int)];
    let other = [("who", Type::Thread), ("none", Type::Absent), ("number", int), ("text", text)];
    [kind("sched_switch", &[&prev[..], &next].concat()).with_threads_joined(), kind("other", &other)]
}

/// Whether it is of the second kind, its CPU and flags, its time, its running thread and its three values.
type Given = (bool, u32, u32, u64, i32, (i32, u64, i32));

fn encode(rows: &[Given]) -> Vec<Vec<u8>> {
    let (mut encoder, mut records) = (Encoder::default(), Vec::new());
    let ids = kinds().map(|kind| encoder.add_kind(kind));
    let thread = |encoder: &mut Encoder, tid: i32| {
        encoder.named_thread(tid, -tid, "n".repeat(tid.unsigned_abs() as usize % 3).as_bytes())
    };
    for &(is_other, cpu, flags, time_ns, running, (first, second, third)) in rows {
        if !encoder.has_room_for(time_ns) {
            records.extend(encoder.take());
        }
        let (head, running) =
            (Head { kind: ids[usize::from(is_other)], cpu, flags, preempt_count: 1 }, thread(&mut encoder, running));
        let third = if is_other { encoder.text(third.to_string().as_bytes()) } else { thread(&mut encoder, third) };
        let values = [thread(&mut encoder, first).into(), second, third.into()];
        encoder.push(head, time_ns, running, &values);
    }
    records.into_iter().chain(encoder.take()).map(|record| record.encode_to_vec()).collect()
}

fn decode(record: &[u8]) -> Vec<Given> {
    let (mut decoder, mut rows) = (Decoder::new(KernelEvents::parse(record).unwrap()), Vec::new());
    while let Some(row) = decoder.next_row() {
        let (record, values) = (&decoder.record, &decoder.values);
        let (head, tid) = (record.heads[row.head], |id: u64| record.threads[id as usize].tid);
        let is_other = record.kinds[head.kind as usize].name == "other";
        let text = || str::from_utf8(&record.texts[values[2] as usize]).unwrap().parse().unwrap();
        let values = (tid(values[0]), values[1], if is_other { text() } else { tid(values[2]) });
        rows.push((is_other, head.cpu, head.flags, row.time_ns, tid(row.running.into()), values));
    }
    rows
}

fn rows() -> impl Strategy<Value = Vec<Given>> {
    let (tid, number) = (|| -2..6, prop_oneof![0..3u64, any::<u64>()]);
    let row =
        (any::<bool>(), prop_oneof![0..3u32, 0..MOST_CPUS], 0..300u32, number.clone(), tid(), (tid(), number, tid()));
    (prop::collection::vec(row, 0..200), any::<bool>()).prop_map(|(mut rows, is_sorted)| {
        rows.sort_by_key(|row| if is_sorted { row.3 } else { 0 });
        rows
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

    #[test]
    fn every_field_and_nanosecond_comes_back(rows in rows()) {
        prop_assert_eq!(Vec::from_iter(encode(&rows).iter().flat_map(|record| decode(record))), rows);
    }

    #[test]
    fn a_spoilt_record_gives_only_ids_that_it_defines(mut rows in rows(), at: prop::sample::Index, byte: u8) {
        rows.sort_by_key(|row| row.3);
        for mut record in encode(&rows) {
            *at.get_mut(&mut record) = byte;
            let Some(mut decoder) = KernelEvents::parse(&record).map(Decoder::new) else { continue };
            while let Some(row) = decoder.next_row() {
                let record = &decoder.record;
                let fields = record.kinds[record.heads[row.head].kind as usize].stored_fields().zip(&decoder.values);
                let threads = fields.filter(|((_, field), _)| field.r#type().is_thread()).map(|(_, &id)| id);
                prop_assert!(threads.chain([row.running.into()]).all(|id| id < record.threads.len() as u64));
            }
        }
    }
}

#[test]
fn a_switch_stores_only_its_time_and_who_comes_next() {
    let thread = |step: u64| (step * 7 % 11 + 1) as i32;
    let switch = |step: u64| (false, 0, 0, step * 100, thread(step), (thread(step), 0, thread(step + 1)));
    let record = KernelEvents::parse(&encode(&Vec::from_iter((0..1000).map(switch)))[0]).unwrap();
    let sizes = Vec::from_iter(record.kinds[0].fields.iter().map(|field| field.values.len()));
    assert_eq!((record.thread.len(), sizes), (12, vec![0, 1, 0, 0, 0, 1000, 0]));
}

#[test]
fn the_types_are_those_of_the_schema() {
    let files = protox::compile(["hiprofiler/v1/kernel_events.proto"], ["../../protos"]).unwrap();
    let message = DescriptorPool::from_file_descriptor_set(files).unwrap().get_message_by_name(MESSAGE).unwrap();
    let ours = KernelEvents::parse(&encode(&[(false, 1, 2, 300, -1, (3, 4, 5))])[0]).unwrap();
    let ours =
        KernelEvents { trace_clock: "boot".into(), kernel_release: "6".into(), overflowed_cpus: vec![1], ..ours };
    let reflected = DynamicMessage::decode(message.clone(), &ours.encode_to_vec()[..]).unwrap();
    assert_eq!(reflected.fields().count(), message.fields().len());
    let text = reflected.to_text_format();
    let expected =
        ["tid:-1,detail:1", "cpu:1,flags:2,preempt_count:1", "type:TYPE_THREAD_NAME,of_field:1", "type:TYPE_ARRIVING"];
    assert!(expected.iter().all(|part| text.contains(part)), "{text}");
    assert_eq!(KernelEvents::parse(&reflected.encode_to_vec()), Some(ours));
}
