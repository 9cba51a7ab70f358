//! Shows what an unwinder returns.

use std::io::{self, Write};

use hiprofiler_contract::unwinding::{Attached, Step, Unwound};
use hiprofiler_reader::json;
use serde_json::{Value, json};

/// A line of JSON for each process that it attaches to, and for each stack.
pub fn write(returned: &[u8], out: &mut dyn Write) -> io::Result<()> {
    let lines = match hiprofiler_channel::decode::<(Unwound,)>(returned) {
        Ok((Unwound { frames, stacks, .. },)) => {
            let step = |step: &Step| match *step {
                Step::Native(index) => Value::from(index),
                Step::Runtime(index) => json!(frames.get(index as usize)),
            };
            stacks
                .iter()
                .map(|it| json!({ "steps": Vec::from_iter(it.steps.iter().map(step)), "ending": it.ending }))
                .collect()
        }
        Err(_) => {
            Vec::from_iter(hiprofiler_channel::decode::<(Attached,)>(returned).map(|(it,)| json!({ "attached": it })))
        }
    };
    lines
        .iter()
        .try_for_each(|line| json::write(line, &mut *out).map_err(io::Error::other).and_then(|()| writeln!(out)))
}
