use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use hiprofiler_stacks::*;
use tempfile::TempDir;

pub const SUBJECT: &str = include_str!("programs/subject.c");

/// A folder to build in, which holds `subject.c`.
pub struct Workshop(TempDir);

impl Workshop {
    pub fn new() -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        std::fs::write(workshop.path("subject.c"), SUBJECT).unwrap();
        workshop
    }

    /// With `subject`, built without frame pointers and with these flags.
    pub fn with_subject(flags: &str) -> Self {
        let workshop = Self::new();
        workshop
            .run(&format!("cc -O1 -fomit-frame-pointer -pthread -Wall -Wextra -Werror subject.c -o subject {flags}"));
        workshop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.0.path());
        command
    }

    pub fn run(&self, script: &str) -> String {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn start(&self, command: &str) -> Subject {
        Subject(self.shell(&format!("exec {command}")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }
}

pub struct Subject(Child);

impl Subject {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn word(&mut self) -> u64 {
        u64::from_le_bytes(self.bytes(8).try_into().unwrap())
    }

    fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.stdout.as_mut().unwrap().read_exact(&mut bytes).unwrap();
        bytes
    }

    pub fn proceed(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn snapshot(&mut self, arch: Arch) -> Snapshot {
        let mask = arch.perf_register_mask();
        let values: Vec<u64> = (0..mask.count_ones()).map(|_| self.word()).collect();
        let size = self.word() as usize;
        let (registers, stack) = (Registers::from_perf(arch, mask, values), self.bytes(size));
        Snapshot { pid: self.pid(), time_ns: now_ns(), registers, stack }
    }

    pub fn mappings(&self) -> Vec<Mapping> {
        Mapping::parse_maps(&std::fs::read(format!("/proc/{}/maps", self.pid())).unwrap())
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        self.0.wait().unwrap();
    }
}

pub struct Snapshot {
    pub pid: u32,
    pub time_ns: u64,
    pub registers: Registers,
    pub stack: Vec<u8>,
}

impl Snapshot {
    pub fn unwind(&self, stacks: &mut Stacks) -> Stack {
        let sample = RawSample {
            pid: self.pid,
            time_ns: self.time_ns,
            registers: self.registers,
            stack: &self.stack,
            more: &[],
        };
        stacks.unwind(&[sample]).remove(0)
    }

    /// Innermost first, with an empty name where there is none.
    pub fn functions(&self, stacks: &mut Stacks) -> Vec<String> {
        let locations: Vec<_> = self.unwind(stacks).frames.iter().map(|frame| frame.location).collect();
        let symbols = stacks.names(&locations, Detail::Symbols).into_iter().map(|name| name.symbol.unwrap_or_default());
        // One that has no name is called after its start.
        symbols
            .map(|it| if it.name == format!("subject+{:#x}", it.address) { String::new() } else { it.name })
            .collect()
    }
}

pub fn now_ns() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn options() -> Options {
    Options { helper: Placement::Program(env!("CARGO_BIN_EXE_stacks-helper").into()), ..Options::default() }
}

pub fn seeded(subject: &Subject, options: Options) -> Stacks {
    let mut stacks = Stacks::new(options);
    stacks.seed(subject.pid()).unwrap();
    stacks
}

/// Runs a command that ends in `subject`, and names its stack while it waits.
pub fn functions_of(workshop: &Workshop, command: &str, options: Options) -> Vec<String> {
    let mut subject = workshop.start(command);
    subject.snapshot(Arch::HOST).functions(&mut seeded(&subject, options))
}

pub fn function_at(stacks: &mut Stacks, pid: u32, time_ns: u64, address: u64) -> String {
    let location = stacks.locate(pid, time_ns, Address::Instruction(address));
    stacks.names(&[location], Detail::Symbols).remove(0).symbol.unwrap_or_default().name
}

/// Every function that some offset of the file's code belongs to.
pub fn all_functions(binary: &Binary) -> std::collections::BTreeMap<String, u64> {
    let code = binary.segments().iter().filter(|segment| segment.is_executable);
    let offsets = code.flat_map(|segment| (segment.offset..segment.offset + segment.size).step_by(4));
    let symbols = offsets.filter_map(|offset| binary.name(offset, Detail::Symbols).symbol);
    symbols.map(|symbol| (symbol.name, symbol.address)).collect()
}

pub const NAMED: [&str; 3] = ["leaf", "middle", "main"];
pub const UNNAMED: [&str; 3] = ["", "", ""];
