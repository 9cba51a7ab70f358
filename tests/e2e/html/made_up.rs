//! perf.data files with chosen samples, for what this machine cannot record.

use std::fs;

use hiprofiler_perf_data::*;
use prost::Message;

use crate::support::Site;

const BASE: u64 = 0x5500_0000_0000;
pub const SYMBOL_BYTES: u64 = 16;

/// A program that is mapped from the start of its file.
#[derive(Default)]
pub struct Program<'a> {
    pub path: &'a str,
    pub build_id: &'a [u8],
    /// Symbols for the file itself to hold, each with a source file whose first line it is on. They lie end to end,
    /// from the offset `SYMBOL_BYTES`.
    pub symbols: &'a [(&'a str, &'a str)],
    pub lost_samples: u64,
}

/// A thread's name, its stack as offsets from the innermost, and milliseconds. Each name has a thread of its own.
pub type Stack<'a> = (&'a str, &'a [u64], u64);

pub fn write(site: &Site, name: &str, program: &Program, stacks: &[Stack]) {
    let (mut records, mut origin) = (Vec::new(), Origin { pid: 70, tid: 70, time_ns: 1, cpu: 0, id: 1 });
    let Program { path, build_id, .. } = *program;
    Record::Mapping(Mapping { start: BASE, size: 1 << 24, file_offset: 0, path, build_id })
        .write(&origin, &mut records);
    for &(thread, offsets, milliseconds) in stacks {
        origin.tid = origin.pid + stacks.iter().position(|stack| stack.0 == thread).unwrap() as u32;
        origin.time_ns += 1_000_000_000;
        let call_chain: Vec<u64> = [CONTEXT_USER].into_iter().chain(offsets.iter().map(|at| BASE + at)).collect();
        let (address, period) = (call_chain[1], milliseconds * 1_000_000);
        Record::Name { name: thread, is_exec: false }.write(&origin, &mut records);
        Record::Sample(Sample { address, in_kernel: false, period, call_chain: &call_chain, raw: None })
            .write(&origin, &mut records);
    }
    if program.lost_samples > 0 {
        Record::Lost { samples: program.lost_samples }.write(&origin, &mut records);
    }

    let mut file = PerfFile { path: path.into(), ..PerfFile::default() };
    for (address, &(function, source)) in (1..).map(|number| number * SYMBOL_BYTES).zip(program.symbols) {
        file.symbols.push(PerfSymbol { address, size: SYMBOL_BYTES as u32, name: function.into() });
        let frames = vec![PerfSourceFrame { function: function.into(), file: source.into(), line: 1 }];
        file.sources.push(PerfSource { address, frames });
    }
    let (software, cpu_clock, boot_clock) = (1, 0, 7);
    let attributes = EventAttributes {
        kind: software,
        config: cpu_clock,
        rate: Rate::Period(1),
        user: true,
        kernel: false,
        raw: false,
        switches: false,
        clock_id: boot_clock,
    };
    let events = vec![PerfEvent { name: "cpu-clock".into(), attributes: attributes.to_bytes(), ids: vec![1] }];
    let files = Vec::from_iter(Some(file).filter(|file| !file.symbols.is_empty()));
    let piece = PerfDataPiece { events, features: Vec::new(), records, files };
    fs::write(site.path(name), assemble([&piece.encode_to_vec()[..]]).unwrap()).unwrap();
}
