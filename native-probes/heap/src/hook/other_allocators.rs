//! Hooks each allocator beyond the first with a set of hooks of its own, and finds the calls that no hook can see.

use std::io;

use rustc_hash::FxHashSet;

use super::image::HOOK;
use super::modules::Module;
use super::patch::{self, Function};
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
            self.memory.set(self.base + HOOK.offset("loader_start"), loader.span.start)?;
            self.memory.set(self.base + HOOK.offset("loader_end"), loader.span.end)?;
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
        if self.memory.value::<u64>(self.base + HOOK.offset("is_loader_waiting")).is_ok_and(|waits| waits != 0) {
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
            let functions = HOOK.imports_of(&set).filter_map(|import| {
                let definitions = module.definitions(self.memory, import.name);
                let is_ours = is_ours(definitions.first()?.address);
                Function::new(self.memory, module, &import, definitions, Some(self.base)).filter(|_| is_ours)
            });
            change(&functions.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn is_hook(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < HOOK.size
    }

    fn is_of_set(&self, address: u64, set: &str) -> bool {
        HOOK.imports_of(set).any(|import| import.hook == Some(address.wrapping_sub(self.base)))
    }

    /// A set stays with its allocator while that is loaded, since the program may keep pointers to its hooks.
    fn set_for(&self, malloc: u64) -> Option<String> {
        let sets = || (0..SETS).map(|set| format!("other{set}_"));
        if self.is_hook(malloc) {
            return sets().find(|set| self.is_of_set(malloc, set));
        }
        let real = |set: &str| self.memory.value::<u64>(self.base + HOOK.offset(&format!("{set}real_malloc"))).ok();
        let is_unloaded = |real: u64| !self.modules.iter().any(|module| module.span.contains(&real));
        sets().find(|set| real(set) == Some(malloc)).or_else(|| sets().find(|set| real(set).is_some_and(is_unloaded)))
    }

    /// As after `-Bsymbolic`. A libc does so only from its other allocating functions, which are hooked.
    fn calls_its_own_malloc(&self, module: &Module, areas: &[Area]) -> bool {
        let is_libc = || !module.definitions(self.memory, "fopen").is_empty();
        let Some(symbol) = self.malloc_of(module).filter(|_| !is_libc()) else { return false };
        let slot = HOOK.slot_of(symbol.wrapping_sub(self.base));
        let malloc = slot.and_then(|slot| self.memory.value(self.base + slot).ok()).unwrap_or(symbol);
        areas.iter().filter(|area| area.is_code && module.span.contains(&area.start)).take(4).any(|area| {
            let code = self.memory.bytes(area.start, (area.end - area.start).min(MAX_SEARCHED_BYTES) as usize);
            branches_to(&code.unwrap_or_default(), malloc.wrapping_sub(area.start).cast_signed())
        })
    }
}

/// Whether the code has a `call` or a `jmp` to this offset.
#[cfg(target_arch = "x86_64")]
fn branches_to(code: &[u8], offset: i64) -> bool {
    code.array_windows().zip(5..).any(|(&[operation, a, b, c, d], next)| {
        operation & 0xfe == 0xe8 && next + i64::from(i32::from_le_bytes([a, b, c, d])) == offset
    })
}

/// Whether the code has a `bl` or a `b` to this offset.
#[cfg(target_arch = "aarch64")]
fn branches_to(code: &[u8], offset: i64) -> bool {
    let instructions = code.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes));
    instructions.zip(0..).any(|(word, at)| word >> 26 & 31 == 5 && 4 * (at + i64::from(word << 6 >> 6)) == offset)
}
