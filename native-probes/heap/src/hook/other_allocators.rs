//! Hooks each allocator beyond the first with a set of hooks of its own, and finds the calls that no hook can see.

use std::io;

use rustc_hash::FxHashSet;

use super::modules::Module;
use super::patch::{self, Function};
use crate::abi::Abi;
use crate::target::{Area, Memory};

/// As in `other_allocators.c`.
const SETS: usize = 15;
const MAX_SEARCHED_BYTES: u64 = 16 << 20;

/// Which of a program's libraries allocate out of sight.
#[derive(Default)]
pub struct BlindSpots {
    /// The modules that have been looked at, by their span.
    examined: FxHashSet<(u64, u64)>,
    /// The paths of those that are yet to be reported.
    pub found: Vec<String>,
}

/// A hooked program, with the modules of all its namespaces.
pub struct Others<'a> {
    pub memory: &'a Memory,
    pub modules: &'a [Module],
    pub base: u64,
    pub loader: u64,
}

impl Others<'_> {
    /// After the first allocator has been hooked. Every thread is stopped.
    pub fn apply(&self) -> io::Result<()> {
        if let Some(loader) = self.modules.iter().find(|module| module.span.contains(&self.loader)) {
            self.memory.set(self.base + self.memory.image().offset("loader_start"), loader.span.start)?;
            self.memory.set(self.base + self.memory.image().offset("loader_end"), loader.span.end)?;
        }
        self.each(|functions| patch::apply(self.memory, self.modules, functions, self.base, self.loader))
    }

    /// Before the first allocator is given back. Every thread is stopped.
    pub fn revert(&self) -> io::Result<()> {
        self.each(|functions| patch::revert(self.memory, self.modules, functions, self.base, self.loader))
    }

    /// While the program runs. If its loader waits, nothing is bound to a new allocator yet, so its symbols are all
    /// that must change.
    pub fn follow_loader(&self, areas: &[Area], blind_spots: &mut BlindSpots) {
        if self
            .memory
            .value::<u64>(self.base + self.memory.image().offset("is_loader_waiting"))
            .is_ok_and(|waits| waits != 0)
        {
            let _ = self.each(|functions| {
                let is_new = functions.iter().all(|function| !function.is_redirected());
                if is_new { patch::apply(self.memory, &[], functions, self.base, self.loader) } else { Ok(()) }
            });
        }
        let earlier = std::mem::take(&mut blind_spots.examined);
        for module in self.modules {
            blind_spots.examined.insert((module.span.start, module.span.end));
            if !earlier.contains(&(module.span.start, module.span.end)) && self.calls_its_own_malloc(module, areas) {
                let first = areas.iter().find(|area| area.start == module.span.start);
                blind_spots.found.extend(first.map(|area| area.path.clone()));
            }
        }
    }

    /// What the module's symbol says. The loader of glibc before 2.32 has one that it uses only while it starts.
    fn malloc_of(&self, module: &Module) -> Option<u64> {
        let definition = *module.definitions(self.memory, "malloc").first()?;
        (!module.span.contains(&self.loader)).then_some(definition.address)
    }

    fn each(&self, mut change: impl FnMut(&[Function]) -> io::Result<()>) -> io::Result<()> {
        for module in self.modules {
            let Some(set) = self.malloc_of(module).and_then(|malloc| self.set_for(malloc)) else { continue };
            // What is redirected to no hook of this set stands in for the first allocator.
            let is_ours = |address: u64| !self.is_hook(address) || self.is_of_set(address, &set);
            let functions = self.memory.image().imports_of(&set).filter_map(|import| {
                let definitions = module.definitions(self.memory, import.name);
                let is_ours = is_ours(definitions.first()?.address);
                Function::new(self.memory, module, &import, definitions, Some(self.base)).filter(|_| is_ours)
            });
            change(&functions.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn is_hook(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < self.memory.image().size
    }

    fn is_of_set(&self, address: u64, set: &str) -> bool {
        self.memory.image().imports_of(set).any(|import| import.hook == Some(address.wrapping_sub(self.base)))
    }

    /// A set stays with its allocator while that is loaded, since the program may keep pointers to its hooks.
    fn set_for(&self, malloc: u64) -> Option<String> {
        let sets = || (0..SETS).map(|set| format!("other{set}_"));
        if self.is_hook(malloc) {
            return sets().find(|set| self.is_of_set(malloc, set));
        }
        let real =
            |set: &str| self.memory.word(self.base + self.memory.image().offset(&format!("{set}real_malloc"))).ok();
        let is_unloaded = |real: u64| !self.modules.iter().any(|module| module.span.contains(&real));
        sets().find(|set| real(set) == Some(malloc)).or_else(|| sets().find(|set| real(set).is_some_and(is_unloaded)))
    }

    /// As after `-Bsymbolic`. A libc does so only from its other allocating functions, which are hooked.
    fn calls_its_own_malloc(&self, module: &Module, areas: &[Area]) -> bool {
        let is_libc = || !module.definitions(self.memory, "fopen").is_empty();
        let Some(symbol) = self.malloc_of(module).filter(|_| !is_libc()) else { return false };
        let slot = self.memory.image().slot_of(symbol.wrapping_sub(self.base));
        let malloc = slot.and_then(|slot| self.memory.word(self.base + slot).ok()).unwrap_or(symbol);
        areas.iter().filter(|area| area.is_code && module.span.contains(&area.start)).take(4).any(|area| {
            let code = self.memory.bytes(area.start, (area.end - area.start).min(MAX_SEARCHED_BYTES) as usize);
            branches_to(self.memory.abi, &code.unwrap_or_default(), malloc.wrapping_sub(area.start).cast_signed())
        })
    }
}

/// Whether the code has a direct call or jump to this offset, which is odd for Thumb code.
fn branches_to(abi: Abi, code: &[u8], offset: i64) -> bool {
    let step = if abi == Abi::X86_64 {
        1
    } else if abi == Abi::Arm && offset & 1 == 1 {
        2
    } else {
        4
    };
    let signed = |value: u32, bits: u32| i64::from((value << (32 - bits)).cast_signed() >> (32 - bits));
    code.array_windows().zip(0i64..).step_by(step).any(|(&[a, b, c, d, e], at)| {
        let word = u32::from_le_bytes([a, b, c, d]);
        let distance = match (abi, step) {
            (Abi::X86_64, _) if a & 0xfe == 0xe8 => 5 + i64::from(i32::from_le_bytes([b, c, d, e])),
            (Abi::Aarch64, _) if word >> 26 & 31 == 5 => 4 * signed(word, 26),
            (Abi::Arm, 4) if word >> 25 == 0x75 => 8 + 4 * signed(word, 24),
            (Abi::Arm, 2) if word & 0x9000_f800 == 0x9000_f000 => {
                let high = |bit: u32| (word >> bit ^ word >> 10 ^ 1) & 1;
                let halves = (word >> 10 & 1) << 23 | high(29) << 22 | high(27) << 21 | (word & 0x3ff) << 11;
                5 + 2 * signed(halves | word >> 16 & 0x7ff, 24)
            }
            _ => return false,
        };
        at + distance == offset
    })
}

#[test]
fn calls_are_found_in_each_kind_of_code() {
    // Each is at offset 4, and leads 0x1000 further.
    let calls: [(_, &[u8], _); 4] = [
        (Abi::X86_64, b"\xe8\xfb\x0f\0\0", 0x1004),
        (Abi::Aarch64, b"\0\x04\0\x94", 0x1004),
        (Abi::Arm, b"\xfe\x03\0\xeb", 0x1004),
        (Abi::Arm, b"\0\xf0\xfe\xff", 0x1005),
    ];
    for (abi, call, offset) in calls {
        let code = [&[0; 4], call, &[0; 4]].concat();
        assert!(branches_to(abi, &code, offset) && !branches_to(abi, &code, offset + 4), "{abi:?} {offset:x}");
    }
}
