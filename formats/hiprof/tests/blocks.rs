//! What is packed comes back, and a fault costs only what depends on it.

use hiprofiler_hiprof::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn pack(bodies: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let (mut packer, mut file) = (Packer::default(), start());
    let write = &mut |bytes: &[u8], at| {
        assert_eq!(at, file.len() as u64);
        file.extend(bytes);
        Ok(())
    };
    for (stream, body) in bodies {
        packer.records(&stream.to_string(), Some((1, 2)).filter(|_| stream % 2 == 0), body, write).unwrap();
    }
    packer.end(7, write).unwrap();
    file
}

fn blocks(file: &[u8]) -> Vec<(u64, Block)> {
    let next = |&(at, block): &(usize, Block)| Some((at + block.size(), Block::parse(&file[at + block.size()..])?));
    let first = Block::parse(&file[START_SIZE..]).map(|block| (START_SIZE, block));
    std::iter::successors(first, next).map(|(at, block)| (at as u64, block)).collect()
}

fn unpack(file: &[u8], kind: Kind) -> Vec<Result<Vec<u8>, Fault>> {
    let (mut unpacker, wanted) =
        (Unpacker::default(), blocks(file).into_iter().filter(|(_, block)| block.kind == kind));
    wanted.map(|(at, block)| unpacker.unpack(&block, &file[at as usize..]).map(Vec::from)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 16, ..Default::default() })]

    #[test]
    fn bodies_of_any_streams_come_back(bodies in prop::collection::vec((prop_oneof![0..2u8, any::<u8>()], any::<Vec<u8>>()), 0..300)) {
        let expected = Vec::from_iter(bodies.iter().map(|(_, body)| Ok(body.clone())));
        prop_assert_eq!(unpack(&pack(&bodies), Kind::Records), expected);
    }
}

#[test]
fn a_changed_byte_costs_the_rest_of_its_chain_and_no_other() {
    let mut file = pack(&Vec::from_iter((0..80).map(|number| (number % 2, vec![number; 100]))));
    let at = blocks(&file)[4].0 as usize + BLOCK_HEADER_SIZE;
    file[at] ^= 1;
    let faults =
        unpack(&file, Kind::Records).into_iter().zip(0..).filter_map(|(body, number)| Some((number, body.err()?)));
    let expected = (4..64).step_by(2).map(|number| (number, if number == 4 { Fault::Checksum } else { Fault::Orphan }));
    assert_eq!(Vec::from_iter(faults), Vec::from_iter(expected));
}

#[test]
fn no_block_yields_more_than_its_share() {
    let file = pack(&[(0, vec![0; 4 << 20])]);
    assert!(file.len() > (4 << 20) / MOST_EXPANSION && unpack(&file, Kind::Records) == [Ok(vec![0; 4 << 20])]);
    let modest = Block { raw_size: 1000, ..blocks(&file)[0].1 };
    assert_eq!(Unpacker::default().unpack(&modest, &file[START_SIZE..]), Err(Fault::Malformed));
    assert_eq!(Block::parse(&Block { raw_size: u32::MAX, ..modest }.to_bytes()), None);
}

#[test]
fn the_indexes_list_every_block_of_records() {
    let file = pack(&vec![(0, vec![1]); 2500]);
    let end = End::parse(&file[file.len() - END_SIZE + BLOCK_HEADER_SIZE..]).unwrap();
    let index_at = |at: u64| {
        let bytes = &file[at as usize..];
        Index::parse(Unpacker::default().unpack(&Block::parse(bytes)?, bytes).ok()?)
    };
    let indexes = Vec::from_iter(std::iter::successors(index_at(end.index), |index| index_at(index.previous)));
    let listed = Vec::from_iter(indexes.into_iter().rev().flat_map(|index| index.blocks));
    assert_eq!(listed, Vec::from_iter(blocks(&file).into_iter().filter(|(_, block)| block.kind == Kind::Records)));
    assert_eq!((end.duration_ns, end.offset as usize), (7, file.len() - END_SIZE));
}
