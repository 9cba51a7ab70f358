//! Lines, words and numbers in bytes.

/// SmartPerf takes a file that holds this, anywhere near its start, for another format.
const READER_TRAP: &[u8] = b"MarkPositionJSON->";

/// The lines that are not empty.
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
}

/// The runs between ASCII white space.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// What is before and after the first `separator`.
pub fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    bytes.iter().position(|&byte| byte == separator).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

/// The key and the untrimmed value of each `Key: value` line.
pub fn fields(bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    lines(bytes).filter_map(|line| split_once(line, b':'))
}

/// The value of the first `Key: value` line with this key.
pub fn field<'a>(bytes: &'a [u8], key: &str) -> Option<&'a [u8]> {
    fields(bytes).find(|(found, _)| *found == key.as_bytes()).map(|(_, value)| value)
}

/// Each line's first word, without a colon, and the number after it: the form of meminfo, vmstat and io.
pub fn counters(bytes: &[u8]) -> impl Iterator<Item = (&[u8], u64)> {
    lines(bytes).filter_map(|line| {
        let end = line.iter().position(|byte| matches!(byte, b':' | b' '))?;
        Some((&line[..end], number(&line[end + 1..])?))
    })
}

/// The value of one of the [`counters`].
pub fn counter(bytes: &[u8], key: &str) -> Option<u64> {
    counters(bytes).find(|(found, _)| *found == key.as_bytes()).map(|(_, value)| value)
}

/// The first word, as a decimal number.
pub fn number<T: std::str::FromStr>(bytes: &[u8]) -> Option<T> {
    str::from_utf8(words(bytes).next()?).ok()?.parse().ok()
}

/// The first `N` words as numbers. Columns that an older kernel lacks are zero.
pub fn columns<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let mut words = words(bytes);
    std::array::from_fn(|_| words.next().and_then(number).unwrap_or(0))
}

/// Text for a protobuf string, which must be UTF-8: other bytes become U+FFFD. It is [`disarm`]ed too.
pub fn lossy(bytes: &[u8]) -> String {
    let mut bytes = bytes.to_vec();
    disarm(&mut bytes);
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// Changes the last byte of the text that would make a trace unreadable in SmartPerf.
#[inline]
pub fn disarm(bytes: &mut [u8]) {
    for end in READER_TRAP.len()..=bytes.len() {
        if bytes[end - 1] == b'>' && bytes[..end].ends_with(READER_TRAP) {
            bytes[end - 1] = b'_';
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_come_with_or_without_a_colon_and_a_unit() {
        let found: Vec<_> = counters(b"Active(anon):   12 kB\npgpgin 7\nVmallocTotal:34359738367 kB\nodd\n").collect();
        assert_eq!(found, [(&b"Active(anon)"[..], 12), (b"pgpgin", 7), (b"VmallocTotal", 34_359_738_367)]);
    }

    #[test]
    fn missing_columns_are_zero() {
        assert_eq!(columns(b" 1\t2\n"), [1, 2, 0]);
    }
}
