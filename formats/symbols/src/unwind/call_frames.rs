//! A binary's rules for finding a function's caller, from `.eh_frame` or `.debug_frame`.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use gimli::{BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, ParsedEhFrameHdr, RegisterRule};
use gimli::{FrameDescriptionEntry, Section, UnwindContext, UnwindSection, Vendor};
use rustc_hash::FxHashMap;

use crate::binary::data::Reader;
use crate::binary::go::{GoFrame, GoTable};

const MAX_CACHED_RULES: usize = 1 << 16;

/// How to leave the function at one address.
pub(super) enum Rule {
    Dwarf(Row),
    /// Just after a system call in which a new thread may have begun, on a stack of its own. The row is the parent's.
    AfterClone(Row),
    /// A stub that has not touched the stack.
    Leaf,
    /// A Go function that has taken this much of the stack.
    Go(u64),
    /// The entry point, which has no caller.
    Outermost,
    Unknown,
}

pub(super) struct Row {
    pub cfa: CfaRule<usize>,
    pub registers: Vec<(u16, RegisterRule<usize>)>,
    pub return_register: u16,
    pub is_signal_frame: bool,
    /// Holds the rules' expressions.
    pub section: Reader,
    pub encoding: gimli::Encoding,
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
    rules: RefCell<FxHashMap<u64, Rc<Rule>>>,
}

impl CallFrames {
    /// `section` gives a section's address and bytes.
    pub(crate) fn new(
        section: impl Fn(&str) -> Option<(u64, Reader)>,
        is_x86: bool,
        start_code: Vec<Range<u64>>,
        stubs: Vec<Range<u64>>,
        go: Option<GoTable>,
    ) -> Self {
        let (header, eh_frame) = (section(".eh_frame_hdr"), section(".eh_frame"));
        let address = |section: &Option<(u64, Reader)>| section.as_ref().map_or(0, |(address, _)| *address);
        let bases = BaseAddresses::default().set_eh_frame_hdr(address(&header)).set_eh_frame(address(&eh_frame));
        // The vendor only adds the instruction for signed return addresses, which x86 never has.
        let eh_frame = eh_frame.map(|(_, bytes)| EhFrame::from(bytes)).map(|mut section| {
            section.set_vendor(Vendor::AArch64);
            Indexed { section, starts: OnceCell::new() }
        });
        let debug_frame = section(".debug_frame").map(|(_, bytes)| DebugFrame::from(bytes)).map(|mut section| {
            section.set_vendor(Vendor::AArch64);
            Indexed { section, starts: OnceCell::new() }
        });
        let header = header.and_then(|(_, bytes)| EhFrameHdr::from(bytes).parse(&bases, 8).ok());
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
            rules: RefCell::default(),
        }
    }

    pub(super) fn rule(&self, address: u64) -> Rc<Rule> {
        let mut rules = self.rules.borrow_mut();
        if rules.len() == MAX_CACHED_RULES {
            rules.clear();
        }
        rules.entry(address).or_insert_with(|| Rc::new(self.find_rule(address))).clone()
    }

    /// Whether these bytes are at an address.
    pub(super) fn has_code(&self, address: u64, code: &[u8]) -> bool {
        let rest = |(start, text): &(u64, Reader)| {
            Some(text.bytes().get(usize::try_from(address.checked_sub(*start)?).ok()?..)?.starts_with(code))
        };
        self.text.as_ref().and_then(rest) == Some(true)
    }

    fn find_rule(&self, address: u64) -> Rule {
        match self.find_row(address).map(Rule::Dwarf).or_else(|| self.around_clone(address)) {
            Some(rule) => rule,
            None if self.stubs.iter().any(|stubs| stubs.contains(&address)) => Rule::Leaf,
            None if let Some(frame) = self.go.as_ref().and_then(|go| go.frame(address)) => match frame {
                GoFrame::Sized(bytes) => Rule::Go(bytes),
                GoFrame::Outermost => Rule::Outermost,
            },
            None if self.start_code.iter().any(|code| code.contains(&address)) => Rule::Outermost,
            None => Rule::Unknown,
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

    fn find_row(&self, address: u64) -> Option<Row> {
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
            section: self.section.reader().clone(),
            encoding: entry.cie().encoding(),
        })
    }
}
