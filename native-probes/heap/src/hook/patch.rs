//! Points a target's references at the hook, and back. Every thread is stopped meanwhile.
//!
//! Two things change. A word that the loader has already filled with a function's address gets the hook's. And the
//! function's entry in its library's symbol table gets it too, so the loader itself hooks whatever it binds later:
//! lazy calls, `dlsym`, and libraries that are yet to be loaded, before their constructors run. Any part of these
//! changes leaves a working program.

use std::io;

use rustc_hash::FxHashMap;

use super::image::Import;
use super::modules::{Definition, Module};
use crate::target::Memory;

const MAX_LOADER_WORDS: usize = 1 << 16;

pub struct Function {
    pub real: u64,
    /// The offsets in the image of the word for `real`, and of the hook.
    slot: u64,
    hook: Option<u64>,
    definitions: Vec<Definition>,
    bias: u64,
}

impl Function {
    /// From a module's definitions of it. They point into the image at `base` if they have been redirected.
    pub fn new(
        memory: &Memory,
        module: &Module,
        import: &Import,
        mut definitions: Vec<Definition>,
        base: Option<u64>,
    ) -> Option<Self> {
        let address = definitions.first()?.address;
        definitions.retain(|definition| definition.address == address);
        let earlier = base.filter(|&base| (base..base + memory.image().size).contains(&address));
        let real = earlier.map_or(Ok(address), |base| memory.word(base + import.slot)).ok()?;
        let function = Self { real, slot: import.slot, hook: import.hook, definitions, bias: module.bias };
        module.span.contains(&real).then_some(function)
    }

    pub fn is_redirected(&self) -> bool {
        self.definitions[0].address != self.real
    }
}

/// Finds what the hook imports. `allocator` is the first module that defines `malloc`.
pub fn resolve(memory: &Memory, modules: &[Module], allocator: &Module, base: Option<u64>) -> Vec<Function> {
    let resolved = memory.image().imports().filter_map(|import| {
        // Another library's would call the allocator's, or belong to an allocator that is not in use.
        let is_allocators = import.name.starts_with("_Z") || ["mallinfo2", "malloc_stats_print"].contains(&import.name);
        let candidates = if is_allocators { std::slice::from_ref(allocator) } else { modules };
        let mut found = candidates.iter().map(|module| (module, module.definitions(memory, import.name)));
        let (module, definitions) = found.find(|(_, definitions)| !definitions.is_empty())?;
        // A daemon that was killed has left its changes.
        Function::new(memory, module, &import, definitions, base)
    });
    resolved.collect()
}

pub fn apply(memory: &Memory, modules: &[Module], functions: &[Function], base: u64, loader: u64) -> io::Result<()> {
    functions.iter().try_for_each(|function| memory.set_word(base + function.slot, function.real))?;
    redirect(memory, modules, functions, loader, |real, hook| (real, base + hook))
}

pub fn revert(memory: &Memory, modules: &[Module], functions: &[Function], base: u64, loader: u64) -> io::Result<()> {
    redirect(memory, modules, functions, loader, |real, hook| (base + hook, real))
}

/// `change` gives the old address and the new one, from a function's address and its hook's offset.
fn redirect(
    memory: &Memory,
    modules: &[Module],
    functions: &[Function],
    loader: u64,
    change: impl Fn(u64, u64) -> (u64, u64),
) -> io::Result<()> {
    // Names for one function share one hook, so that pointers to them stay equal.
    let mut changes = FxHashMap::default();
    for (function, hook) in functions.iter().filter_map(|function| Some((function, function.hook?))) {
        let (old, new) = change(function.real, hook);
        let new = *changes.entry(old).or_insert(new);
        for definition in &function.definitions {
            memory.set_word(definition.value_place, new.wrapping_sub(function.bias))?;
        }
    }
    let size = memory.abi.word_bytes() as usize;
    for module in modules {
        let mut places = module.references(memory);
        if module.span.contains(&loader) {
            // glibc's loader looks the allocator up by itself, and keeps it here.
            let kept = &module.read_only_after_relocation;
            places.extend((kept.start & !7..kept.end).step_by(size).take(MAX_LOADER_WORDS));
        }
        for places in places.chunk_by(|one, next| one / 4096 == next / 4096) {
            let Ok(page) = memory.words(places[0] & !4095, 4096 / size) else { continue };
            for &place in places {
                if let Some(&new) = changes.get(&page[place as usize % 4096 / size]) {
                    memory.set_word(place, new)?;
                }
            }
        }
    }
    Ok(())
}
