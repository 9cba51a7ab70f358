//! Finds the instructions at which a call of a function can end.
//!
//! A probe in the middle of an instruction would change the program, so code is taken only if all of it decodes and
//! every branch inside it meets the start of an instruction.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};

use super::Exit;
use crate::binary::plt;
use crate::{Arch, Binary};

/// How many functions are followed through tail calls, from each probed one.
const MOST_FOLLOWED: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Branch {
    Return,
    Direct {
        to: u64,
        is_sure: bool,
    },
    /// Through a register or a table: a `switch`, or a tail call.
    Computed,
    /// Through a pointer that the loader fills in.
    Imported,
}

type Branches = Vec<(u64, Branch)>;

pub(super) struct Finder<'a> {
    binary: &'a Binary,
    arch: Arch,
    stubs: Vec<Range<u64>>,
    /// The starts of the probed functions.
    probed: BTreeSet<u64>,
    /// By a function's start.
    decoded: BTreeMap<u64, Option<Branches>>,
}

impl<'a> Finder<'a> {
    pub fn new(binary: &'a Binary, arch: Arch, probed: BTreeSet<u64>) -> Self {
        let stubs = binary.files().take(1).flat_map(|(_, file)| plt::ranges(&file)).collect();
        Self { binary, arch, stubs, probed, decoded: BTreeMap::new() }
    }

    /// By address. With `follows`, a tail call within the binary ends where the function that it calls does.
    pub fn exits(&mut self, function: Range<u64>, follows: bool) -> Option<Vec<(u64, Exit)>> {
        let (mut reached, mut exits, mut done) = (vec![function], Vec::new(), 0);
        while let Some(range) = reached.get(done).cloned() {
            done += 1;
            for (address, branch) in self.branches(&range)?.clone() {
                let exit = match branch {
                    Branch::Return => Some(Exit::Returns),
                    Branch::Imported => Some(Exit::Leaves),
                    Branch::Computed => follows.then_some(Exit::MayLeave),
                    Branch::Direct { to, is_sure } => {
                        if follows && reached.len() <= MOST_FOLLOWED && !reached.iter().any(|it| it.contains(&to)) {
                            reached.extend(self.function_at(to).filter(|callee| self.branches(callee).is_some()));
                        }
                        match reached.iter().any(|it| it.contains(&to)) {
                            true => self.probed.contains(&to).then_some(Exit::HandsOver),
                            false => Some(if is_sure { Exit::Leaves } else { Exit::MayLeave }),
                        }
                    }
                };
                exits.extend(exit.map(|exit| (address, exit)));
            }
        }
        Some(exits)
    }

    /// Where the probe of a call's start goes. The kernel ignores in silence one on an instruction that it cannot step
    /// over, and takes some vector instructions for jumps. Those that change no argument are passed.
    pub fn entry(&mut self, function: &Range<u64>) -> Option<u64> {
        let code = self.binary.bytes().get(usize::try_from(self.binary.offset_of(function.start)?).ok()?..)?;
        if self.arch == Arch::Aarch64 {
            let is_exclusive = u32::from_le_bytes(*code.first_chunk()?) & 0x3f00_0000 == 0x0800_0000;
            return (!is_exclusive).then_some(function.start);
        }
        let entry = first_steppable(code, function.start).filter(|entry| function.contains(entry))?;
        let skips_or_repeats = |to: u64| function.start < to && to <= entry;
        let branches = self.branches(function)?;
        (!branches.iter().any(|it| matches!(it.1, Branch::Direct { to, .. } if skips_or_repeats(to)))).then_some(entry)
    }

    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let named = || self.binary.symbol_at(address).map(|it| it.address..it.address.saturating_add(it.size));
        let is_stub = self.stubs.iter().any(|stubs| stubs.contains(&address));
        self.binary.call_frames().function_at(address).or_else(named).filter(|_| !is_stub)
    }

    fn branches(&mut self, function: &Range<u64>) -> Option<&Branches> {
        let decode = || {
            let offset = usize::try_from(self.binary.offset_of(function.start)?).ok()?;
            let code =
                self.binary.bytes().get(offset..)?.get(..usize::try_from(function.end - function.start).ok()?)?;
            if self.arch == Arch::X86_64 { of_x86(code, function.start) } else { of_arm(code, function.start) }
        };
        self.decoded.entry(function.start).or_insert_with(decode).as_ref()
    }
}

fn first_steppable(code: &[u8], start: u64) -> Option<u64> {
    for it in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
        let is_vector = matches!(code[(it.ip() - start) as usize], 0x62 | 0xc4 | 0xc5);
        let has_segment = matches!(it.segment_prefix(), Register::ES | Register::CS | Register::SS | Register::DS);
        let is_trap = matches!(it.mnemonic(), Mnemonic::Int3 | Mnemonic::Int | Mnemonic::Hlt | Mnemonic::INVALID);
        if !(is_vector || has_segment || is_trap || it.has_lock_prefix()) {
            return Some(it.ip());
        }
        let is_integer =
            it.op0_kind() == OpKind::Register && (Register::AL..=Register::R15).contains(&it.op0_register());
        let exchanges =
            matches!(it.mnemonic(), Mnemonic::Xadd | Mnemonic::Xchg | Mnemonic::Cmpxchg | Mnemonic::Cmpxchg16b);
        let passes = it.mnemonic() == Mnemonic::Nop || (!has_segment && !is_trap && !is_integer && !exchanges);
        passes.then_some(())?;
    }
    None
}

fn of_x86(code: &[u8], start: u64) -> Option<Branches> {
    let (mut branches, mut starts) = (Vec::new(), Vec::new());
    for it in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
        let branch = match it.mnemonic() {
            Mnemonic::INVALID => return None,
            Mnemonic::Ret => Some(Branch::Return),
            Mnemonic::Call => None,
            mnemonic if it.op_count() == 1 && it.op0_kind() == OpKind::NearBranch64 => {
                Some(Branch::Direct { to: it.near_branch64(), is_sure: mnemonic == Mnemonic::Jmp })
            }
            // `notrack` marks a switch.
            Mnemonic::Jmp if it.segment_prefix() == Register::DS => None,
            Mnemonic::Jmp if it.is_ip_rel_memory_operand() => Some(Branch::Imported),
            Mnemonic::Jmp => Some(Branch::Computed),
            _ => None,
        };
        branches.extend(branch.map(|branch| (it.ip(), branch)));
        // glibc jumps over a `lock` when it has one thread.
        starts.extend([it.ip(), it.ip() + u64::from(it.has_lock_prefix())]);
    }
    let is_astray = |to: &u64| to.wrapping_sub(start) < code.len() as u64 && starts.binary_search(to).is_err();
    (!branches.iter().any(|(_, branch)| matches!(branch, Branch::Direct { to, .. } if is_astray(to))))
        .then_some(branches)
}

fn of_arm(code: &[u8], start: u64) -> Option<Branches> {
    let mut branches = Vec::new();
    for (index, word) in (0..).zip(code.as_chunks().0.iter().copied().map(u32::from_le_bytes)) {
        let address = start.wrapping_add(4 * index);
        let direct = |lowest_bit: u32, bits: u32, is_sure| {
            let words = (word << (32 - lowest_bit - bits)).cast_signed() >> (32 - bits);
            Some(Branch::Direct { to: address.wrapping_add_signed(4 * i64::from(words)), is_sure })
        };
        let branch = match word {
            _ if word & 0xffff_fc1f == 0xd65f_0000 => Some(Branch::Return),
            _ if word & 0xffff_fc1f == 0xd61f_0000 => Some(Branch::Computed),
            // `retaa` and `braa`, which the kernel cannot probe.
            _ if word & 0xfe3f_f800 == 0xd61f_0800 => return None,
            _ if word & 0xfc00_0000 == 0x1400_0000 => direct(0, 26, true),
            _ if word & 0xff00_0000 == 0x5400_0000 || word & 0x7e00_0000 == 0x3400_0000 => direct(5, 19, false),
            _ if word & 0x7e00_0000 == 0x3600_0000 => direct(5, 14, false),
            _ => None,
        };
        branches.extend(branch.map(|branch| (address, branch)));
    }
    Some(branches)
}

#[test]
fn branches_are_found_and_code_with_data_in_it_is_refused() {
    // test %edi,%edi; jne +1; ret; jmp *%rax; notrack jmp *%rax; jmp -0x100
    let code = [0x85, 0xff, 0x75, 1, 0xc3, 0xff, 0xe0, 0x3e, 0xff, 0xe0, 0xe9, 0, 0xff, 0xff, 0xff];
    let direct = |to, is_sure| Branch::Direct { to, is_sure };
    let expected = [
        (0x1002, direct(0x1005, false)),
        (0x1004, Branch::Return),
        (0x1005, Branch::Computed),
        (0x100a, direct(0xf0f, true)),
    ];
    assert_eq!(of_x86(&code, 0x1000).unwrap(), expected);
    // A jump over one byte of data, which would swallow the `ret` and hide a false one.
    assert_eq!(of_x86(&[0xeb, 1, 0xb0, 0xc3, 0xc3], 0), None);
    assert_eq!(of_x86(&code[..14], 0x1000), None);

    // cbz w0,+8; ret; tbnz w0,#1,-8; b -16; br x16
    let code = [0x3400_0040_u32, 0xd65f_03c0, 0x370f_ffc0, 0x17ff_fffc, 0xd61f_0200].map(u32::to_le_bytes).concat();
    let found = Vec::from_iter(of_arm(&code, 0x1000).unwrap().into_iter().map(|it| it.1));
    assert_eq!(
        found,
        [direct(0x1008, false), Branch::Return, direct(0x1000, false), direct(0xffc, true), Branch::Computed]
    );
    assert_eq!(of_arm(&0xd65f_0bff_u32.to_le_bytes(), 0), None);
}
