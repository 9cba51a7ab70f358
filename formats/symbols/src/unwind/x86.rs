//! Finds the caller of x86 code that has no unwind rules, by reading on to the function's `ret`.
//!
//! To trust the frame pointer there would skip callers in silence wherever the code does not keep one.

use iced_x86::{Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashSet;

use super::call_frames::Rule;
use super::registers::PC;
use super::{Memory, Registers, Step};
use crate::Binary;

const MOST_INSTRUCTIONS: usize = 2000;
const FRAME_POINTER: u16 = 6;
const STACK_POINTER: u16 = 7;

/// An address on the stack, relative to where the stack or the frame pointer is now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Slot {
    base: u16,
    offset: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Saved {
    InRegister,
    At(Slot),
    /// The code has yet to push it there, and has put something else in the register.
    Pushed(Slot, Option<Slot>),
    Lost,
}

/// Where a function will find its return address and its caller's frame pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Exit {
    top: Slot,
    frame_pointer: Saved,
}

/// `code` begins at the address `start`, and `at` is the next instruction to run.
pub(super) fn read_rule(code: &[u8], start: u64, at: u64, was_interrupted: bool) -> Rule {
    let first = Exit { top: Slot { base: STACK_POINTER, offset: 0 }, frame_pointer: Saved::InRegister };
    let mut paths = vec![(at, first, (!was_interrupted).then_some(first.top))];
    let (mut seen, mut factory, mut is_certain) = (FxHashSet::default(), InstructionInfoFactory::new(), true);
    while let Some((at, mut exit, mut at_call)) = paths.pop() {
        let Some(rest) = at.checked_sub(start).and_then(|offset| code.get(offset as usize..)) else {
            is_certain = false;
            continue;
        };
        for it in Decoder::with_ip(64, rest, at, 0)
            .into_iter()
            .take_while(|it| seen.insert(it.ip()) && seen.len() < MOST_INSTRUCTIONS)
        {
            // After a call that never returns, another function follows. The stack's alignment gives that away.
            let is_aligned = |past| {
                at_call.is_none_or(|it: Slot| it.base != exit.top.base || (exit.top.offset - it.offset) & 15 == past)
            };
            match it.flow_control() {
                FlowControl::Return if is_aligned(8) && (exit.top.base == FRAME_POINTER || exit.top.offset >= 0) => {
                    return Rule::Read(exit);
                }
                FlowControl::ConditionalBranch => paths.push((it.near_branch_target(), exit, at_call)),
                FlowControl::UnconditionalBranch => {
                    paths.push((it.near_branch_target(), exit, at_call));
                    break;
                }
                _ if it.mnemonic() == Mnemonic::Syscall => {}
                FlowControl::Call | FlowControl::IndirectCall if is_aligned(0) => at_call = Some(exit.top),
                FlowControl::Next if it.mnemonic() == Mnemonic::Hlt => break,
                FlowControl::Next if exit.follow(&it, &mut factory).is_some() => {}
                flow => {
                    is_certain &= !matches!(flow, FlowControl::Next | FlowControl::IndirectBranch);
                    break;
                }
            }
        }
    }
    if is_certain && seen.len() < MOST_INSTRUCTIONS { Rule::NeverReturns } else { Rule::Unknown }
}

impl Exit {
    /// `None` where the stack pointer is lost.
    fn follow(&mut self, it: &Instruction, factory: &mut InstructionInfoFactory) -> Option<()> {
        let is_immediate = matches!(it.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
        let amount =
            if is_immediate { it.immediate(1).cast_signed() } else { it.memory_displacement64().cast_signed() };
        let frame = match self.frame_pointer {
            Saved::InRegister => Some(Slot { base: FRAME_POINTER, offset: 0 }),
            Saved::Pushed(_, value) => value,
            _ => None,
        };
        let is_plain = it.memory_index() == Register::None;
        match (it.mnemonic(), it.op0_register(), it.op1_register(), it.memory_base(), self.frame_pointer) {
            (Mnemonic::Leave, ..) => {
                self.top = frame?;
                self.pop_frame_pointer();
            }
            (Mnemonic::Pop, Register::RBP, ..) => self.pop_frame_pointer(),
            (Mnemonic::Push, Register::RBP, .., Saved::InRegister) => {
                self.top.offset -= 8;
                self.frame_pointer = Saved::Pushed(self.top, None);
            }
            (Mnemonic::Mov, Register::RBP, Register::RSP, _, Saved::Pushed(slot, _)) => {
                self.frame_pointer = Saved::Pushed(slot, Some(self.top));
            }
            (Mnemonic::Mov, Register::RSP, Register::RBP, ..) => self.top = frame?,
            (Mnemonic::Add, Register::RSP, ..) if is_immediate => self.top.offset += amount,
            (Mnemonic::Sub, Register::RSP, ..) if is_immediate => self.top.offset -= amount,
            (Mnemonic::Lea, Register::RSP, _, Register::RSP, _) if is_plain => self.top.offset += amount,
            (Mnemonic::Lea, Register::RSP, _, Register::RBP, _) if is_plain => {
                self.top = Slot { offset: frame?.offset + amount, ..frame? };
            }
            _ if it.is_stack_instruction() => self.top.offset += i64::from(it.stack_pointer_increment()),
            _ => {
                let used = factory.info(it).used_registers().iter();
                for written in used.filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead)) {
                    match (written.register().full_register(), self.frame_pointer) {
                        (Register::RSP, _) => return None,
                        (Register::RBP, Saved::Pushed(slot, _)) => self.frame_pointer = Saved::Pushed(slot, None),
                        (Register::RBP, _) => self.frame_pointer = Saved::Lost,
                        _ => {}
                    }
                }
            }
        }
        Some(())
    }

    fn pop_frame_pointer(&mut self) {
        let was_pushed = matches!(self.frame_pointer, Saved::Pushed(slot, _) if slot == self.top);
        self.frame_pointer = if was_pushed { Saved::InRegister } else { Saved::At(self.top) };
        self.top.offset += 8;
    }
}

pub(super) fn by_exit(exit: &Exit, mut registers: Registers, memory: Memory) -> Option<Step> {
    let address = |Slot { base, offset }| registers.get(base)?.checked_add_signed(offset);
    let top = address(exit.top)?;
    let frame_pointer = match exit.frame_pointer {
        Saved::InRegister => registers.get(FRAME_POINTER),
        Saved::At(slot) => address(slot).and_then(|at| memory.word(at)),
        _ => None,
    };
    registers.set(PC, Some(memory.word(top)?));
    registers.set(STACK_POINTER, top.checked_add(8));
    registers.set(FRAME_POINTER, frame_pointer);
    Some(Step::Caller(registers))
}

/// The kernel's `ucontext` is at the stack pointer.
pub(super) fn interrupted_by_signal(mut registers: Registers, memory: Memory) -> Option<Step> {
    const SAVED_REGISTERS: u64 = 40;
    const ORDER: [u16; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, FRAME_POINTER, 3, 1, 0, 2, STACK_POINTER, PC];
    let start = registers.sp().checked_add(SAVED_REGISTERS)?;
    for (index, number) in (0..).zip(ORDER) {
        registers.set(number, Some(memory.word(start.checked_add(8 * index)?)?));
    }
    Some(Step::Interrupted(registers))
}

/// Code that never returns leaves no sign of its frame's size. But musl's, which starts a thread, lies just under a
/// return address that cannot be mistaken.
pub(super) fn to_thread_start<'a>(
    mut registers: Registers,
    memory: Memory,
    mut code_at: impl FnMut(u64) -> Option<Option<(&'a Binary, u64)>>,
) -> Option<Step> {
    const MOST_WORDS: u64 = 6;
    let mut is_start = |address: u64| {
        let (binary, offset) = code_at(address.checked_sub(1)?)??;
        Some(matches!(*binary.call_frames().rule(binary.address_of(offset)?, false, false), Rule::Outermost))
    };
    let mut slots = (0..MOST_WORDS).map(|index| registers.sp().wrapping_add(8 * index));
    let Some(slot) = slots.find(|&slot| memory.word(slot).and_then(&mut is_start) == Some(true)) else {
        return super::by_frame_pointer(registers, memory);
    };
    registers.set(PC, memory.word(slot));
    registers.set(STACK_POINTER, slot.checked_add(8));
    Some(Step::Caller(registers))
}

#[test]
fn a_return_address_is_found_from_any_instruction_of_a_function() {
    // push rbp; mov rbp, rsp; push rbx; sub rsp, 24; call; test eax, eax; jne back; add rsp, 24; pop rbx; pop rbp; ret
    let code = b"\x55\x48\x89\xe5\x53\x48\x83\xec\x18\xe8\0\0\0\0\x85\xc0\x75\xf7\x48\x83\xc4\x18\x5b\x5d\xc3";
    let exit = |at: u64| match read_rule(code, 100, 100 + at, true) {
        Rule::Read(Exit { top, frame_pointer }) => (top.offset, frame_pointer == Saved::InRegister),
        _ => panic!("no exit from {at}"),
    };
    assert_eq!(
        [0, 1, 5, 14, 23, 24].map(exit),
        [(0, true), (8, false), (16, false), (40, false), (8, false), (0, true)]
    );
    // call; nop; ret, where the last belongs to another function.
    assert!(matches!(read_rule(b"\xe8\0\0\0\0\x90\xc3", 0, 0, true), Rule::NeverReturns));
}
