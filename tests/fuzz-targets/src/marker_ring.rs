//! An app's ring of markers. The writer here follows docs/marker-protocol.md, or breaks it where the input says so.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use hiprofiler_marker_format::Marker;
use hiprofiler_markers_probe::Batch;
use hiprofiler_markers_probe::fuzzing::OwnRing;
use rustix::fs::{SealFlags, fcntl_add_seals};

use crate::script::Script;
use crate::{Target, memory_file};

/// An app speaks only for itself, one line at a time, within its ration. An honest app's markers are read or counted.
pub const TARGET: Target = Target { check, seeds };

const HEADER_WORDS: u64 = 16;
const RING_WORDS: u64 = 2048;
const HEAD: u64 = 8;
const ONE_MARKER: u64 = 1 << 32;
const MAX_NAME_BYTES: usize = 960;
/// The longest record, and the price of a refusal.
const MOST_OVERDRAFT: isize = 4096;
const MOST_STEPS: usize = 64;

const WRITE: u8 = 0;
const RESERVE: u8 = 1;
const READ: u8 = 2;
const SCRIBBLE: u8 = 3;
const MOVE_HEAD: u8 = 4;

struct App {
    ring: File,
    head: u64,
    written: u64,
    is_honest: bool,
}

impl App {
    fn store(&self, index: u64, words: &[u64]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        self.ring.write_all_at(&bytes, index * 8).unwrap();
    }

    fn reserve(&mut self, words: u64) {
        (self.head, self.written) = (self.head.wrapping_add(ONE_MARKER + words), self.written + 1);
    }

    fn write(&mut self, script: &mut Script<'_>) {
        let (repeats, phase_and_cpu, length) = (script.number(1) % 32, script.number(3), script.number(2) % 1024);
        let tid = u64::from(std::process::id()) ^ script.number(4);
        let fields = [length | phase_and_cpu << 16, tid, script.number(8), 1, script.number(8), 0x61, 0];
        let mut name = script.bytes(length as usize).to_vec();
        name.resize((length as usize).next_multiple_of(8), 0);
        self.is_honest &= length as usize <= MAX_NAME_BYTES;
        for _ in 0..=repeats {
            let mut words = [&[self.head][..], &fields].concat();
            words.extend(name.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)));
            let mixed = |sum: u64, word: &u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            words.push(words.iter().fold(0, |sum, word| mixed(sum, word) ^ mixed(sum, word) >> 32));
            let start = self.head % RING_WORDS;
            let (first, wrapped) = words.split_at(words.len().min((RING_WORDS - start) as usize));
            self.store(HEADER_WORDS + start, first);
            self.store(HEADER_WORDS, wrapped);
            self.reserve(words.len() as u64);
        }
    }
}

fn sealed(words: u64) -> File {
    let file = memory_file();
    file.set_len(words * 8).unwrap();
    fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    file
}

fn check(bytes: &[u8]) {
    let (switch, pid) = (sealed(65), std::process::id());
    let mut app = App { ring: sealed(HEADER_WORDS + RING_WORDS), head: ONE_MARKER, written: 0, is_honest: true };
    app.store(0, &[u64::from_le_bytes(*b"HPMARKS1"), pid.into(), switch.metadata().unwrap().ino()]);
    app.store(HEAD, &[app.head]);
    let mut reader = OwnRing::new(&app.ring.try_clone().unwrap().into(), &switch.into()).unwrap();
    let (mut script, mut batch) = (Script(bytes), Batch::default());
    for _ in 0..MOST_STEPS {
        match script.number(1) as u8 % 5 {
            _ if script.is_over() => break,
            WRITE => app.write(&mut script),
            RESERVE => app.reserve(script.number(1)),
            READ => {
                let allowance = script.number(2) as isize;
                assert!(reader.read(allowance, false, &mut batch) < allowance + MOST_OVERDRAFT);
            }
            SCRIBBLE => {
                app.store(script.number(2) % (HEADER_WORDS + RING_WORDS), &[script.number(8)]);
                app.is_honest = false;
            }
            MOVE_HEAD.. => (app.head, app.is_honest) = (app.head.wrapping_add(script.number(8)), false),
        }
        app.store(HEAD, &[app.head]);
    }
    reader.read(16 << 20, true, &mut batch);
    assert!(!reader.has_unread(), "the reading does not end");

    for marker in &batch.markers {
        assert_eq!((marker.tgid, marker.cpu < 4), (pid, true));
        assert_eq!(Marker::parse(&marker.text).and_then(|parsed| parsed.pid), Some(pid), "{marker:?}");
        assert_eq!(marker.text.find(['\n', '\r', '\0']), Some(marker.text.len() - 1), "{marker:?}");
        assert!(marker.text.matches('|').count() <= 3, "{marker:?}");
    }
    if app.is_honest {
        assert_eq!(batch.markers.len() as u64 + batch.losses.iter().map(|loss| loss.count).sum::<u64>(), app.written);
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let write = |repeats: u8, phase: u8, name: &[u8]| {
        let (length, time_and_value) = ((name.len() as u16).to_le_bytes(), [5u64, 7].map(u64::to_le_bytes).concat());
        [&[WRITE, repeats, phase, 1, 0][..], &length, &[0; 4], &time_and_value, name].concat()
    };
    let each = b"BESFC".map(|phase| write(0, phase, b"draw a|b")).concat();
    let (flood, read) = (write(31, b'B', &[b'x'; 200]), [READ, 0, 16]);
    vec![
        [&each[..], &read, &[RESERVE, 9], &each, &read].concat(),
        [&flood[..], &read, &flood, &flood, &each].concat(),
        [&each[..], &[SCRIBBLE, 17, 0], &[0xff; 8], &read, &[MOVE_HEAD], &[0x7f; 8], &each].concat(),
    ]
}
