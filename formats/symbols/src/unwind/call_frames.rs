//! A binary's rules for finding a function's caller, from `.eh_frame` or `.debug_frame`.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use gimli::{BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, ParsedEhFrameHdr, RegisterRule};
use gimli::{FrameDescriptionEntry, Section, UnwindContext, UnwindSection, Vendor};
use rustc_hash::FxHashMap;

use super::{arm, x86};
use crate::binary::data::Reader;
use crate::binary::go::{GoFrame, GoTable};

const MAX_CACHED_RULES: usize = 1 << 16;
/// The call of `rt_sigreturn`, in two spellings on x86 and one on Arm.
const SIGNAL_RETURNS: [&[u8]; 3] =
    [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05", b"\x68\x11\x80\xd2\x01\0\0\xd4"];

/// How to leave the function at one address.
pub(super) enum Rule {
    Dwarf(Row),
    /// Just after a system call in which a new thread may have begun, on a stack of its own. The row is the parent's.
    AfterClone(Row),
    /// A stub that has not touched the stack.
    Leaf,
    /// A Go function that has taken this much of the stack.
    Go(u64),
    /// A Go function that runs another on another stack, and leaves its frame pointer behind.
    ChangesStacks {
        left_goroutine: bool,
    },
    /// x86 code with no rules, which has been read up to its `ret`.
    Read(x86::Exit),
    /// 32-bit Arm code with no rules, which has been read.
    Inferred(Row),
    /// No call comes before it, so it is no return address.
    NoCall,
    /// x86 code with no rules and no `ret`.
    NeverReturns,
    /// Where a signal handler returns to, in a C library that gives it no rules.
    SignalReturn,
    /// The first function of a program, a thread or a fiber.
    Outermost,
    Unknown,
}

pub(super) struct Row {
    pub cfa: CfaRule<usize>,
    pub registers: Vec<(u16, RegisterRule<usize>)>,
    pub return_register: u16,
    pub is_signal_frame: bool,
    /// The section that holds them.
    pub expressions: Option<(Reader, gimli::Encoding)>,
}

/// Rules are cached by the file's own addresses, so that all processes share them.
pub(crate) struct CallFrames {
    bases: BaseAddresses,
    header: Option<ParsedEhFrameHdr<Reader>>,
    eh_frame: Option<Indexed<EhFrame<Reader>>>,
    debug_frame: Option<Indexed<DebugFrame<Reader>>>,
    /// With its address.
    text: Option<(u64, Reader)>,
    is_x86: bool,
    start_code: Vec<Range<u64>>,
    stubs: Vec<Range<u64>>,
    go: Option<GoTable>,
    pub(crate) arm: Option<arm::Code>,
    rules: RefCell<FxHashMap<(u64, bool, bool), Rc<Rule>>>,
}

impl CallFrames {
    /// `section` gives a section's address and bytes.
    pub(crate) fn new(
        section: impl Fn(&str) -> Option<(u64, Reader)>,
        is_x86: bool,
        start_code: Vec<Range<u64>>,
        stubs: Vec<Range<u64>>,
        go: Option<GoTable>,
        arm: Option<arm::Code>,
    ) -> Self {
        let address_bytes = if arm.is_some() { 4 } else { 8 };
        let (header, eh_frame) = (section(".eh_frame_hdr"), section(".eh_frame"));
        let address = |section: &Option<(u64, Reader)>| section.as_ref().map_or(0, |(address, _)| *address);
        let bases = BaseAddresses::default().set_eh_frame_hdr(address(&header)).set_eh_frame(address(&eh_frame));
        // The vendor only adds the instruction for signed return addresses, which x86 never has.
        let eh_frame = eh_frame.map(|(_, bytes)| EhFrame::from(bytes)).map(|mut section| {
            section.set_vendor(Vendor::AArch64);
            section.set_address_size(address_bytes);
            Indexed { section, starts: OnceCell::new() }
        });
        let debug_frame = section(".debug_frame").map(|(_, bytes)| DebugFrame::from(bytes)).map(|mut section| {
            section.set_vendor(Vendor::AArch64);
            section.set_address_size(address_bytes);
            Indexed { section, starts: OnceCell::new() }
        });
        let header = header.and_then(|(_, bytes)| EhFrameHdr::from(bytes).parse(&bases, address_bytes).ok());
        Self {
            bases,
            header,
            eh_frame,
            debug_frame,
            text: section(".text"),
            is_x86,
            start_code,
            stubs,
            go,
            arm,
            rules: RefCell::default(),
        }
    }

    /// Unless the function `was_interrupted`, the address is the last byte of a call, which says if it `is_thumb` code.
    pub(super) fn rule(&self, address: u64, was_interrupted: bool, is_thumb: bool) -> Rc<Rule> {
        let mut rules = self.rules.borrow_mut();
        if rules.len() == MAX_CACHED_RULES {
            rules.clear();
        }
        let find = || match &self.arm {
            Some(code) => self.find_arm_rule(code, address, was_interrupted, is_thumb),
            None => self.find_rule(address, was_interrupted),
        };
        rules.entry((address, was_interrupted, is_thumb)).or_insert_with(|| Rc::new(find())).clone()
    }

    fn find_arm_rule(&self, code: &arm::Code, address: u64, was_interrupted: bool, is_thumb: bool) -> Rule {
        let next = address.saturating_add((!was_interrupted).into());
        let special = (!was_interrupted).then(|| code.special_return(next, is_thumb)).flatten();
        match special.or_else(|| self.find_row(address).map(Rule::Dwarf)) {
            _ if self.stubs.iter().any(|stubs| stubs.contains(&address)) => Rule::Leaf,
            Some(rule) => rule,
            None => code.rule(next, was_interrupted, is_thumb),
        }
    }

    /// Whether these bytes are at an address.
    pub(super) fn has_code(&self, address: u64, code: &[u8]) -> bool {
        let rest = |(start, text): &(u64, Reader)| {
            Some(text.bytes().get(usize::try_from(address.checked_sub(*start)?).ok()?..)?.starts_with(code))
        };
        self.text.as_ref().and_then(rest) == Some(true)
    }

    fn find_rule(&self, address: u64, was_interrupted: bool) -> Rule {
        let next = address.saturating_add((!was_interrupted).into());
        let is_signal_return = SIGNAL_RETURNS.iter().any(|code| self.has_code(next, code));
        // `makecontext` has a fiber return to the very start of a function, where no call was made.
        let is_start = || self.function_at(next).is_some_and(|function| function.start == next);
        if !was_interrupted && !is_signal_return && !self.is_after_call(next) && is_start() {
            return Rule::Outermost;
        }
        // Go's DWARF says neither where a stack ends nor where it changes.
        match self.go.as_ref().and_then(|go| go.frame(address)) {
            Some(GoFrame::Sized(bytes)) => return Rule::Go(bytes),
            Some(GoFrame::ChangesStacks { left_goroutine }) => return Rule::ChangesStacks { left_goroutine },
            Some(GoFrame::Outermost) => return Rule::Outermost,
            None => {}
        }
        match self.find_row(address).map(Rule::Dwarf).or_else(|| self.around_clone(address)) {
            Some(rule) => rule,
            None if self.stubs.iter().any(|stubs| stubs.contains(&address)) => Rule::Leaf,
            None if self.start_code.iter().any(|code| code.contains(&address)) => Rule::Outermost,
            None if is_signal_return && self.is_x86 => Rule::SignalReturn,
            None => {
                let code = self.text.as_ref().filter(|(start, _)| self.is_x86 && *start <= address);
                match code
                    .map_or(Rule::Unknown, |(start, code)| x86::read_rule(code.bytes(), *start, next, was_interrupted))
                {
                    Rule::Unknown | Rule::NeverReturns if !was_interrupted && self.starts_thread(next) => {
                        Rule::Outermost
                    }
                    rule => rule,
                }
            }
        }
    }

    /// Whether the call before an address follows the ABI's mark of a first function: a frame pointer of zero.
    fn starts_thread(&self, return_address: u64) -> bool {
        /// The last is musl's call, which long went without the mark.
        const ARM: [&[u8]; 2] = [b"\x1d\x00\x80\xd2", b"\xe1\x03\xc1\xa8\x20\x00\x3f\xd6"];
        let (marks, most_back): (&[&[u8]], _) = if self.is_x86 { (&[b"\x31\xed"], 8) } else { (&ARM, 12) };
        marks.iter().any(|mark| (4..=most_back).any(|back| self.has_code(return_address.wrapping_sub(back), mark)))
    }

    fn is_after_call(&self, address: u64) -> bool {
        let byte = |back: u64| {
            let (start, text) = self.text.as_ref()?;
            text.bytes().get(usize::try_from(address.checked_sub(back)?.checked_sub(*start)?).ok()?).copied()
        };
        match (self.is_x86, byte(1)) {
            (_, None) => true,
            // Direct, or through a register or memory.
            (true, _) => {
                byte(5) == Some(0xe8)
                    || (2..=7)
                        .any(|back| byte(back) == Some(0xff) && byte(back - 1).is_some_and(|it| it & 0x38 == 0x10))
            }
            (false, Some(high)) => high & 0xfc == 0x94 || high & 0xfe == 0xd6,
        }
    }

    /// On x86, glibc ends the rules of `clone` at its system call, since they would be wrong for the child.
    fn around_clone(&self, address: u64) -> Option<Rule> {
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        /// From there to the parent's `ret`.
        const MOST_BYTES: u64 = 16;
        let mut near = (address.saturating_sub(MOST_BYTES).max(1)..=address).rev();
        let call = near.find(|&at| self.is_x86 && self.has_code(at, &SYSCALL) && self.find_row(at).is_none())?;
        self.find_row(call - 1).map(if call == address { Rule::Dwarf } else { Rule::AfterClone })
    }

    /// The extent of the function at an address, which `.eh_frame` has even where no symbol does.
    pub(crate) fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.eh_entry(address).filter(|entry| entry.contains(address))?;
        Some(entry.initial_address()..entry.end_address())
    }

    fn eh_entry(&self, address: u64) -> Option<FrameDescriptionEntry<Reader>> {
        let (frames, bases) = (self.eh_frame.as_ref()?, &self.bases);
        match self.header.as_ref().and_then(ParsedEhFrameHdr::table) {
            Some(table) => table.fde_for_address(&frames.section, bases, address, EhFrame::cie_from_offset).ok(),
            None => frames.entry(bases, address),
        }
    }

    pub(super) fn find_row(&self, address: u64) -> Option<Row> {
        let bases = &self.bases;
        let from_eh_frame = self.eh_frame.as_ref().and_then(|it| it.row(&self.eh_entry(address)?, bases, address));
        let from_debug_frame = || {
            let frames = self.debug_frame.as_ref()?;
            frames.row(&frames.entry(bases, address)?, bases, address)
        };
        from_eh_frame.or_else(from_debug_frame)
    }
}

struct Indexed<S> {
    section: S,
    /// Each function's address, and its entry's offset.
    starts: OnceCell<Vec<(u64, usize)>>,
}

impl<S: UnwindSection<Reader> + Section<Reader>> Indexed<S> {
    fn entry(&self, bases: &BaseAddresses, address: u64) -> Option<FrameDescriptionEntry<Reader>> {
        let starts = self.starts.get_or_init(|| {
            let (mut entries, mut starts) = (self.section.entries(bases), Vec::new());
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(entry) = partial.parse(S::cie_from_offset)
                {
                    starts.push((entry.initial_address(), entry.offset()));
                }
            }
            starts.sort_unstable();
            starts
        });
        let &(_, offset) = starts[..starts.partition_point(|&(start, _)| start <= address)].last()?;
        self.section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()
    }

    fn row(&self, entry: &FrameDescriptionEntry<Reader>, bases: &BaseAddresses, address: u64) -> Option<Row> {
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&self.section, bases, &mut context, address).ok()?;
        Some(Row {
            cfa: row.cfa().clone(),
            registers: row.registers().map(|(register, rule)| (register.0, rule.clone())).collect(),
            return_register: entry.cie().return_address_register().0,
            is_signal_frame: entry.is_signal_trampoline(),
            expressions: Some((self.section.reader().clone(), entry.cie().encoding())),
        })
    }
}
