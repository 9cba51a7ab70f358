//! Misbehaves as a symbol of its target's says.

use hiprofiler_sdk::unwinder::bindings::hiprofiler::unwinder::memory;
use hiprofiler_sdk::unwinder::{Ending, Memory, Process, Sample, Stack, Unwinder};

struct Bad(String);

impl Unwinder for Bad {
    fn attach(process: &Process, _memory: &Memory) -> Result<Option<Self>, String> {
        let order = process.symbols.iter().find_map(|symbol| symbol.name.strip_prefix("make_it_"));
        order.map(|order| Some(Self(order.into()))).ok_or("it is of version 0".into())
    }

    fn unwind(&mut self, _sample: &Sample, _memory: &Memory, stack: &mut Stack) -> Option<Ending> {
        match &*self.0 {
            "loop" => while std::hint::black_box(true) {},
            "pry" => _ = memory::read(1, &[]),
            "probe" => _ = hiprofiler_sdk::host::now(),
            "invent" => stack.add_native(1000..1001),
            _ => panic!("as ordered"),
        }
        Some(Ending::AsNative)
    }
}

hiprofiler_sdk::export_unwinder!(Bad);
