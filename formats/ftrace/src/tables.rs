//! The small text files of tracefs.

/// A CPU's `stats` file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CpuStatistics {
    /// Events that wait in the buffer.
    pub entries: u64,
    /// Events that were overwritten before they were read.
    pub overrun: u64,
    /// Events that were refused because interrupts filled the buffer in the middle of a write.
    pub commit_overrun: u64,
    /// Bytes that wait in the buffer.
    pub bytes: u64,
    /// The time of the oldest of them, to the microsecond.
    pub oldest_event_ns: u64,
    /// The time on the trace's clock, to the microsecond.
    pub now_ns: u64,
    /// Events that were refused by a full buffer that may not overwrite.
    pub dropped_events: u64,
    /// Events that have been read.
    pub read_events: u64,
}

impl CpuStatistics {
    /// Reads the file. A line that this kernel lacks counts as zero.
    pub fn parse(text: &str) -> Self {
        let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).map(str::trim);
        let count = |key: &str| value(key).and_then(|count| count.parse().ok()).unwrap_or(0);
        let time = |key: &str| {
            let (seconds, microseconds) = value(key)?.split_once('.')?;
            let whole = seconds.parse::<u64>().ok()?.checked_mul(1_000_000)?;
            whole.checked_add(microseconds.parse().ok()?)?.checked_mul(1000)
        };
        Self {
            entries: count("entries"),
            overrun: count("overrun"),
            commit_overrun: count("commit overrun"),
            bytes: count("bytes"),
            oldest_event_ns: time("oldest event ts").unwrap_or(0),
            now_ns: time("now ts").unwrap_or(0),
            dropped_events: count("dropped events"),
            read_events: count("read events"),
        }
    }

    /// Every event that no reader will see.
    pub fn lost_events(&self) -> u64 {
        self.overrun.saturating_add(self.commit_overrun).saturating_add(self.dropped_events)
    }
}

/// The thread ids and names in `saved_cmdlines`. The kernel does not escape a newline in a name, which ends it here.
pub fn saved_cmdlines(text: &[u8]) -> impl Iterator<Item = (i32, &[u8])> {
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let (tid, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
        Some((str::from_utf8(tid).ok()?.parse().ok()?, &name[1..]))
    })
}

/// The thread ids and their process ids in `saved_tgids`.
pub fn saved_tgids(text: &str) -> impl Iterator<Item = (i32, i32)> {
    text.lines()
        .filter_map(|line| line.split_once(' '))
        .filter_map(|(tid, tgid)| tid.parse().ok().zip(tgid.parse().ok()))
}

/// The addresses and texts of the kernel's constant strings in `printk_formats`.
pub fn printk_formats(text: &str) -> impl Iterator<Item = (u64, String)> {
    text.lines().filter_map(|line| {
        let (address, quoted) = line.strip_prefix("0x")?.split_once(" : \"")?;
        let text = quoted.strip_suffix('"')?.replace("\\n", "\n").replace("\\t", "\t").replace("\\\"", "\"");
        Some((u64::from_str_radix(address, 16).ok()?, text))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_tell_the_two_overruns_apart() {
        let text = "entries: 1\ncommit overrun: 3\noverrun: 20\nbytes: 4\noldest event ts:     5.000006\n\
                    now ts:  1220.495792\ndropped events: 700\nread events: 8\n";
        let statistics = CpuStatistics::parse(text);
        assert_eq!((statistics.overrun, statistics.commit_overrun, statistics.lost_events()), (20, 3, 723));
        assert_eq!((statistics.oldest_event_ns, statistics.now_ns), (5_000_006_000, 1_220_495_792_000));
    }

    #[test]
    fn saved_names_may_hold_any_bytes() {
        let names: Vec<_> = saved_cmdlines(b"1 two words\n2 \xff\n3 new\nline\n").collect();
        assert_eq!(names, [(1, &b"two words"[..]), (2, b"\xff"), (3, b"new")]);
        assert_eq!(saved_tgids("7 5\nx\n8 8\n").collect::<Vec<_>>(), [(7, 5), (8, 8)]);
    }

    #[test]
    fn constant_strings_lose_their_escapes() {
        let strings: Vec<_> = printk_formats("0xffffffff82825f24 : \"say \\\"a : b\\\"\\n\"\n").collect();
        assert_eq!(strings, [(0xffff_ffff_8282_5f24, "say \"a : b\"\n".to_owned())]);
    }
}
