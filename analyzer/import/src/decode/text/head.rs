//! The part that every event's line has: its thread, its CPU, its time and its name.
//!
//! ```text
//! comm-tid (tgid) [cpu] flags 12.000345: name: rest                 the kernel, with or without tgid and flags
//! file: instance: comm-tid [cpu] 12.000345: (+17) name: rest        trace-cmd, and its --ts-diff
//! comm-tid 0d..2. 12.000345: name: rest                             trace-cmd -l
//! comm-tid 0d..2. 12000345us+: name: rest                           the kernel's latency-format
//! comm tid 0 1 00000002 00000005 [b71c59] 12000.345ms (+0.017ms): name: rest       the same, verbose
//! comm pid/tid [cpu] 12.000345: group:name: rest                    perf script
//! ```

use crate::queue::Context;

/// The widths to which a thread's name is padded.
const COMM_WIDTH: usize = 16;
const LATENCY_COMM_WIDTH: usize = 8;

#[derive(Debug)]
pub struct Head<'a> {
    /// With no `comm` yet.
    pub context: Context,
    pub comm: &'a str,
    pub ts: i64,
    pub name: &'a str,
    pub rest: &'a str,
}

impl<'a> Head<'a> {
    /// A thread's name may hold anything, so each colon is tried as the one after the time.
    pub fn parse(line: &'a str) -> Option<Self> {
        line.match_indices(':').take(24).find_map(|(at, _)| Self::around(&line[..at], line[at + 1..].trim_start()))
    }

    fn around(before: &'a str, after: &'a str) -> Option<Self> {
        let (comm, context, ts) = if before.ends_with("ms)") { verbose(before)? } else { usual(before)? };
        let after = after.strip_prefix("(+").and_then(|rest| rest.split_once(')')).map_or(after, |(_, rest)| rest);
        let (name, rest) = name_and_rest(after.trim_start())?;
        let comm = if matches!(comm, "<...>" | "<idle>") { "" } else { comm };
        Some(Self { context, comm, ts, name, rest })
    }
}

fn usual(text: &str) -> Option<(&str, Context, i64)> {
    let (text, time) = last_word(text)?;
    let ts = match time.trim_end_matches(['+', '!', '#', '*', '@', '$']).strip_suffix("us") {
        Some(microseconds) => whole(microseconds)?.checked_mul(1000)?,
        None => decimal(time, 9)?,
    };
    let bracketed = text.rsplit_once(']').filter(|(_, flags)| !flags.trim_start().contains(' '));
    let (task, cpu, flags, width) = match bracketed {
        Some((text, flags)) => text.rsplit_once('[').map(|(task, cpu)| (task, cpu, flags.trim_start(), COMM_WIDTH))?,
        None => {
            let (task, word) = last_word(text)?;
            let (cpu, flags) = word.split_at(word.find(|letter: char| !letter.is_ascii_digit())?);
            (task, cpu, flags, LATENCY_COMM_WIDTH)
        }
    };
    let (comm, tid, tgid) = thread(task.trim_end())?;
    Some((without_prefixes(comm, width), Context { cpu: id(cpu)?, tid, tgid, comm: 0, flags: flags_of(flags) }, ts))
}

fn verbose(mut text: &str) -> Option<(&str, Context, i64)> {
    let mut words = [""; 8];
    for word in words.iter_mut().rev() {
        (text, *word) = last_word(text)?;
    }
    let [tid, cpu, flags, _preemptions, _index, _raw_time, time, _until_next] = words;
    let context = Context { cpu: id(cpu)?, tid: id(tid)?, flags: id(flags)?, ..Context::default() };
    Some((text, context, decimal(time.strip_suffix("ms")?, 6)?))
}

/// Its name, its tid, and its tgid or 0.
fn thread(mut task: &str) -> Option<(&str, i64, i64)> {
    // perf has -1 for a thread that is gone.
    let perf_id = |digits| if digits == "-1" { Some(0) } else { id(digits) };
    if let Some((comm, ids)) = last_word(task)
        && let (pid, tid) = ids.split_once('/').unwrap_or(("0", ids))
        && let (Some(pid), Some(tid)) = (perf_id(pid), perf_id(tid))
    {
        return Some((comm, tid, pid));
    }
    let mut tgid = 0;
    if let Some((before, inside)) = task.strip_suffix(')').and_then(|task| task.rsplit_once('(')) {
        (task, tgid) = (before.trim_end(), id(inside.trim()).unwrap_or(0));
    }
    let (comm, tid) = task.rsplit_once('-')?;
    Some((comm, id(tid)?, tgid))
}

/// trace-cmd puts the names of the file and the instance before the padded name.
fn without_prefixes(mut comm: &str, width: usize) -> &str {
    while let Some((_, rest)) = comm.split_once(": ").filter(|_| comm.len() > width) {
        comm = rest.trim_start();
    }
    comm
}

fn name_and_rest(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = identifier(text);
    // With sym-offset and sym-addr, a marker begins `tracing_mark_write+0x77/0x120 <ffffffff814e1967>:`. With no
    // symbols, it begins with an address.
    if name == "tracing_mark_write" || name.starts_with('0') {
        return Some(("print", rest.split_once(':')?.1.trim_start()));
    }
    // The events of the group `syscalls` are printed as `sys_read(fd: 3)` and `sys_read -> 0x1`.
    let rest = rest.strip_prefix(':').or_else(|| (name.starts_with("sys_") && !rest.is_empty()).then_some(rest))?;
    // perf puts the group first. What it prints as `cycles:ppp:` is a sample, and no event.
    let (name, rest) = match identifier(rest) {
        ("", _) => (name, rest),
        (own, rest) if !own.bytes().all(|letter| b"ukhpPGHSDI".contains(&letter)) => (own, rest.strip_prefix(':')?),
        _ => return None,
    };
    (!name.is_empty()).then_some((name, rest.trim_start()))
}

fn identifier(text: &str) -> (&str, &str) {
    text.split_at(text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(text.len()))
}

fn last_word(text: &str) -> Option<(&str, &str)> {
    text.trim_end().rsplit_once([' ', '\t']).map(|(before, word)| (before.trim_end(), word))
}

fn id(digits: &str) -> Option<i64> {
    digits.parse::<u32>().ok().map(i64::from)
}

fn whole(digits: &str) -> Option<i64> {
    digits.parse::<u64>().ok()?.try_into().ok()
}

/// A number with a fraction, times ten to the power of `places`. Exact, which a float would not be after a hundred days.
fn decimal(text: &str, places: u32) -> Option<i64> {
    let (units, fraction) = text.split_once('.')?;
    let fraction = fraction.get(..fraction.len().min(places as usize))?;
    whole(units)?
        .checked_mul(10i64.pow(places))?
        .checked_add(whole(fraction)? * 10i64.pow(places - fraction.len() as u32))
}

/// The kernel's `common_flags`, from letters such as `dNh2`, or from the `-0x25` of `trace-cmd report -l -R`.
fn flags_of(letters: &str) -> i64 {
    if let Some(digits) = letters.strip_prefix("-0x") {
        return u8::from_str_radix(digits, 16).map_or(0, i64::from);
    }
    let letter = |at: usize| letters.as_bytes().get(at).copied().unwrap_or(b'.');
    let context = match letter(2) {
        b'h' => Context::HARD_IRQ,
        b's' => Context::SOFT_IRQ,
        b'H' => Context::HARD_IRQ | Context::SOFT_IRQ,
        b'z' | b'Z' => Context::NMI,
        _ => 0,
    };
    context | i64::from(matches!(letter(0), b'd' | b'D')) | i64::from(matches!(letter(1), b'n' | b'N')) << 2
}
