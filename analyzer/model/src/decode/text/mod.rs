//! Text traces: the kernel's `trace` file, bytrace's and hitrace's output, systrace's pages and trace-cmd's reports.

mod fields;
mod head;
mod lines;

use std::io::BufRead;

use anyhow::Result;
use hiprofiler_columns::{NULL, Type, Word, mixed_int, mixed_text};
use hiprofiler_text::for_terminal;
use rustc_hash::FxHashSet;

use self::fields::Field;
use self::head::Head;
use self::lines::Lines;
use super::Output;
use crate::kinds::PRINTED;
use crate::ledger::Skip;
use crate::queue::{Context, Item};

const SOURCE: &str = "text";
const OVERFLOW: &str = "the kernel's buffer overflowed";

pub fn read(part: &str, text: &mut dyn BufRead, out: &mut Output) -> Result<()> {
    let mut lines = Lines::new(text)?;
    let mut reader = Reader { out, words: Vec::new(), cpus_after_loss: FxHashSet::default(), is_among_events: false };
    let mut has_warned = false;
    while let Some(line) = lines.next()? {
        let is_comment = line.is_empty() || line.starts_with('#');
        if reader.line(line).is_none() {
            reader.out.skip(SOURCE, Skip::Invalid, "lines", "they are not events as the kernel prints them");
            if !std::mem::replace(&mut has_warned, true) {
                let warning =
                    format!("line {} of {} is the first that cannot be read", lines.number, for_terminal(part));
                reader.out.facts.ledger.warn(warning);
            }
        } else if !lines.is_ended && reader.is_among_events && !is_comment {
            let place = format!("line {} of {}", lines.number, for_terminal(part));
            reader
                .out
                .facts
                .ledger
                .warn(format!("{place} has no line ending: if the file was cut, its last value is wrong"));
        }
        if lines.is_cut() && reader.is_among_events && !is_comment {
            reader.out.skip(SOURCE, Skip::Unsupported, "ends of lines", "they are over 64 KiB");
        }
        reader.out.check()?;
    }
    Ok(())
}

struct Reader<'a> {
    out: &'a mut Output,
    words: Vec<Word>,
    /// The CPUs whose next event follows lost ones.
    cpus_after_loss: FxHashSet<Word>,
    /// False in a tool's banner, and in the page around a systrace. What is no event there is not missed.
    is_among_events: bool,
}

impl Reader<'_> {
    fn line(&mut self, line: &str) -> Option<()> {
        if let Some(head) = Head::parse(line) {
            self.is_among_events = true;
            return self.event(head);
        }
        if let Some((_, counts)) = line.split_once("entries-in-buffer/entries-written:") {
            let (kept, written) = counts.split_whitespace().next()?.split_once('/')?;
            let lost = written.parse::<u64>().ok()?.saturating_sub(kept.parse().ok()?);
            self.out.facts.ledger.lose(SOURCE, Some(lost), "events", OVERFLOW);
        } else if let Some((cpu, count)) = line.strip_prefix("CPU:").and_then(|line| line.split_once(" [LOST ")) {
            let count = count.split(' ').next().and_then(|count| count.parse().ok());
            self.out.facts.ledger.lose(SOURCE, count, "events", OVERFLOW);
            self.cpus_after_loss.insert(cpu.parse().ok()?);
        } else if line.starts_with("# tracer:") || line.starts_with("</script>") {
            self.is_among_events = line.starts_with('#');
        } else if self.is_among_events && !line.is_empty() && !line.starts_with('#') {
            return None;
        }
        Some(())
    }

    fn event(&mut self, head: Head<'_>) -> Option<()> {
        let (name, text) = match (head.name, head.rest.split_once("tracing_mark_write:")) {
            ("tracing_mark_write" | "0", _) => ("print", head.rest),
            ("print", Some((_, marker))) => ("print", marker.trim_start()),
            _ => (head.name, head.rest),
        };
        let mut fields = fields::parse(name, text)?;
        if !fields::are_whole(name) {
            fields.insert(0, (PRINTED, Field::Text(text)));
        }
        let out = &mut *self.out;
        let kind = out.facts.kinds.number(name)?;
        self.words.clear();
        for (name, field) in fields {
            let (column, word) = match field {
                Field::Int(number) => (Type::Int, number),
                Field::Text(text) => (Type::Text, out.writer.text(text)),
                Field::Either(text) => {
                    let number = fields::number(text).and_then(mixed_int);
                    (Type::Mixed, number.unwrap_or_else(|| mixed_text(out.writer.text(text))))
                }
            };
            // A field that finds no room is still in the printed text.
            if let Some(slot) = out.facts.kinds.all[kind].slot(name, column) {
                self.words.resize(self.words.len().max(slot + 1), NULL);
                self.words[slot] = word;
            }
        }
        let context = Context { comm: out.writer.text(head.comm), ..head.context };
        if self.cpus_after_loss.remove(&context.cpu) {
            out.queue.push(head.ts, Item::Lost { cpu: context.cpu });
        }
        out.queue.push(head.ts, Item::Event { kind, context, fields: &self.words });
        Some(())
    }
}
