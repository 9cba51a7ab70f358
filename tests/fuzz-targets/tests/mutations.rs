//! Each target on its seeds, on the same mutations of them in every run, and on what the fuzzer has found.

use std::path::Path;
use std::{fs, panic};

use hiprofiler_fuzz_targets::{Target, mutate};

fn run(name: &str, target: Target, mutations: u64) {
    let findings = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("findings").join(name));
    let findings = findings.into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut inputs: Vec<_> = findings.map(|path| (path.display().to_string(), fs::read(path).unwrap())).collect();
    let seeds = (target.seeds)();
    inputs.extend(seeds.iter().enumerate().map(|(number, seed)| (format!("seed {number}"), seed.clone())));
    let mutated = (0..mutations).zip(seeds.iter().cycle());
    inputs.extend(mutated.map(|(number, seed)| (format!("mutation {number}"), mutate(seed, number))));

    let mut failures = Vec::new();
    for (number, (label, input)) in inputs.iter().enumerate() {
        if panic::catch_unwind(|| (target.check)(input)).is_err() {
            let saved = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{number}"));
            fs::write(&saved, input).unwrap();
            failures.push(format!("{label}, saved as {}", saved.display()));
        }
    }
    assert!(failures.is_empty(), "{name} fails on:\n{}", failures.join("\n"));
}

macro_rules! tests {
    ($($name:ident: $mutations:literal,)*) => {$(
        #[test]
        fn $name() {
            run(stringify!($name), hiprofiler_fuzz_targets::$name::TARGET, $mutations);
        }
    )*};
}

tests! {
    config: 1000,
    container: 200,
    ftrace: 2000,
    heap_ring: 500,
    hiprof: 150,
    htrace: 150,
    marker_ring: 500,
    marker_text: 5000,
    package: 300,
    perf_data: 100,
    signature: 500,
    text_trace: 60,
    worker: 1000,
}
