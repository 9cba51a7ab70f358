//! pprof's format.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use hiprofiler_analysis::profile::{Interner, Profile, Sum, Thread, file_name};
use prost::Message;

use crate::labelled::unit_name;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/pprof.rs"));
}

/// What pprof shows of the recording that a profile comes from.
#[derive(Debug, Clone, Default)]
pub struct Recording {
    /// Since 1970, if it is known.
    pub start_ns: Option<i64>,
    /// How long it took.
    pub duration_ns: i64,
    /// Remarks, such as what was lost.
    pub comments: Vec<String>,
}

/// The names of a sample's two values, and of what its period is in.
pub(crate) struct Heading<'a> {
    pub counted: &'a str,
    pub weight: &'a str,
    pub period: &'a str,
}

/// The value of a sample's label.
pub(crate) enum Tag<'a> {
    Text(&'a str),
    Number(i64),
}

/// Writes a gzipped profile with two values for each sample, its count and its weight, and its thread as labels.
pub fn pprof(profile: &Profile, recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    let heading = Heading { counted: "samples", weight: profile.measure, period: profile.measure };
    let tags = |sample: &Sum| {
        let &Thread { pid, tid, name } = profile.thread_of(sample.thread);
        vec![("thread".into(), Tag::Text(name)), ("pid".into(), Tag::Number(pid)), ("tid".into(), Tag::Number(tid))]
    };
    let mut packed = GzEncoder::new(out, Compression::default());
    packed.write_all(&encode(profile, &Vec::from_iter(profile.sums()), recording, &heading, tags))?;
    packed.try_finish()
}

pub(crate) fn encode<'a>(
    profile: &Profile<'a>,
    samples: &[Sum],
    recording: &'a Recording,
    heading: &Heading<'a>,
    tags: impl Fn(&Sum) -> Vec<(Cow<'a, str>, Tag<'a>)>,
) -> Vec<u8> {
    let strings = RefCell::new(Interner::<Cow<'a, str>>::default());
    let number = |text| u64::from(strings.borrow_mut().number(text));
    let text = |text: &'a str| number(text.into());
    text("");
    let of_type = |name, unit| proto::ValueType { r#type: text(name), unit: text(unit) };
    let unit = unit_name(profile.unit);
    let mut file = proto::Profile {
        sample_type: vec![of_type(heading.counted, "count"), of_type(heading.weight, unit)],
        time_nanos: recording.start_ns.unwrap_or(0),
        duration_nanos: recording.duration_ns,
        period_type: Some(of_type(heading.period, unit)),
        period: profile.period,
        comment: recording.comments.iter().map(|comment| text(comment)).collect(),
        ..Default::default()
    };

    let mut locations = Interner::default();
    for sample in samples {
        let label = tags(sample).into_iter().map(|(key, tag)| match tag {
            Tag::Text(value) => proto::Label { key: number(key), str: text(value), num: 0 },
            Tag::Number(num) => proto::Label { key: number(key), str: 0, num },
        });
        let location_id = profile.frame_ids(sample.stack).iter().map(|&frame| id(locations.number(frame))).collect();
        file.sample.push(proto::Sample {
            location_id,
            value: vec![sample.count, sample.weight],
            label: label.collect(),
        });
    }

    let (mut mappings, mut functions) = (Interner::default(), Interner::default());
    if let Some(program) = program(profile, samples) {
        mappings.number(text(program));
    }
    for (location, &frame) in (1..).zip(locations.values()) {
        let frame = profile.frame_of(frame);
        let function_id = id(functions.number((text(frame.function), text(frame.file))));
        file.location.push(proto::Location {
            id: location,
            mapping_id: id(mappings.number(text(frame.library))),
            address: frame.address,
            line: vec![proto::Line { function_id, line: frame.line }],
        });
    }
    // The flags say that it has its names already, so that pprof does not look for the binary.
    file.mapping.extend((1..).zip(mappings.values()).map(|(id, &filename)| proto::Mapping {
        id,
        memory_limit: u64::MAX,
        filename,
        has_functions: true,
        has_filenames: true,
        has_line_numbers: true,
        has_inline_frames: true,
    }));
    file.function.extend((1..).zip(functions.values()).map(|(id, &(name, filename))| proto::Function {
        id,
        name,
        filename,
    }));
    file.string_table.extend(strings.borrow().values().iter().map(|string| string.to_string()));
    file.encode_to_vec()
}

fn id(number: u32) -> u64 {
    u64::from(number) + 1
}

/// The executable of the heaviest process, or that process's name if no stack passes through one.
fn program<'a>(profile: &Profile<'a>, samples: &[Sum]) -> Option<&'a str> {
    let thread = |sample: &Sum| profile.thread_of(sample.thread);
    // Process 0 is the idle threads, which run no program.
    let busy = samples.iter().filter(|sample| thread(sample).pid != 0);
    let pid = heaviest(busy.map(|sample| (thread(sample).pid, sample.weight)))?;
    let own = || samples.iter().filter(|sample| thread(sample).pid == pid);
    let executable = |sample: &Sum| {
        let mut outermost_first = profile.frames_of(sample.stack).rev().map(|frame| frame.library);
        Some((outermost_first.find(|path| may_be_executable(path))?, sample.weight))
    };
    let names = |only_main: bool| {
        let chosen = own().filter(move |sample| !only_main || thread(sample).tid == pid);
        heaviest(chosen.map(|sample| (thread(sample).name, sample.weight)))
    };
    heaviest(own().filter_map(executable)).or_else(|| names(true)).or_else(|| names(false))
}

/// Whether it is a file, and none of a library, a kernel module and compiled code in memory.
fn may_be_executable(path: &str) -> bool {
    let is_other_kind = file_name(path).split('.').skip(1).any(|suffix| matches!(suffix, "so" | "ko" | "map"));
    path.starts_with('/') && !is_other_kind && !["//anon", "/memfd:", "/dev/"].iter().any(|it| path.starts_with(it))
}

fn heaviest<K: Ord>(weights: impl Iterator<Item = (K, u64)>) -> Option<K> {
    let mut sums = BTreeMap::<K, u64>::new();
    weights.for_each(|(key, weight)| *sums.entry(key).or_default() += weight);
    sums.into_iter().max_by_key(|&(_, sum)| sum).map(|(key, _)| key)
}

#[test]
fn the_program_is_the_executable_of_the_heaviest_process_or_else_its_name() {
    use hiprofiler_analysis::profile::{Frame, Unit};
    let program_of = |stacks: &[(i64, &[&'static str], u64)]| {
        let mut profile = Profile::new("cpu", Unit::Nanoseconds);
        for &(pid, libraries, weight) in stacks {
            let frames: Vec<_> = libraries.iter().map(|path| profile.frame(Frame::named("f", path))).collect();
            let stack = profile.stack(frames);
            profile.add(Thread { pid, tid: pid, name: "name" }, stack, weight, 1);
        }
        program(&profile, &Vec::from_iter(profile.sums())).map(String::from)
    };
    let (kernel, libc) = ("[kernel.kallsyms]", "/lib/libc.so.6");
    let stacks: [(_, &[_], _); 4] =
        [(0, &[kernel], 99), (1, &["/bin/sh"], 5), (2, &[kernel, libc], 9), (2, &[libc, "/bin/app.sorter", libc], 1)];
    assert_eq!(program_of(&stacks).unwrap(), "/bin/app.sorter");
    assert_eq!(program_of(&[(2, &[kernel, "/tmp/perf-2.map", "//anon", libc], 1)]).unwrap(), "name");
    assert_eq!(program_of(&[]), None);
}
