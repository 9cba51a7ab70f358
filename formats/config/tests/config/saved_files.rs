//! A config as editors, Windows and web pages save it.

use crate::request;

const CLEAN: &str = "# 会话\nsession_config {\n  result_file: \"my 渲染.htrace\" # where\n}\nrequest_id: 1\n";

#[track_caller]
fn assert_same(saved: impl AsRef<[u8]>) {
    let clean = request(CLEAN).unwrap();
    assert_eq!(clean.0.session_config.as_ref().unwrap().result_file, "my 渲染.htrace");
    assert_eq!(request(saved).unwrap(), clean);
}

#[test]
fn a_byte_order_mark_names_the_encoding_and_others_are_refused_with_the_remedy() {
    let marked = format!("\u{feff}{CLEAN}");
    assert_same(&marked);
    assert_same(marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_same(marked.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    let unmarked: Vec<_> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [unmarked, marked.chars().map(u32::from).flat_map(u32::to_le_bytes).collect()] {
        let error = request(bytes).unwrap_err();
        assert!(error.message.contains("a config is UTF-8 text"), "{error}");
    }
}

#[test]
fn every_line_end_counts_as_one_line() {
    for line_end in ["\r\n", "\r", "\r\r\n"] {
        assert_same(CLEAN.replace('\n', line_end) + "\x1a");
        assert_eq!(request(format!("{CLEAN}?").replace('\n', line_end)).unwrap_err().line, 6);
    }
}

#[test]
fn comments_may_be_in_any_encoding_but_strings_may_not() {
    let gbk: &[u8] = b"\xbb\xe1\xbb\xb0\xc5";
    assert_same([b"# ", gbk, b"\n", CLEAN.as_bytes()].concat());
    let error = request([b"session_config { result_file: '", gbk, b"' }"].concat()).unwrap_err();
    assert!(error.message.contains("save the file as UTF-8"), "{error}");
}

#[test]
fn spaces_that_a_page_replaced_are_spaces_again() {
    assert_same(CLEAN.replace(' ', "\u{a0}"));
    assert_same(CLEAN.replace("  ", "\u{3000}\u{200b}").replace("request", "\u{feff}request"));
}

#[test]
fn a_lone_non_breaking_space_in_a_string_is_kept_with_a_warning() {
    let (request, warnings) = request(CLEAN.replace("my ", "my\u{a0}")).unwrap();
    assert_eq!(request.session_config.unwrap().result_file, "my\u{a0}渲染.htrace");
    assert!(warnings[0].message.contains("non-breaking space"));
}
