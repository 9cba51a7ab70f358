//! The ring that a process shares with the heap hook in it, and may write anything to.

use hiprofiler_heap_probe::fuzzing::OwnRing;
use hiprofiler_heap_probe::{Batch, Kind};

use crate::script::Script;
use crate::{Target, memory_file};

/// A process speaks only for itself, every id that is passed on is defined, and each event is read or counted.
pub const TARGET: Target = Target { check, seeds };

const CELLS: u64 = 16;
/// Too few for the reader to pause until frames are named.
const MOST_STEPS: usize = 200;

const WRITE: u8 = 0;
const READ: u8 = 1;
const RESERVE: u8 = 2;
const COUNT_LOSS: u8 = 3;
const MOVE_HEAD: u8 = 4;

fn check(bytes: &[u8]) {
    let (mut ring, mut batch) = (OwnRing::new(memory_file(), CELLS).unwrap(), Batch::default());
    let (mut script, mut head, mut written, mut is_honest) = (Script(bytes), 0u64, 0, true);
    for _ in 0..MOST_STEPS {
        match script.number(1) as u8 % 5 {
            _ if script.is_over() => break,
            WRITE => {
                let (kind, lap) = (script.number(1) & 15, (head / CELLS + 1) & 0xfff);
                let tag = kind | lap << 4 | script.number(2) << 16 | script.number(3) << 40;
                ring.write_cell(head % CELLS, [tag, script.number(8), script.number(8), script.number(8)]).unwrap();
                head = head.wrapping_add(1);
                written += u64::from((1..=2).contains(&kind));
            }
            READ => {
                let before = ring.tail();
                assert!(!ring.read(false, &mut batch) && (before..=before + CELLS).contains(&ring.tail()));
            }
            RESERVE => (head, written) = (head.wrapping_add(1), written + 1),
            COUNT_LOSS => ring.set_lost(script.number(8)),
            MOVE_HEAD.. => (head, is_honest) = (head.wrapping_add(script.number(8)), false),
        }
        is_honest &= head.wrapping_sub(ring.tail()) <= CELLS;
        ring.set_head(head);
    }
    assert!(ring.read(true, &mut batch), "the reading does not end");

    let pid = std::process::id();
    assert!(batch.threads.iter().all(|thread| thread.pid == pid && thread.name.chars().count() <= 16));
    assert!(batch.stacks.iter().flatten().all(|frame| (1..=ring.frame_count()).contains(&(*frame as usize))));
    for event in &batch.events {
        assert!(event.pid == pid && event.stack as usize <= batch.stacks.len(), "{event:?}");
        assert!(event.address.checked_add(event.size).is_some() && i64::try_from(event.time_ns).is_ok(), "{event:?}");
    }
    // What a mapping's cell gives depends on those before it.
    let is_a_blocks = |kind| matches!(kind, Kind::Allocate | Kind::Release);
    let read = batch.events.iter().filter(|event| is_a_blocks(event.kind)).count() as u64;
    let lost: u64 = batch.losses.iter().filter(|loss| loss.1 == "events").map(|loss| loss.2).sum();
    assert!(!is_honest || (read..=read + lost).contains(&written), "{written} written, {read} read, {lost} lost");
}

fn seeds() -> Vec<Vec<u8>> {
    let cell = |kind: u8, words: [u64; 3]| {
        [&[WRITE, kind, 1, 0, 7, 0, 0], words.map(u64::to_le_bytes).as_flattened()].concat()
    };
    let stack = [cell(5, [4, 2, 0]), cell(6, [0x1100, 0x2200, 0x3300]), cell(6, [0x9900, 0, 0]), cell(7, [97, 0, 0])];
    let events = [1, 2, 8, 10, 11, 3, 12, 14, 4].map(|kind| cell(kind, [1000, 0x5000, 64]));
    let round = [stack.concat(), events.concat(), vec![READ]].concat();
    let flaws = [&[RESERVE, READ, COUNT_LOSS][..], &9u64.to_le_bytes(), &[MOVE_HEAD], &40u64.to_le_bytes()].concat();
    vec![round.repeat(3), [&round[..], &flaws, &round].concat()]
}
