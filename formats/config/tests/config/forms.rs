//! Every form of the text format.

use hiprofiler_config::parse_message;
use prost_reflect::DynamicMessage;

use crate::{kinds, message};

/// `written` must mean what prost-reflect's parser makes of the `plain` spelling.
#[track_caller]
fn assert_means(written: &str, plain: &str) {
    let (bytes, warnings) = kinds(written).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(warnings, []);
    let ours = DynamicMessage::decode(message("test.Kinds"), bytes.as_slice()).unwrap();
    assert_eq!(ours, DynamicMessage::parse_text_format(message("test.Kinds"), plain).unwrap(), "{written}");
}

#[test]
fn integers_in_every_radix_and_at_every_limit() {
    assert_means("i32: 0x1F i64: -0X10 u32: 017 s32: - # why\n 5", "i32: 31 i64: -16 u32: 15 s32: -5");
    assert_means("i32: -0x80000000 u64: 0xffffffffffffffff", "i32: -2147483648 u64: 18446744073709551615");
    assert_means("s64: -0x8000000000000000 sx32: -1", "s64: -9223372036854775808 sx32: -1");
}

#[test]
fn floats_with_points_exponents_suffixes_and_words() {
    assert_means("reals: [1., .5, 1e3, 1E-2, 2.5e+1f, 10F, 7, -0.25]", "reals: [1, 0.5, 1000, 0.01, 25, 10, 7, -0.25]");
    assert_means("reals: [INF, -Infinity, 1e999] single: 1e39", "reals: [inf, -inf, inf] single: inf");
    assert_eq!(kinds("single: NaN").unwrap().0[1..], f32::NAN.to_le_bytes());
}

#[test]
fn booleans_and_enums_by_word_or_number() {
    for truth in ["true", "True", "t", "1", "0x1", "01"] {
        assert_means(&format!("flag: {truth}"), "flag: true");
    }
    for falsehood in ["false", "False", "f", "0", "00"] {
        assert_means(&format!("flag: {falsehood}"), "");
    }
    assert_means("level: -1", "level: BELOW");
}

#[test]
fn strings_with_either_quote_every_escape_and_in_pieces() {
    assert_means("text: 'a\"' \"b'\"\n # between\n 'c#}'", r#"text: "a\"b'c#}""#);
    assert_means(r#"blob: "\a\b\f\n\r\t\v\?\\\'\"""#, r#"blob: "\007\010\014\012\015\011\013?\134\047\042""#);
    assert_means(r#"blob: "\0\1234\xf\x213\377""#, r#"blob: "\000S4\017!3\377""#);
    assert_means(r#"text: "\u6e32\U0001F600\ud83d\ude00" "\xc3" "\xa9""#, r#"text: "渲😀😀é""#);
}

#[test]
fn blocks_lists_and_separators() {
    assert_means("child < i32: 1; >, children: { } ; i32:2,", "child { i32: 1 } children {} i32: 2");
    assert_means("children [{ i32: 1 }, <>] children: [] children []", "children { i32: 1 } children {}");
    assert_means("numbers: 1 numbers: [0, 3] numbers: [] numbers: 4", "numbers: [1, 0, 3, 4]");
}

#[test]
fn map_entries_are_sorted_and_the_last_of_a_key_wins() {
    let written = "counts { key: 'b' value: 1 } counts: [{ value: 2 key: 'a' }, { key: 'b' value: 3 }]";
    assert_eq!(kinds(written).unwrap().0, b"\xaa\x01\x05\x0a\x01a\x10\x02\xaa\x01\x05\x0a\x01b\x10\x03");
}

#[test]
fn defaults_are_encoded_only_where_presence_is_kept() {
    assert_eq!(kinds("i32: 0 flag: false text: '' level: QUIET real: 0 numbers: []").unwrap().0, b"");
    assert_eq!(kinds("left: 0 maybe: 0 child {}").unwrap().0, b"\x8a\x01\x00\xb8\x01\x00\xc0\x01\x00");
}

#[test]
fn a_field_may_be_set_again_after_its_default() {
    assert_means("i32: 0 i32: 4", "i32: 4");
}

#[test]
fn a_reserved_name_is_skipped_without_a_warning() {
    assert_means("retired { anything: [1, 2] } i32: 1", "i32: 1");
}

#[test]
fn any_is_expanded() {
    let plain = r#"any { type_url: "example.com/a-b/test.Kinds" value: "\010\007" }"#;
    assert_means("any { [ example.com/a-b / test.Kinds ] { i32: 7 } }", plain);
}

#[test]
fn proto2_groups_extensions_required_fields_and_closed_enums() {
    let legacy = |text: &str| parse_message(text.as_bytes(), &message("test.Legacy"));
    let (bytes, _) = legacy("[test.added]: [5, 6] Extra { depth: 2 } id: 0[test.added]: 7").unwrap();
    assert_eq!(bytes, b"\x08\x00\x13\x18\x02\x14\xa0\x06\x05\xa0\x06\x06\xa0\x06\x07");
    assert_eq!(legacy("closed: ONE").unwrap_err().message, "the required field `id` is missing");
    assert_eq!(legacy("id: 1 closed: 2").unwrap_err().message, "`closed` takes one of ONE, not `2`");
}

#[test]
fn what_the_format_forbids_is_refused() {
    let numbers =
        "i32: 2147483648|u32: -0|i32: 1.0|i32: 08|i32: 0x|i32: 1flag: t|real: 0x10|real: 010|real: 1e|flag: 2";
    let strings = r"text: '\xff'|blob: '\400'|text: '\ud83d'|text: '\u12'|text: '\U00110000'|text: -'a'";
    let shapes =
        "i32 1|numbers [1]|numbers: [1,]|numbers: [[1]]|i32: [1]|child { >|child: 1|i32 {}|i32: 1,,|level: -LOUD";
    for text in [numbers, strings, shapes].iter().flat_map(|cases| cases.split('|')) {
        assert!(kinds(text).is_err(), "{text}");
    }
}

#[test]
fn nesting_stops_where_decoders_stop() {
    let nested = |depth| format!("{}{}", "child {".repeat(depth), "}".repeat(depth));
    assert!(DynamicMessage::decode(message("test.Kinds"), kinds(&nested(100)).unwrap().0.as_slice()).is_ok());
    assert_eq!(kinds(&nested(100_000)).unwrap_err().message, "blocks are nested more than 100 deep");
}
