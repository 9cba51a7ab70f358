//! Text traces: the kernel's `trace` file, bytrace's and hitrace's output, systrace's pages, trace-cmd's reports and
//! the tracepoints of `perf script`.

mod fields;
mod head;
mod lines;

use std::io::BufRead;

use anyhow::{Result, bail};
use hiprofiler_columns::{NULL, Type, Word, mixed_int, mixed_text};
use hiprofiler_reader::looks_like_event;
use hiprofiler_text::{for_terminal, truncated};

use self::fields::Field;
use self::head::Head;
use self::lines::Lines;
use super::Output;
use super::breaks::OVERFLOW;
use crate::kinds::PRINTED;
use crate::ledger::Skip;
use crate::queue::Context;

const SOURCE: &str = "text";
/// How the lines begin that trace-cmd adds of its own.
const REMARKS: [&str; 7] =
    ["cpus=", "CPU ", "version = ", "Average wakeup", "Maximum Latency", "Minimum Latency", "RT task timings"];
const WHAT_IS_READ: &str = "An event's line needs its thread, its CPU, its time in seconds and its name. So record \
    with a clock such as boot or local, and print without the options raw, hex, bin and nocontext-info. Of a function \
    tracer nothing is read, and for perf's samples give perf.data itself";

pub fn read(part: &str, text: &mut dyn BufRead, out: &mut Output) -> Result<()> {
    let (part, mut lines) = (for_terminal(part), Lines::new(text));
    let mut reader = Reader { out, words: Vec::new(), has_events: false, is_among_events: false };
    let mut first_unread = None;
    while let Some(line) = lines.next()? {
        let is_comment = line.is_empty() || line.starts_with('#');
        if reader.line(line).is_none() {
            reader.out.skip(SOURCE, Skip::Invalid, "lines", "they are not events as the kernel prints them");
            if first_unread.is_none() {
                let start = for_terminal(truncated(line, 120)).into_owned();
                first_unread = Some((lines.number, start));
            }
        } else if !lines.is_ended && reader.is_among_events && !is_comment {
            let warning = "has no line ending: if the file was cut, its last value is wrong";
            reader.out.facts.ledger.warn(format!("line {} of {part} {warning}", lines.number));
        }
        if lines.is_cut() && reader.is_among_events && !is_comment {
            reader.out.skip(SOURCE, Skip::Unsupported, "ends of lines", "they are over 64 KiB");
        }
        reader.out.check()?;
    }
    match first_unread {
        Some((number, start)) if !reader.has_events => {
            bail!("{part} has no event that can be read: line {number} is `{start}`. {WHAT_IS_READ}")
        }
        Some((number, _)) => out.facts.ledger.warn(format!("line {number} of {part} is the first that cannot be read")),
        None => {}
    }
    Ok(())
}

struct Reader<'a> {
    out: &'a mut Output,
    words: Vec<Word>,
    has_events: bool,
    /// False in a tool's banner, and in the page around a systrace. What is no event there is not missed.
    is_among_events: bool,
}

impl Reader<'_> {
    fn line(&mut self, line: &str) -> Option<()> {
        if let Some(head) = Head::parse(line) {
            self.is_among_events = true;
            return self.event(head);
        }
        let latency_counts = || line.strip_prefix("# latency:")?.split_once('#');
        if let Some((_, counts)) = line.split_once("entries-in-buffer/entries-written:").or_else(latency_counts) {
            let (kept, written) = counts.trim_start().split([' ', ',']).next()?.split_once('/')?;
            let lost = written.parse::<u64>().ok()?.saturating_sub(kept.parse().ok()?);
            self.out.facts.ledger.lose(SOURCE, Some(lost), "events", OVERFLOW);
            // Each CPU's ring has then kept another length of time.
            if lost > 0 {
                self.out.interrupt(SOURCE, OVERFLOW);
            }
        } else if let Some((cpu, count)) = loss_in(line) {
            self.out.facts.ledger.lose(SOURCE, count, "events", OVERFLOW);
            self.out.overflow(SOURCE, cpu);
        } else if line.starts_with("# tracer:") || line.starts_with("</script>") {
            self.is_among_events = line.starts_with('#');
        } else if line.starts_with("=> ") || line.ends_with("stack trace>") {
            self.out.skip(SOURCE, Skip::Unsupported, "lines", "call stacks are not read from text");
        } else if !line.is_empty() && !line.starts_with('#') && (self.is_among_events || looks_like_event(line)) {
            let is_remark = |text: &str| REMARKS.iter().any(|start| text.starts_with(start));
            return (is_remark(line) || line.split_once(": ").is_some_and(|(_, rest)| is_remark(rest))).then_some(());
        }
        Some(())
    }

    fn event(&mut self, Head { context, comm, ts, name, rest: text }: Head<'_>) -> Option<()> {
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
        out.event(ts, kind, Context { comm: out.writer.text(comm), ..context }, &self.words);
        self.has_events = true;
        Some(())
    }
}

/// The CPU and the count in the kernel's `CPU:0 [LOST 12 EVENTS]` and trace-cmd's `CPU:0 [12 EVENTS DROPPED]`.
fn loss_in(line: &str) -> Option<(Word, Option<u64>)> {
    let (cpu, words) = line.split_once("CPU:")?.1.strip_suffix(']')?.split_once(" [")?;
    words.contains("EVENTS").then_some((cpu.parse().ok()?, words.split(' ').find_map(|word| word.parse().ok())))
}
