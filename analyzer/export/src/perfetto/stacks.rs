//! Interns the call stacks of one sequence.

use rustc_hash::FxHashMap;

use super::proto::packet::Data;
use super::proto::{Callstack, Frame, InternedData, InternedString, Mapping, Packet, SequenceFlags};

/// A binary's path, an address in it, and the function there.
pub type Call<'a> = (&'a str, u64, &'a str);

#[derive(Default)]
pub struct Stacks<'a> {
    binaries: FxHashMap<&'a str, i64>,
    functions: FxHashMap<&'a str, i64>,
    frames: FxHashMap<Call<'a>, i64>,
    stacks: FxHashMap<Vec<i64>, i64>,
    unwritten: InternedData,
}

impl<'a> Stacks<'a> {
    /// The id of a stack, given outermost first.
    pub fn id(&mut self, calls: impl Iterator<Item = Call<'a>>) -> i64 {
        let frame_ids: Vec<i64> = calls.map(|call| self.frame(call)).collect();
        intern(&mut self.stacks, frame_ids.clone(), |iid| self.unwritten.callstacks.push(Callstack { iid, frame_ids }))
    }

    /// A packet that may use the ids so far.
    pub fn packet(&mut self, ts: i64, data: Data) -> Packet {
        Packet {
            timestamp: Some(ts),
            sequence_flags: Some(SequenceFlags::NeedsState.into()),
            interned_data: (!self.unwritten.callstacks.is_empty()).then(|| std::mem::take(&mut self.unwritten)),
            data: Some(data),
            ..Packet::default()
        }
    }

    fn frame(&mut self, call @ (path, rel_pc, function): Call<'a>) -> i64 {
        let new = &mut self.unwritten;
        intern(&mut self.frames, call, |iid| {
            let mapping_id = intern(&mut self.binaries, path, |iid| {
                // Perfetto puts a slash before each part of a path.
                new.mapping_paths.push(InternedString { iid, str: path.trim_start_matches('/').into() });
                new.mappings.push(Mapping { iid, path_string_ids: iid });
            });
            let function_name_id = intern(&mut self.functions, function, |iid| {
                new.function_names.push(InternedString { iid, str: function.into() });
            });
            new.frames.push(Frame { iid, function_name_id, mapping_id, rel_pc });
        })
    }
}

fn intern<K: Eq + std::hash::Hash>(ids: &mut FxHashMap<K, i64>, key: K, define: impl FnOnce(i64)) -> i64 {
    let next = ids.len() as i64 + 1;
    *ids.entry(key).or_insert_with(|| {
        define(next);
        next
    })
}
