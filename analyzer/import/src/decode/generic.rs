//! The kernel events that carry their fields' names. The numbers here are those of `hiprofiler.v1.GenericEvents`.

use hiprofiler_columns::{NULL, Type, Word};

use super::Output;
use super::ftrace::{event_time, list_text};
use super::wire::{each_field, first_fields};
use crate::ledger::Skip;
use crate::queue::Context;

pub const MESSAGE: &str = "hiprofiler.v1.GenericEvents";

pub fn record(name: &str, data: &[u8], out: &mut Output) -> Option<()> {
    let [_, clock] = first_fields(data)?;
    let mut words = Vec::new();
    each_field(data, |number, value| {
        if number == 1 && event(value.bytes(), clock.bytes() == b"mono", &mut words, out).is_none() {
            out.skip(name, Skip::Invalid, "events", "they do not fit their schema, or have too many kinds or fields");
        }
        Some(())
    })
}

fn event(bytes: &[u8], is_monotonic: bool, words: &mut Vec<Word>, out: &mut Output) -> Option<()> {
    let [time, tgid, comm, tid, cpu, name, flags] = first_fields(bytes)?;
    let name = str::from_utf8(name.bytes()).ok().filter(|name| !name.is_empty())?;
    let kind = out.facts.kinds.number(name.split_once('/').map_or(name, |(_group, name)| name))?;
    words.clear();
    each_field(bytes, |number, value| {
        if number == 9 {
            let (name, column, word) = field(value.bytes(), out)?;
            let slot = out.facts.kinds.all[kind].slot(name, column)?;
            words.resize(words.len().max(slot + 1), NULL);
            words[slot] = word;
        }
        Some(())
    })?;
    let comm = out.writer.text(comm.bytes());
    let context = Context { cpu: cpu.int32(), tid: tid.int32(), tgid: tgid.int32(), comm, flags: flags.int32() };
    out.event(event_time(time.number(), is_monotonic, out), kind, context, words);
    Some(())
}

fn field<'a>(bytes: &'a [u8], out: &Output) -> Option<(&'a str, Type, Word)> {
    let (mut name, mut cell) = ("", (Type::Int, NULL));
    each_field(bytes, |number, value| {
        match number {
            1 => name = str::from_utf8(value.bytes()).ok()?,
            2 | 3 => cell = (Type::Int, value.number().cast_signed()),
            4 => cell = (Type::Text, out.writer.text(value.bytes())),
            5 => cell = (Type::Text, out.writer.text(hex::encode(value.bytes()))),
            6 | 7 => {
                let mut numbers = Vec::new();
                each_field(value.bytes(), |_, values| values.append_to(&mut numbers))?;
                cell = (Type::Text, out.writer.text(list_text(&numbers)));
            }
            _ => {}
        }
        Some(())
    })?;
    Some((name, cell.0, cell.1))
}
