//! Walks a copy of a stack, by DWARF's rules where there are any and by frame pointers elsewhere.
//!
//! The rules are applied here, on gimli, because a stack must be known to be whole and must cross signal handlers.
//! That takes every register, expressions that read memory, and a clean end that is told apart from a failed guess.

mod aarch64;
mod call_frames;
mod registers;

use gimli::{CfaRule, EvaluationResult, Reader as _, RegisterRule, UnwindExpression, Value};

pub(crate) use call_frames::CallFrames;
use call_frames::{Row, Rule};
use registers::PC;
pub use registers::{Arch, Registers};

use crate::{Address, Binary};

/// A stack copy of 64 KiB holds no more frames than this.
const MAX_FRAMES: usize = 8192;
const MAX_EXPRESSION_STEPS: u32 = 256;

/// Unwinds one stack, innermost first, and says whether it is whole. `code_at` gives the binary that is mapped at an
/// address with the offset in it, `Some(None)` for other code, and `None` where there is no code.
pub fn unwind<'a>(
    mut registers: Registers,
    stack: &[u8],
    code_at: impl FnMut(u64) -> Option<Option<(&'a Binary, u64)>>,
) -> (Vec<Address>, bool) {
    walk(&mut registers, stack, code_at)
}

/// The same, and leaves the registers as they were in the outermost frame.
pub fn walk<'a>(
    registers: &mut Registers,
    stack: &[u8],
    mut code_at: impl FnMut(u64) -> Option<Option<(&'a Binary, u64)>>,
) -> (Vec<Address>, bool) {
    let memory = Memory { start: registers.sp(), bytes: stack };
    let mut address = Address::Instruction(registers.pc());
    let mut frames = Vec::new();
    while frames.len() < MAX_FRAMES {
        let code = code_at(address.for_lookup());
        if code.is_none() && !frames.is_empty() {
            break;
        }
        frames.push(address);
        let place =
            code.flatten().and_then(|(binary, offset)| Some((binary.call_frames(), binary.address_of(offset)?)));
        if frames.len() == 1 && place.is_some_and(|(code, at)| aarch64::is_new_thread(registers, code, at)) {
            return (frames, true);
        }
        let rule = place.map(|(code, at)| code.rule(at));
        let was_interrupted = matches!(address, Address::Instruction(_));
        let rule = rule.as_deref().unwrap_or(&Rule::Unknown);
        let step = match rule {
            // The call gives the child zero.
            Rule::AfterClone(_) if was_interrupted && registers.get(0) == Some(0) => Some(Step::End),
            Rule::Dwarf(row) | Rule::AfterClone(row) => by_row(row, registers, memory, was_interrupted),
            Rule::Leaf if was_interrupted => from_leaf(*registers, memory),
            &Rule::Go(bytes) => from_go(*registers, memory, bytes, was_interrupted),
            Rule::Outermost => Some(Step::End),
            Rule::Leaf | Rule::Unknown => by_frame_pointer(*registers, memory, was_interrupted),
        };
        let (mut caller, is_signal_frame) = match step {
            Some(Step::Caller(caller)) => (caller, matches!(rule, Rule::Dwarf(row) if row.is_signal_frame)),
            Some(Step::Interrupted(caller)) => (caller, true),
            Some(Step::End) => return (frames, true),
            None => break,
        };
        if caller.arch == Arch::Aarch64 {
            caller.set(PC, Some(aarch64::without_signature(caller.pc(), |address| code_at(address).is_some())));
        }
        // Only a function that was interrupted can have no frame, and only a signal can change stacks.
        if caller.sp() < registers.sp().saturating_add((!was_interrupted).into()) && !is_signal_frame {
            break;
        }
        if caller.pc() == 0 {
            return (frames, true);
        }
        address = if is_signal_frame { Address::Instruction(caller.pc()) } else { Address::Return(caller.pc()) };
        *registers = caller;
    }
    (frames, false)
}

enum Step {
    Caller(Registers),
    Interrupted(Registers),
    End,
}

#[derive(Clone, Copy)]
struct Memory<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl Memory<'_> {
    fn word(self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?))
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
            RegisterRule::Offset(offset) if cfa.wrapping_add_signed(*offset) < memory.start => registers.get(*number),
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
    let mut bytes = row.section.clone();
    bytes.skip(expression.offset).and_then(|()| bytes.truncate(expression.length)).ok()?;
    let mut evaluation = gimli::Expression(bytes).evaluation(row.encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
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

/// Both architectures keep the caller's frame pointer at the frame pointer, and the return address after it.
fn by_frame_pointer(mut registers: Registers, memory: Memory, was_interrupted: bool) -> Option<Step> {
    if let Some(interrupted) = aarch64::interrupted_by_signal(registers, memory) {
        return Some(Step::Interrupted(interrupted));
    }
    let arch = registers.arch;
    let frame = registers.get(arch.frame_pointer())?;
    if frame == 0 {
        // The ABI's mark of a thread's first function. In the innermost frame it is likelier to be chance.
        return (!was_interrupted).then_some(Step::End);
    }
    let return_address = memory.word(frame.checked_add(8)?).filter(|&address| address != 0)?;
    registers.set(arch.frame_pointer(), Some(memory.word(frame)?));
    registers.set(arch.stack_pointer(), frame.checked_add(16));
    if arch == Arch::Aarch64 {
        registers.doubt(arch.stack_pointer());
    }
    registers.set(PC, Some(return_address));
    Some(Step::Caller(registers))
}
