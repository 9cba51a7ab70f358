//! pprof's format.

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use hiprofiler_analysis::profile::{Interner, Profile, Sum, Unit, file_name};
use prost::Message;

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

/// Writes a gzipped profile with two values for each sample, its count and its weight, and its thread as labels.
pub fn pprof(profile: &Profile, recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    let mut strings = Interner::<&str>::default();
    strings.number("");
    let mut text = |text| u64::from(strings.number(text));
    let unit = match profile.unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Bytes => "bytes",
        Unit::Count => "count",
    };
    let weight_type = proto::ValueType { r#type: text(profile.measure), unit: text(unit) };
    let mut file = proto::Profile {
        sample_type: vec![proto::ValueType { r#type: text("samples"), unit: text("count") }, weight_type],
        time_nanos: recording.start_ns.unwrap_or(0),
        duration_nanos: recording.duration_ns,
        period_type: Some(weight_type),
        period: profile.period,
        comment: recording.comments.iter().map(|comment| text(comment)).collect(),
        ..Default::default()
    };

    let (samples, mut locations) = (Vec::from_iter(profile.sums()), Interner::default());
    for sample in &samples {
        let thread = profile.thread_of(sample.thread);
        let label = vec![
            proto::Label { key: text("thread"), str: text(thread.name), num: 0 },
            proto::Label { key: text("pid"), str: 0, num: thread.pid },
            proto::Label { key: text("tid"), str: 0, num: thread.tid },
        ];
        let location_id = profile.frame_ids(sample.stack).iter().map(|&frame| id(locations.number(frame))).collect();
        file.sample.push(proto::Sample { location_id, value: vec![sample.count, sample.weight], label });
    }

    let (mut mappings, mut functions) = (Interner::default(), Interner::default());
    if let Some(program) = program(profile, &samples) {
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
    file.string_table.extend(strings.values().iter().map(|&string| string.into()));

    let mut packed = GzEncoder::new(out, Compression::default());
    packed.write_all(&file.encode_to_vec())?;
    packed.try_finish()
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
    use hiprofiler_analysis::profile::{Frame, Thread};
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
