//! pprof's format. The field numbers are those of its `profile.proto`.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::{bytes, uint64};

use crate::{Interner, Profile};

/// Writes a gzipped profile with two values for each sample, its count and its weight, and its thread as labels.
pub fn pprof(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut strings = Interner::<&str>::default();
    strings.number("");
    let mut text = |text| u64::from(strings.number(text));
    let mut file = Vec::new();
    let unit = ["nanoseconds", "bytes", "count"][profile.unit as usize];
    for (kind, unit) in [("samples", "count"), (&profile.measure, unit)] {
        bytes::encode(1, &numbers(&[(1, text(kind)), (2, text(unit))]), &mut file);
    }

    // Ids begin at 1.
    let mut locations = Interner::default();
    for sample in profile.merged() {
        let (thread, mut message) = (profile.thread_of(sample.thread), Vec::new());
        let stack = profile.frame_ids(sample.stack).iter().map(|&frame| u64::from(locations.number(frame)) + 1);
        uint64::encode_packed(1, &stack.collect::<Vec<_>>(), &mut message);
        uint64::encode_packed(2, &[sample.count, sample.weight], &mut message);
        bytes::encode(3, &numbers(&[(1, text("thread")), (2, text(&thread.name))]), &mut message);
        for (key, id) in [("pid", thread.pid), ("tid", thread.tid)] {
            bytes::encode(3, &numbers(&[(1, text(key)), (3, id.cast_unsigned())]), &mut message);
        }
        bytes::encode(2, &message, &mut file);
    }

    let (mut mappings, mut functions) = (Interner::default(), Interner::default());
    for (id, frame) in (1..).zip(locations.values()) {
        let frame = &profile.all_frames()[frame.0 as usize];
        let mapping = u64::from(mappings.number(text(&frame.library))) + 1;
        let function = u64::from(functions.number((text(&frame.function), text(&frame.file)))) + 1;
        let mut location = numbers(&[(1, id), (2, mapping), (3, frame.address)]);
        bytes::encode(4, &numbers(&[(1, function), (2, frame.line.into())]), &mut location);
        bytes::encode(4, &location, &mut file);
    }
    for (id, &path) in (1..).zip(mappings.values()) {
        // The flags say that it has its names already, so that pprof does not look for the binary.
        let mapping = numbers(&[(1, id), (3, u64::MAX), (5, path), (7, 1), (8, 1), (9, 1), (10, 1)]);
        bytes::encode(3, &mapping, &mut file);
    }
    for (id, &(name, source)) in (1..).zip(functions.values()) {
        bytes::encode(5, &numbers(&[(1, id), (2, name), (4, source)]), &mut file);
    }
    for string in strings.values() {
        bytes::encode(6, &string.as_bytes().to_vec(), &mut file);
    }

    let mut packed = GzEncoder::new(out, Compression::default());
    packed.write_all(&file)?;
    packed.try_finish()
}

fn numbers(fields: &[(u32, u64)]) -> Vec<u8> {
    let mut message = Vec::new();
    fields.iter().for_each(|(field, value)| uint64::encode(*field, value, &mut message));
    message
}
