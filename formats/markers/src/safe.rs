//! Changes the few markers that would abort SmartPerf's reader, and no others.

use std::borrow::Cow;

/// Slices whose names the reader takes numbers from, without checking that they are numbers.
const SLICES_WITH_NUMBERS: [&str; 4] =
    ["H:ReceiveVsync", "H:UIVsyncTask", "H:MarshRSTransactionData", "H:RSMainThread::ProcessCommandUni"];
const NUMBER_KEYS: [&str; 5] = ["now:", "expectedEnd:", "vsyncId:", "timestamp:", "vsyncID:"];

/// The text to store for what a program wrote.
///
/// It ends at the first NUL, and bytes that are not UTF-8 become U+FFFD. A begin with no name gets the name `?`, so
/// that its end still closes the right slice. A frame slice with a broken number gets `?` before its name.
pub fn make_safe(written: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(written.split(|&byte| byte == 0).next().unwrap_or_default());
    let line = text.strip_suffix('\n').unwrap_or(&text);
    let rest = match line.strip_prefix("B|") {
        Some(rest) => rest,
        None if line == "B" => "",
        None => return text,
    };
    let (pid, name) = rest.split_once('|').unwrap_or((rest, ""));
    if name.trim_end_matches(' ').is_empty() || has_broken_number(name) {
        return Cow::Owned(format!("B|{pid}|?{name}{}", &text[line.len()..]));
    }
    text
}

fn has_broken_number(name: &str) -> bool {
    if !SLICES_WITH_NUMBERS.iter().any(|slice| name.starts_with(slice)) {
        return false;
    }
    let overflows = |digits: &str| !digits.is_empty() && digits.parse::<i64>().is_err();
    let is_word = |value: &str| value.trim_start().starts_with(|first: char| first.is_alphabetic() || first == '_');
    name.split(|character: char| !character.is_ascii_digit()).any(overflows)
        || NUMBER_KEYS.iter().any(|key| name.split(key).skip(1).any(is_word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Marker;

    #[test]
    fn a_begin_without_a_name_gets_one() {
        for (written, stored) in [("B|7", "B|7|?"), ("B|7\n", "B|7|?\n"), ("B|7|", "B|7|?"), ("B\n", "B||?\n")] {
            assert_eq!(make_safe(written.as_bytes()), stored);
        }
    }

    #[test]
    fn a_frame_slice_with_a_broken_number_is_renamed() {
        for name in ["H:ReceiveVsync now:soon", "H:MarshRSTransactionData transactionFlag:[99999999999999999999,1]"] {
            assert_eq!(make_safe(format!("B|7|{name}").as_bytes()), format!("B|7|?{name}"));
        }
    }

    #[test]
    fn bytes_that_are_no_text_are_cut_or_replaced() {
        assert_eq!(make_safe(b"B|7|a\xffb\n\0junk"), "B|7|a\u{fffd}b\n");
        assert_eq!(make_safe(b"B|7\0|a"), "B|7|?");
    }

    #[test]
    fn everything_else_is_kept_as_written() {
        for text in ["B|7|H:a \n", "B|7|H:ReceiveVsync dataCount:24bytes now:2113 vsyncId:3", "E", "Boot done\n", ""] {
            assert!(matches!(make_safe(text.as_bytes()), Cow::Borrowed(kept) if kept == text), "{text:?}");
        }
    }

    proptest! {
        #[test]
        fn any_text_parses_or_not_and_every_begin_has_two_bars(text in "[BESFCGHIN]?[|0-9 \nIé\0]{0,10}") {
            let safe = make_safe(text.as_bytes());
            prop_assert!(!safe.starts_with("B|") || safe.matches('|').count() >= 2);
            prop_assert_eq!(&make_safe(safe.as_bytes()), &safe);
            if let Some(marker) = Marker::parse(&text).filter(|_| !text.contains('\0')) {
                prop_assert_eq!(Marker::parse(&safe), Some(marker));
            }
        }
    }
}
