//! Walks a copy of a stack, by DWARF's rules where there are any, and elsewhere by the code or its frame pointers.
//!
//! The rules are applied here, on gimli, because a stack must be known to be whole and must cross signal handlers.
//! That takes every register, expressions that read memory, and a clean end that is told apart from a failed guess.

mod aarch64;
pub(crate) mod arm;
mod call_frames;
mod registers;
mod x86;

use std::cell::Cell;

use gimli::{CfaRule, EvaluationResult, Reader as _, RegisterRule, UnwindExpression, Value};
use serde::{Deserialize, Serialize};

pub(crate) use call_frames::CallFrames;
use call_frames::{Row, Rule};
use registers::PC;
pub use registers::{Arch, Registers};

use crate::{Address, Binary};

const MAX_FRAMES: usize = 8192;
const MAX_GUESSED_FRAME_BYTES: u64 = 64 << 10;
const MAX_EXPRESSION_STEPS: u32 = 256;

/// One function call of a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    /// Where it is.
    pub address: Address,
    /// Its stack pointer.
    pub sp: u64,
    /// Its frame pointer, or zero.
    pub fp: u64,
}

/// Why a stack's outer frames are missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cut {
    /// The next is at this address, which was not copied.
    NotCopied(u64),
    /// The next is on the stack of the thread's goroutine, which was not copied.
    OnGoroutine,
    /// The last frame's code says nothing of its caller.
    NoRules,
    /// Its rules lead to no caller.
    BadRules,
    /// There are too many.
    TooDeep,
    /// Nothing unwound it.
    NoHelper,
}

impl Cut {
    /// With its remedy.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::NotCopied(_) | Self::OnGoroutine => {
                "its outer frames were beyond the kernel's copy: record as root, with the full stack size"
            }
            Self::NoRules => {
                "some code has no unwind tables or frame pointers: build it with -fasynchronous-unwind-tables"
            }
            Self::BadRules => "some code's unwind tables lead to no caller, as in assembly that lacks .cfi directives",
            Self::TooDeep => "it has more than 8192 frames",
            Self::NoHelper => "the stacks helper was not running: see the receipt",
        }
    }
}

/// Unwinds one stack, innermost first. `stack` begins at the stack pointer, and `more` has other memory by its address.
/// `code_at` gives the binary that is mapped at an address with the offset in it, `Some(None)` for other code, and `None`
/// where there is no code.
pub fn unwind<'a>(
    mut registers: Registers,
    stack: &[u8],
    more: &[(u64, &[u8])],
    mut code_at: impl FnMut(u64) -> Option<Option<(&'a Binary, u64)>>,
) -> (Vec<Call>, Option<Cut>) {
    let word_bytes = registers.arch.word_bytes();
    let memory = Memory { word_bytes, start: registers.sp(), bytes: stack, more, missed: &Cell::new(None) };
    let (mut address, mut calls, mut dead_end) = (registers.address(), Vec::new(), Cut::NoRules);
    while calls.len() < MAX_FRAMES {
        let code = code_at(address.for_lookup());
        if code.is_none() && !calls.is_empty() {
            return (calls, Some(dead_end));
        }
        calls.push(Call { address, sp: registers.sp(), fp: registers.fp() });
        let place =
            code.flatten().and_then(|(binary, offset)| Some((binary.call_frames(), binary.address_of(offset)?)));
        if calls.len() == 1 && place.is_some_and(|(code, at)| aarch64::is_new_thread(&registers, code, at)) {
            return (calls, None);
        }
        let was_interrupted = matches!(address, Address::Instruction(_));
        // Only a return address that is fresh from the stack says which instruction set it leads to.
        let is_thumb = |code: &CallFrames, at: u64| match &code.arm {
            Some(code) if was_interrupted || calls.len() == 1 => {
                code.is_thumb(at.saturating_add((!was_interrupted).into()))
            }
            _ => registers.pc() != registers.code(),
        };
        let rule = place.map(|(code, at)| code.rule(at, was_interrupted, is_thumb(code, at)));
        let rule = rule.as_deref().unwrap_or(&Rule::Unknown);
        memory.missed.set(None);
        let step = match rule {
            // The call gives the child zero.
            Rule::AfterClone(_) if was_interrupted && registers.get(0) == Some(0) => Some(Step::End),
            Rule::NoCall => {
                calls.truncate((calls.len() - 1).max(1));
                return (calls, Some(dead_end));
            }
            Rule::Dwarf(row) | Rule::AfterClone(row) | Rule::Inferred(row) => {
                by_row(row, &registers, memory, was_interrupted)
            }
            Rule::Leaf if was_interrupted => from_leaf(registers, memory),
            &Rule::Go(bytes) => from_go(registers, memory, bytes, was_interrupted),
            Rule::Read(exit) => x86::by_exit(exit, registers, memory),
            Rule::NeverReturns => x86::to_thread_start(registers, memory, &mut code_at),
            Rule::SignalReturn => x86::interrupted_by_signal(registers, memory),
            Rule::Outermost => Some(Step::End),
            // The scheduler runs for no goroutine.
            Rule::ChangesStacks { .. } if registers.fp() == 0 => Some(Step::End),
            Rule::ChangesStacks { .. } => from_other_stack(registers, memory),
            Rule::Leaf | Rule::Unknown => by_frame_pointer(registers, memory),
        };
        let is_guess = matches!(rule, Rule::Leaf | Rule::Unknown | Rule::NeverReturns);
        dead_end =
            if is_guess || matches!(rule, Rule::Read(_) | Rule::Inferred(_)) { Cut::NoRules } else { Cut::BadRules };
        let (mut caller, is_signal_frame) = match (step, memory.missed.get()) {
            (Some(Step::Caller(caller)), _) => (caller, matches!(rule, Rule::Dwarf(row) if row.is_signal_frame)),
            (Some(Step::Interrupted(caller)), _) => (caller, true),
            (Some(Step::End), _) => return (calls, None),
            (None, Some(_)) if matches!(rule, Rule::ChangesStacks { left_goroutine: true }) => {
                return (calls, Some(Cut::OnGoroutine));
            }
            // A frame pointer that is no such thing may hold anything.
            (None, Some(missed)) if !is_guess || missed.wrapping_sub(registers.sp()) < MAX_GUESSED_FRAME_BYTES => {
                return (calls, Some(Cut::NotCopied(missed)));
            }
            (None, _) => return (calls, Some(dead_end)),
        };
        if caller.arch == Arch::Aarch64 {
            caller.set(PC, Some(aarch64::without_signature(caller.pc(), |address| code_at(address).is_some())));
        }
        // Only a function that was interrupted can have no frame.
        let may_descend = is_signal_frame || matches!(rule, Rule::ChangesStacks { .. });
        if caller.sp() < registers.sp().saturating_add((!was_interrupted).into()) && !may_descend {
            return (calls, Some(dead_end));
        }
        if caller.pc() == 0 {
            return (calls, (dead_end == Cut::NoRules).then_some(dead_end));
        }
        address = if is_signal_frame { Address::Instruction(caller.code()) } else { Address::Return(caller.code()) };
        registers = caller;
    }
    (calls, Some(Cut::TooDeep))
}

enum Step {
    Caller(Registers),
    Interrupted(Registers),
    End,
}

#[derive(Clone, Copy)]
struct Memory<'a> {
    word_bytes: usize,
    start: u64,
    bytes: &'a [u8],
    more: &'a [(u64, &'a [u8])],
    /// The last address that could not be read.
    missed: &'a Cell<Option<u64>>,
}

impl Memory<'_> {
    fn word(self, address: u64) -> Option<u64> {
        let within = |&(start, bytes): &(u64, &[u8])| {
            let offset = usize::try_from(address.checked_sub(start)?).ok()?;
            let rest = bytes.get(offset..)?;
            match self.word_bytes {
                4 => Some(u32::from_le_bytes(*rest.first_chunk()?).into()),
                _ => Some(u64::from_le_bytes(*rest.first_chunk()?)),
            }
        };
        let word = within(&(self.start, self.bytes)).or_else(|| self.more.iter().find_map(within));
        if word.is_none() {
            self.missed.set(Some(address));
        }
        word
    }
}

fn by_row(row: &Row, registers: &Registers, memory: Memory, was_interrupted: bool) -> Option<Step> {
    let evaluate = |expression, cfa| evaluate(row, expression, cfa, registers, memory);
    let return_rule = row.registers.iter().find(|(number, _)| *number == row.return_register);
    match return_rule {
        Some((_, RegisterRule::Undefined)) => return Some(Step::End),
        // On Arm, no rule means that the address is still in its register, which a call would have overwritten.
        None if !was_interrupted || registers.arch == Arch::X86_64 => return None,
        _ => {}
    }
    let cfa = match &row.cfa {
        CfaRule::RegisterAndOffset { register, offset } => match registers.get(register.0) {
            Some(base) => base.checked_add_signed(*offset)?,
            None => aarch64::frame_address_by_record(row, registers)?,
        },
        CfaRule::Expression(expression) => evaluate(expression, None)?,
    };
    let mut caller = *registers;
    caller.set(registers.arch.stack_pointer(), Some(cfa));
    let mut return_address = registers.get(row.return_register);
    for (number, rule) in &row.registers {
        let value = match rule {
            // An epilogue has popped it already, and compilers do not say so.
            RegisterRule::Offset(offset) if cfa.wrapping_add_signed(*offset) < registers.sp() => registers.get(*number),
            RegisterRule::Offset(offset) => memory.word(cfa.wrapping_add_signed(*offset)),
            RegisterRule::SameValue => registers.get(*number),
            RegisterRule::ValOffset(offset) => cfa.checked_add_signed(*offset),
            RegisterRule::Register(other) => registers.get(other.0),
            RegisterRule::Expression(expression) => evaluate(expression, Some(cfa)).and_then(|at| memory.word(at)),
            RegisterRule::ValExpression(expression) => evaluate(expression, Some(cfa)),
            RegisterRule::Constant(_) | RegisterRule::Undefined | RegisterRule::Architectural => None,
        };
        caller.set(*number, value);
        if *number == row.return_register {
            return_address = value;
        }
    }
    caller.set(PC, Some(return_address?));
    Some(Step::Caller(caller))
}

fn evaluate(
    row: &Row,
    expression: &UnwindExpression<usize>,
    cfa: Option<u64>,
    registers: &Registers,
    memory: Memory,
) -> Option<u64> {
    let (mut bytes, encoding) = row.expressions.clone()?;
    bytes.skip(expression.offset).and_then(|()| bytes.truncate(expression.length)).ok()?;
    let mut evaluation = gimli::Expression(bytes).evaluation(encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size, .. } if usize::from(size) == memory.word_bytes => {
                evaluation.resume_with_memory(Value::Generic(memory.word(address)?))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
            }
            _ => return None,
        };
    }
    match evaluation.as_result().first()?.location {
        gimli::Location::Address { address } => Some(address),
        _ => None,
    }
}

fn from_leaf(mut registers: Registers, memory: Memory) -> Option<Step> {
    let return_address = match registers.arch {
        Arch::Aarch64 => registers.get(aarch64::LINK_REGISTER)?,
        Arch::Arm => registers.get(arm::LINK_REGISTER)?,
        Arch::X86_64 => {
            let top = registers.sp();
            registers.set(registers.arch.stack_pointer(), top.checked_add(8));
            memory.word(top)?
        }
    };
    registers.set(PC, Some(return_address));
    Some(Step::Caller(registers))
}

/// Go keeps the return address above a frame on x86, and at its bottom on Arm, with the frame pointer just below that.
fn from_go(mut registers: Registers, memory: Memory, bytes: u64, was_interrupted: bool) -> Option<Step> {
    let (arch, top) = (registers.arch, registers.sp().checked_add(bytes)?);
    if bytes == 0 {
        return from_leaf(registers, memory).filter(|_| was_interrupted || arch == Arch::X86_64);
    }
    let (place, caller_top) = if arch == Arch::X86_64 { (top, top.checked_add(8)?) } else { (registers.sp(), top) };
    registers.set(PC, Some(memory.word(place)?));
    registers.set(arch.frame_pointer(), memory.word(place.wrapping_sub(8)));
    registers.set(arch.stack_pointer(), Some(caller_top));
    Some(Step::Caller(registers))
}

/// On Arm, a Go function's frame pointer is just under its stack pointer.
fn from_other_stack(registers: Registers, memory: Memory) -> Option<Step> {
    let Step::Caller(mut caller) = by_frame_pointer(registers, memory)? else { return None };
    if caller.arch == Arch::Aarch64 {
        caller.set(caller.arch.stack_pointer(), caller.fp().checked_add(8));
    }
    Some(Step::Caller(caller))
}

/// Both 64-bit architectures keep the caller's frame pointer at the frame pointer, and the return address after it.
fn by_frame_pointer(mut registers: Registers, memory: Memory) -> Option<Step> {
    if let Some(interrupted) = aarch64::interrupted_by_signal(registers, memory) {
        return Some(Step::Interrupted(interrupted));
    }
    let arch = registers.arch;
    let frame = registers.get(arch.frame_pointer()).filter(|&frame| frame != 0 && arch != Arch::Arm)?;
    let return_address = memory.word(frame.checked_add(8)?).filter(|&address| address != 0)?;
    registers.set(arch.frame_pointer(), Some(memory.word(frame)?));
    registers.set(arch.stack_pointer(), frame.checked_add(16));
    if arch == Arch::Aarch64 {
        registers.doubt(arch.stack_pointer());
    }
    registers.set(PC, Some(return_address));
    Some(Step::Caller(registers))
}
