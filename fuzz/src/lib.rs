//! Joins a target of `tests/fuzz-targets` to libFuzzer.

use std::path::Path;
use std::{env, fs};

use hiprofiler_fuzz_targets::{Target, mutate};

/// Makes a program of the target in this module.
#[macro_export]
macro_rules! fuzz {
    ($name:ident) => {
        use hiprofiler_fuzz_targets::$name::TARGET;

        libfuzzer_sys::fuzz_target!(init: $crate::plant_seeds(TARGET), |input: &[u8]| (TARGET.check)(input));
        libfuzzer_sys::fuzz_mutator!(|room: &mut [u8], size: usize, most: usize, seed: u32| {
            $crate::change(room, size, most, seed)
        });
    };
}

/// Adds the seeds to the corpus, which is the first folder among the arguments. libFuzzer reads it afterwards.
pub fn plant_seeds(target: Target) {
    let Some(corpus) = env::args_os().skip(1).find(|argument| Path::new(argument).is_dir()) else { return };
    for (number, seed) in (target.seeds)().into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("the corpus can be written");
    }
}

/// Our mutator keeps an input's form, and libFuzzer's knows which values the code compares it with. They take turns.
pub fn change(room: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    if seed.is_multiple_of(2) {
        return libfuzzer_sys::fuzzer_mutate(room, size, most);
    }
    let changed = mutate(&room[..size], seed.into());
    let size = changed.len().min(most);
    room[..size].copy_from_slice(&changed[..size]);
    size
}
