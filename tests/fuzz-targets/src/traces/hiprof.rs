//! A `.hiprof` file. Checksums would stop nearly every change at the door, so an input is records, which are packed, and
//! changes to the packed blocks, whose checksums are then put right.

use hiprofiler_hiprof::{BLOCK_HEADER_SIZE, Block, Kind, Packer};
use hiprofiler_htrace::{Envelope, Header, LENGTH_SIZE};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::{PluginSchema, StreamSchema};
use hiprofiler_reader::convert::{ToCompact, ToUpstream};
use hiprofiler_reader::{Damage, Excerpt, Record, Visitor};
use hiprofiler_stack_format::{Encoder, Event, EventKind, Frame, Thread};
use prost::Message;

use super::{check_import, container, htrace, with_path};
use crate::Target;

/// It imports into sound tables, converts both ways, and is read by time.
pub const TARGET: Target = Target { check, seeds };

#[derive(Message)]
struct Input {
    #[prost(bytes = "vec", repeated, tag = "1")]
    envelopes: Vec<Vec<u8>>,
    /// Each is a block's number, a place in it, and the byte to put there.
    #[prost(bytes = "vec", repeated, tag = "3")]
    changes: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Converter(ToUpstream, ToCompact);

impl Visitor for Converter {
    fn record(&mut self, Record { envelope, .. }: Record<'_>) -> anyhow::Result<()> {
        if !self.0.convert(&envelope, &mut |record| _ = self.1.convert(&record, &mut |_| {})) {
            self.1.convert(&envelope, &mut |_| {});
        }
        Ok(())
    }

    fn damage(&mut self, _: Damage<'_>) {}
}

fn check(bytes: &[u8]) {
    let Ok(Input { envelopes, changes }) = Input::decode(bytes) else { return };
    let (mut packer, mut file, mut number) = (Packer::default(), hiprofiler_hiprof::start(), 0_u8);
    let write = &mut |block: &[u8], _| {
        let mut block = block.to_vec();
        for &[_, at, byte] in changes.iter().filter_map(|it| it.first_chunk()).filter(|it| it[0] == number) {
            block.get_mut(usize::from(at)).into_iter().for_each(|old| *old = byte);
        }
        file.extend(with_checksums(block));
        number = number.wrapping_add(1);
        Ok(())
    };
    packer.other(Kind::Section, &Header::default().to_bytes(), write).unwrap();
    for (time, envelope) in (1..).zip(&envelopes) {
        let frame = [&(envelope.len() as u32).to_le_bytes()[..], envelope].concat();
        packer.records("", Some((time, time)), &frame, write).unwrap();
    }
    packer.end(1, write).unwrap();
    container::check(&file);
    with_path(&file, |path| {
        check_import(path);
        _ = hiprofiler_reader::read(path, &mut Converter::default(), &|_| {});
        Excerpt::choose(path, |_| (1, 1)).inspect(|excerpt| _ = excerpt.read(&mut Converter::default()));
    });
}

fn with_checksums(mut block: Vec<u8>) -> Vec<u8> {
    let (of_body, of_header) = (BLOCK_HEADER_SIZE - 8, BLOCK_HEADER_SIZE - 4);
    let put = |block: &mut [u8], at: usize, sum: u32| block[at..at + 4].copy_from_slice(&sum.to_le_bytes());
    let sum = crc32fast::hash(&block[..of_header]);
    put(&mut block, of_header, sum);
    let size = Block::parse(&block).map_or(0, |header| header.packed_size as usize);
    let sum = crc32fast::hash(block.get(BLOCK_HEADER_SIZE..BLOCK_HEADER_SIZE + size).unwrap_or_default());
    put(&mut block, of_body, sum);
    let sum = crc32fast::hash(&block[..of_header]);
    put(&mut block, of_header, sum);
    block
}

fn seeds() -> Vec<Vec<u8>> {
    let body = |record: Envelope<'_>| record.to_frame().split_off(LENGTH_SIZE);
    let compacted = htrace::seeds().into_iter().filter_map(|seed| {
        let (mut to_compact, mut envelopes) = (ToCompact::default(), Vec::new());
        for envelope in htrace::Input::decode(&seed[..]).ok()?.envelopes {
            to_compact.convert(&Envelope::parse(&envelope)?, &mut |record| envelopes.push(body(record)));
        }
        Some(envelopes).filter(|envelopes| !envelopes.is_empty())
    });
    let mut encoder = Encoder::default();
    let frame = encoder.frame(Frame::named("main"));
    let (stack, thread) = (encoder.stack(vec![frame], ""), encoder.thread(Thread::new(7, 7, "app")));
    for kind in [EventKind::Allocate, EventKind::Release, EventKind::Map, EventKind::ProcessExit] {
        encoder.push(&Event { kind, stack, thread, time_ns: 5, address: 4096, amount: 8, ..Event::default() });
    }
    let streams = vec![StreamSchema {
        record_name: "nativehook.s".into(),
        message_type: hiprofiler_stack_format::MESSAGE.into(),
    }];
    let descriptors = htrace::empty_message("hiprofiler.v1", "Stacks").into();
    let schema =
        PluginSchema { plugin: "nativehook".into(), descriptors, streams, ..Default::default() }.encode_to_vec();
    let heap = [
        (record_name::SCHEMA, schema),
        ("nativehook_config", Vec::new()),
        ("nativehook.s", encoder.take_even_if_empty().encode_to_vec()),
    ];
    let heap = heap.map(|(name, data)| body(Envelope { name, data: &data, ..Envelope::default() }));
    let many = vec![body(Envelope { name: "cpu-plugin", ..Envelope::default() }); 100];
    compacted
        .chain([heap.into(), many])
        .map(|envelopes| Input { envelopes, changes: vec![vec![200, 0, 0]] }.encode_to_vec())
        .collect()
}
