//! The misbehaviours.

use std::hint::black_box;

use hiprofiler_sdk::{Output, Result, files, info};

use crate::messages::puppet::Trick;

#[inline(never)]
pub fn perform(trick: Trick) -> Result<()> {
    match trick {
        Trick::None => {}
        Trick::Loop => spin(u64::MAX),
        Trick::LoopOfRequests => loop {
            files::read_each(&vec!["/proc/1/status".to_owned(); 200]).count();
        },
        Trick::EatMemory => loop {
            black_box(Vec::<u8>::with_capacity(1 << 20).leak());
        },
        Trick::Recurse => recurse(),
        Trick::Trap => std::process::abort(),
        Trick::Panic => panic!("the puppet's strings are \x1b[31mcut"),
        Trick::Fail => return Err("the puppet declines".into()),
        Trick::Flood => {
            let (output, record) = (Output::main(), vec![0; 1 << 20]);
            loop {
                output.write_encoded(&record);
            }
        }
        Trick::FloodPreamble => loop {
            Output::main().write_preamble(&vec![0; 1 << 20]);
        },
        Trick::HugeRecord => Output::main().write_encoded(&vec![0; 17 << 20]),
        Trick::HugeRequest => drop(files::read(&"/".repeat(1 << 20))),
        Trick::UndeclaredFile => drop(files::read("/proc/meminfo")),
        Trick::UndeclaredOutput => drop(Output::named("../quiet")),
        Trick::HoardHandles => loop {
            std::mem::forget(Output::main());
        },
        Trick::FloodLog => (0..5000).for_each(|line| info!("line {line}")),
        Trick::WriteGarbage => Output::main().write_encoded(&[0xff; 3]),
        Trick::BurnCpu => spin(50_000_000),
    }
    Ok(())
}

#[inline(never)]
fn spin(rounds: u64) {
    for round in 0..rounds {
        black_box(round);
    }
}

#[inline(never)]
fn recurse() {
    if black_box(true) {
        recurse();
    }
    black_box(());
}
