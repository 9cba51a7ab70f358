//! Where in a binary probes go, and what they read there.
//!
//! The kernel's return probes replace a return address on the stack, which kills a program that unwinds or moves its
//! stacks. So a call's end is found as its start is, by a probe on each instruction that leaves the function.

mod exits;
mod signature;
mod usdt;

use std::collections::BTreeMap;

use hiprofiler_text::{matches, none_called};
use object::{Architecture, Object};
use serde::{Deserialize, Serialize};

use crate::binary::symbols;
use crate::demangle::bare_name;
use crate::table::MAX_NAME_BYTES;
use crate::{Arch, Binary, demangle};

/// How many of a call's arguments are read.
pub const MOST_ARGUMENTS: usize = 6;
/// Of one probe.
pub const MOST_FUNCTIONS: usize = 1024;

/// Where a value is when a probe fires.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operand {
    /// By the kernel's name for it.
    Register(String),
    /// At this distance from a register's value.
    Memory(String, i64),
    /// Known in advance.
    Constant(i64),
}

/// How to read the bits of a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// There is no value, or it cannot be read.
    Missing,
    /// All of a register, which may hold anything.
    Unknown,
    /// Of this many bytes.
    Signed(u8),
    /// The same.
    Unsigned(u8),
    /// A pointer.
    Address,
}

/// What becomes of a call at an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It returns.
    Returns,
    /// It goes on at the start of a probed function, which may be its own.
    HandsOver,
    /// It may go on in code that is not known.
    MayLeave,
    /// It does.
    Leaves,
}

/// A function, or one place of a USDT probe.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    /// Demangled, without parameters. `provider:name` for USDT.
    pub name: String,
    /// In the file.
    pub offset: u64,
    /// False for USDT, which has no end.
    pub is_call: bool,
    /// Its stack moves, so a call is known by its goroutine.
    pub is_go: bool,
    /// The file offset of the counter that tells the program of a probe, or zero.
    pub semaphore: u64,
    /// The first few.
    pub arguments: Vec<(Operand, Shape)>,
    /// In the usual register.
    pub result: Shape,
}

/// What a pattern stands for in one binary.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// At least one.
    pub functions: Vec<Function>,
    /// By file offset, with the index of a function that can end there.
    pub exits: BTreeMap<u64, (Exit, usize)>,
    /// A sentence for each function that matches and cannot be probed.
    pub refusals: Vec<String>,
}

/// Why nothing can be probed.
#[derive(Debug, thiserror::Error)]
pub enum ProbingError {
    /// With the nearest names.
    #[error("{0}")]
    NoSuchName(String),
    /// With the reason.
    #[error("{0}")]
    Refused(String),
}

impl Arch {
    /// The registers of a call's first arguments, by the kernel's names.
    pub fn argument_registers(self, is_go: bool) -> [&'static str; MOST_ARGUMENTS] {
        match self {
            Self::X86_64 if is_go => ["ax", "bx", "cx", "di", "si", "r8"],
            Self::X86_64 => ["di", "si", "dx", "cx", "r8", "r9"],
            Self::Aarch64 | Self::Arm => ["x0", "x1", "x2", "x3", "x4", "x5"],
        }
    }
}

impl Binary {
    /// The names that [`functions`](Self::functions) takes, sorted.
    pub fn function_names(&self) -> Vec<String> {
        let mut names = symbols::with_all(self.files(), |_, all| {
            let whole = all.iter().filter(|it| it.size > 0 && !it.is_resolver && !is_part(&it.name));
            Vec::from_iter(whole.map(|it| bare_name(&it.name).into_owned()))
        });
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The functions that have a name, mangled or not, with or without parameters.
    pub fn functions(&self, pattern: &str) -> Result<Found, ProbingError> {
        let (arch, mut found) = (self.arch()?, Found::default());
        let has_go = self.files().any(|(_, file)| file.section_by_name(".go.buildinfo").is_some());
        // By address. Of aliases, the one that was asked for gives the name.
        let mut chosen = BTreeMap::new();
        symbols::with_all(self.files(), |_, all| {
            for function in all.iter().filter(|it| it.size > 0 && !is_part(&it.name)) {
                let (raw, bare) = (&*function.name, bare_name(&function.name));
                let is_match = matches(pattern, &bare)
                    || pattern == raw
                    || (pattern.contains('(') && matches(pattern, &demangle(raw)));
                if is_match && function.is_resolver {
                    found.refusals.push(format!(
                        "{bare} only chooses one of several versions at the start: probe those, as *{bare}_*"
                    ));
                } else if is_match {
                    // A specialised copy has other arguments than were declared.
                    let is_copy = raw.contains(".isra.") || raw.contains(".constprop.");
                    let name = hiprofiler_text::truncated(&bare, MAX_NAME_BYTES).to_owned();
                    chosen.entry(function.address).or_insert((name, function.size, is_copy));
                }
            }
        });
        if chosen.len() > MOST_FUNCTIONS {
            let count = chosen.len();
            return Err(ProbingError::Refused(format!("{count} functions match, and the limit is {MOST_FUNCTIONS}")));
        }
        let mut finder = exits::Finder::new(self, arch, chosen.keys().copied().collect());
        for (address, (name, size, is_copy)) in chosen {
            let is_go = has_go && name.contains('.');
            let range = address..address.saturating_add(size);
            let (Some(offset), Some(exits)) =
                (finder.entry(&range).and_then(|it| self.offset_of(it)), finder.exits(range, !is_go))
            else {
                found.refusals.push(format!(
                    "{name} has instructions that are not known, or begins with one that the kernel cannot probe"
                ));
                continue;
            };
            for (address, exit) in exits {
                found.exits.extend(self.offset_of(address).map(|offset| (offset, (exit, found.functions.len()))));
            }
            let declared =
                self.unit_at(address).filter(|_| !is_go && !is_copy).and_then(|it| signature::of(it, address));
            let (shapes, result) = declared.unwrap_or((vec![Shape::Unknown; MOST_ARGUMENTS], Shape::Unknown));
            let arguments = arch
                .argument_registers(is_go)
                .map(|name| Operand::Register(name.into()))
                .into_iter()
                .zip(shapes)
                .collect();
            found.functions.push(Function { name, offset, is_call: true, is_go, semaphore: 0, arguments, result });
        }
        found.refusals.dedup();
        match found.refusals.first() {
            _ if !found.functions.is_empty() => Ok(found),
            Some(refusal) => Err(ProbingError::Refused(refusal.clone())),
            None => Err(ProbingError::NoSuchName(none_called("function", pattern, self.function_names()))),
        }
    }

    /// Every place of every USDT probe.
    pub fn usdt_probes(&self) -> Vec<Function> {
        usdt::all(self)
    }

    /// Those whose `provider:name` matches.
    pub fn usdt(&self, pattern: &str) -> Result<Found, ProbingError> {
        self.arch()?;
        let (functions, others): (Vec<_>, Vec<_>) =
            usdt::all(self).into_iter().partition(|it| matches(pattern, &it.name));
        if functions.is_empty() {
            return Err(ProbingError::NoSuchName(none_called("USDT probe", pattern, others.iter().map(|it| &it.name))));
        }
        Ok(Found { functions, ..Found::default() })
    }

    fn arch(&self) -> Result<Arch, ProbingError> {
        match (self.files().next().map(|(_, file)| file.architecture()), Arch::HOST) {
            (Some(Architecture::X86_64), Arch::X86_64) | (Some(Architecture::Aarch64), Arch::Aarch64) => Ok(Arch::HOST),
            _ => Err(ProbingError::Refused("only 64-bit programs for this machine's processor can be probed".into())),
        }
    }
}

/// A piece that the compiler has split off a function, which gets there by a jump or with a part of its arguments.
fn is_part(name: &str) -> bool {
    name.ends_with(".cold") || name.contains(".cold.") || name.contains(".part.")
}
