//! Unwinds the interpreter in `toy.c`.

use hiprofiler_sdk::unwinder::{Cache, Ending, Function, Link, Memory, Process, Sample, Stack, Unwinder, number};

struct Toy(Cache<Function>);

impl Unwinder for Toy {
    fn attach(process: &Process, memory: &Memory) -> Result<Option<Self>, String> {
        let running = process.symbol("toy_running").ok_or("it has no toy_running")?;
        // The variable, and then each frame, whose first word is its caller.
        let links = [8, 16].map(|bytes| Link { offset: 0, bytes, next: 0 });
        memory.watch(0, running.address, &links, None);
        Ok(Some(Self(Cache::default())))
    }

    fn unwind(&mut self, sample: &Sample, memory: &Memory, stack: &mut Stack) -> Option<Ending> {
        let Some(frames) = sample.copied.get(1..) else { return Some(Ending::Unwatched) };
        for frame in frames {
            let address = number(&frame.bytes, 8, 8)?;
            let function = self.0.get(memory, address, || {
                let name = memory.text(memory.word(address, 0)?)?;
                Some((Function { name, file: "recipe.toy".into() }, [(address, 8)]))
            })?;
            stack.add(&function, 0);
        }
        stack.add_native(0..sample.frames.len());
        Some(Ending::AsNative)
    }
}

hiprofiler_sdk::export_unwinder!(Toy);
