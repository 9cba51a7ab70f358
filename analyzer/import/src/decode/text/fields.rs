//! Finds the fields in what the kernel printed for an event, and names them as `.htrace` files do.

use crate::state::State;

#[derive(Debug, Clone, Copy)]
pub enum Field<'a> {
    Int(i64),
    Text(&'a str),
    /// A number if it looks like one.
    Either(&'a str),
}

use Field::{Either, Int, Text};

pub type Fields<'a> = Vec<(&'a str, Field<'a>)>;

/// Where the kernel prints a field under another name than that in its format: the event, the printed name, ours.
const RENAMED: [(&str, &str, &str); 9] = [
    ("binder_transaction", "transaction", "debug_id"),
    ("binder_transaction", "dest_node", "target_node"),
    ("binder_transaction", "dest_proc", "to_proc"),
    ("binder_transaction", "dest_thread", "to_thread"),
    ("binder_transaction_received", "transaction", "debug_id"),
    ("binder_transaction_alloc_buf", "transaction", "debug_id"),
    ("cpu_frequency_limits", "min", "min_freq"),
    ("cpu_frequency_limits", "max", "max_freq"),
    ("sched_blocked_reason", "iowait", "io_wait"),
];

/// Whether the fields say all that was printed, so that the text need not be kept.
pub fn are_whole(event: &str) -> bool {
    matches!(event, "sched_switch" | "sched_wakeup" | "sched_waking" | "sched_wakeup_new" | "print")
}

/// `None` when an event that the tables depend on is not as the kernel prints it.
pub fn parse<'a>(event: &str, text: &'a str) -> Option<Fields<'a>> {
    let text = text.trim_start_matches("[FAILED TO PARSE] ");
    let mut fields = match event {
        "sched_switch" => return switch(text),
        "sched_wakeup" | "sched_waking" | "sched_wakeup_new" => return wakeup(text),
        "task_rename" => return rename(text),
        "print" => return Some(vec![("buf", Text(marker(text)))]),
        "ipi_entry" | "ipi_exit" if text.starts_with('(') => vec![("reason", Text(text[1..].trim_end_matches(')')))],
        "workqueue_execute_start" | "workqueue_execute_end" => {
            Vec::from_iter(text.split_once("function ").map(|(_, function)| ("function", Text(function))))
        }
        "clock_set_rate" | "clock_enable" | "clock_disable" => vec![("name", Text(text.split(' ').next()?))],
        "clk_set_rate" => {
            text.split_once(' ').map(|(name, rate)| vec![("name", Text(name)), ("rate", Either(rate))])?
        }
        "sys_enter" | "sys_exit" => {
            let id = text.strip_prefix("NR ").and_then(|text| text.split(' ').next());
            let result = text.split_once(" = ").map(|(_, result)| ("ret", Either(result)));
            id.map(|id| ("id", Either(id))).into_iter().chain(result).collect()
        }
        _ => Vec::new(),
    };
    for (name, value) in pairs(text) {
        let name = RENAMED.iter().find(|rule| (rule.0, rule.1) == (event, name)).map_or(name, |rule| rule.2);
        fields.push(match name {
            "clone_flags" => (name, Int(hexadecimal(value.split(' ').next()?.trim_start_matches("0x"))?)),
            _ if name.ends_with("comm") || name.ends_with("name") => (name, Text(value)),
            _ => (name, Either(value)),
        });
    }
    Some(fields)
}

/// What was written to `trace_marker`. trace-cmd and perf put the writer's address before it, by name if they can.
fn marker(text: &str) -> &str {
    let is_writer = |writer: &str| writer.starts_with("tracing_mark_write") || writer.starts_with("0x");
    let raw = text.strip_prefix("ip=").and_then(|text| text.split_once(" buf="));
    raw.or_else(|| text.split_once(':').filter(|(writer, _)| is_writer(writer)))
        .map_or(text, |(_, buf)| buf.trim_start())
}

/// A decimal number, or a hexadecimal one after `0x`. Unsigned numbers keep their bits.
pub fn number(text: &str) -> Option<i64> {
    // The kernel's option `fields` prints `0x78 (120)`, and a truth value as `(1)`.
    let in_brackets = text.strip_suffix(')').and_then(|text| text.split_once('('));
    let is_repeated = |(before, _): &(&str, &str)| before.is_empty() || before.starts_with("0x");
    let text = in_brackets.filter(is_repeated).map_or(text, |(_, inside)| inside);
    match text.strip_prefix("0x") {
        Some(digits) => hexadecimal(digits),
        None => text.parse().ok().or_else(|| text.parse().ok().map(u64::cast_signed)),
    }
}

fn hexadecimal(digits: &str) -> Option<i64> {
    u64::from_str_radix(digits, 16).ok().map(u64::cast_signed)
}

/// Each `name=value`. A value runs up to the next name, so it may hold spaces.
fn pairs(text: &str) -> Vec<(&str, &str)> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let starts = text.match_indices('=').filter_map(|(equals, _)| {
        let before = text[..equals].trim_end_matches(is_in_name);
        let is_name =
            text[before.len()..equals].starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '_');
        (is_name && (before.is_empty() || before.ends_with([' ', '\t', ',', '[', '('])))
            .then_some((before.len(), equals))
    });
    let starts: Vec<_> = starts.collect();
    let ends = starts.iter().skip(1).map(|next| next.0).chain([text.len()]);
    let pairs = starts.iter().zip(ends).map(|(&(start, equals), end)| {
        let mut value = text[equals + 1..end].trim_end_matches([' ', '\t', ',', '[', '(']);
        for (open, close) in [('[', ']'), ('(', ')')] {
            value = value.strip_suffix(close).filter(|inner| !inner.contains(open)).unwrap_or(value);
        }
        (&text[start..equals], value)
    });
    pairs.collect()
}

/// The value after the last ` name=`, and what comes before that. Reading from the right is safe from a thread's
/// name that looks like a field.
fn take_last<'a>(text: &'a str, name: &str) -> Option<(&'a str, &'a str)> {
    let (before, after) = text.rsplit_once(name)?;
    let mut words = after.split_whitespace();
    let (first, in_brackets) = (words.next()?, words.next().filter(|word| word.starts_with('(')));
    Some((before.trim_end(), in_brackets.unwrap_or(first)))
}

/// trace-cmd's `comm:pid [prio] rest`.
fn compact_task(text: &str) -> Option<(&str, &str, &str, &str)> {
    let (task, after) = text.rsplit_once(" [")?;
    let ((comm, pid), (prio, rest)) = (task.rsplit_once(':')?, after.split_once(']')?);
    Some((comm, pid, prio, rest.trim()))
}

fn switch(text: &str) -> Option<Fields<'_>> {
    let ((prev_comm, prev_pid, prev_prio, state), (next_comm, next_pid, next_prio, _)) =
        match text.strip_prefix("prev_comm=") {
            Some(text) => {
                let (text, next_prio) = take_last(text, "next_prio=")?;
                let (text, next_pid) = take_last(text, "next_pid=")?;
                let (text, next_comm) = text.rsplit_once("next_comm=")?;
                let (text, state) = take_last(text, "prev_state=")?;
                let (text, prev_prio) = take_last(text, "prev_prio=")?;
                let (prev_comm, prev_pid) = take_last(text, "prev_pid=")?;
                ((prev_comm, prev_pid, prev_prio, state), (next_comm, next_pid, next_prio, ""))
            }
            None => text.split_once(" ==> ").and_then(|(prev, next)| compact_task(prev).zip(compact_task(next)))?,
        };
    Some(vec![
        ("prev_comm", Text(prev_comm)),
        ("prev_pid", Int(number(prev_pid)?)),
        ("prev_prio", Int(number(prev_prio)?)),
        ("prev_state", Int(number(state).or_else(|| Some(State::of_letters(state)?.bits()))?)),
        ("next_comm", Text(next_comm)),
        ("next_pid", Int(number(next_pid)?)),
        ("next_prio", Int(number(next_prio)?)),
    ])
}

fn rename(text: &str) -> Option<Fields<'_>> {
    let (text, adjustment) = take_last(text, "oom_score_adj=")?;
    let (text, new) = text.rsplit_once("newcomm=")?;
    let (text, old) = text.split_once("oldcomm=")?;
    let pid = take_last(text, "pid=").map(|(_, pid)| ("pid", Either(pid)));
    let others = [("oldcomm", Text(old.trim_end())), ("newcomm", Text(new)), ("oom_score_adj", Either(adjustment))];
    Some(pid.into_iter().chain(others).collect())
}

fn wakeup(text: &str) -> Option<Fields<'_>> {
    let (comm, pid, prio, cpu) = match text.strip_prefix("comm=") {
        Some(named) => {
            let (before, prio) = take_last(named, "prio=")?;
            let (comm, pid) = take_last(before, "pid=")?;
            (comm, pid, prio, take_last(named, "target_cpu="))
        }
        None => compact_task(text).map(|(comm, pid, prio, rest)| (comm, pid, prio, take_last(rest, "CPU:")))?,
    };
    let mut fields = vec![("comm", Text(comm)), ("pid", Int(number(pid)?)), ("prio", Int(number(prio)?))];
    fields.extend(cpu.and_then(|(_, cpu)| number(cpu)).map(|cpu| ("target_cpu", Int(cpu))));
    Some(fields)
}
