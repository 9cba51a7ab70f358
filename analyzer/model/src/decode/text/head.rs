//! The part that every event's line has: `comm-tid (tgid) [cpu] flags seconds: name: rest`.

use crate::queue::Context;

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
    /// A thread's name may hold anything, so each bracket is tried as that of the CPU.
    pub fn parse(line: &'a str) -> Option<Self> {
        line.match_indices('[').take(16).find_map(|(at, _)| Self::around(&line[..at], &line[at + 1..]))
    }

    fn around(task: &'a str, after: &'a str) -> Option<Self> {
        let (cpu, after) = after.split_once(']')?;
        let (mut task, mut tgid) = (task.trim_end(), 0);
        if let Some((before, inside)) = task.strip_suffix(')').and_then(|task| task.rsplit_once('(')) {
            (task, tgid) = (before.trim_end(), number(inside.trim()).unwrap_or(0));
        }
        let (comm, tid) = task.rsplit_once('-')?;
        let (stamp, after) = after.split_once(':')?;
        let (flags, seconds) = stamp.trim_start().rsplit_once(char::is_whitespace).unwrap_or(("", stamp.trim_start()));
        let (name, rest) = name_and_rest(after.trim_start())?;
        let context = Context { cpu: number(cpu)?, tid: number(tid)?, tgid, comm: 0, flags: flags_of(flags) };
        let comm = if matches!(comm, "<...>" | "<idle>") { "" } else { comm };
        Some(Self { context, comm, ts: nanoseconds(seconds)?, name, rest })
    }
}

fn name_and_rest(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(text.len());
    let (name, rest) = text.split_at(end);
    // The events of the group `syscalls` are printed as `sys_read(fd: 3)` and `sys_read -> 0x1`.
    let rest = rest.strip_prefix(':').or_else(|| (name.starts_with("sys_") && !rest.is_empty()).then_some(rest))?;
    (!name.is_empty()).then_some((name, rest.trim_start()))
}

fn number(digits: &str) -> Option<i64> {
    digits.parse::<u32>().ok().map(i64::from)
}

/// Exact, which a float would not be after a hundred days.
fn nanoseconds(seconds: &str) -> Option<i64> {
    let (whole, fraction) = seconds.split_once('.')?;
    let fraction = fraction.get(..fraction.len().min(9))?;
    (number(whole)? * 1_000_000_000).checked_add(number(fraction)? * 10i64.pow(9 - fraction.len() as u32))
}

/// The kernel's `common_flags`, from letters such as `dNh2`.
fn flags_of(letters: &str) -> i64 {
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
