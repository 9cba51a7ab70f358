//! What the user reads about each mistake.

use crate::{kinds, request};

#[track_caller]
fn assert_error(config: &str, place: (usize, usize), words: &str) {
    let error = request(config).unwrap_err();
    assert!(error.message.contains(words), "{error}");
    assert_eq!((error.line, error.column), place, "{error}");
}

#[test]
fn an_error_shows_its_line_with_carets_under_the_fault() {
    let error = request("request_id: 1\nsession_config {\n\tresult_file: '渲染' sample_duration: 5s\n}").unwrap_err();
    let expected = "line 3, column 37: `5s` is not a number; write it without a unit or separators, or put quotes \
                    around it if it is text\n     result_file: '渲染' sample_duration: 5s\n";
    assert_eq!(error.to_string(), format!("{expected}{}^^", " ".repeat(42)));
}

#[test]
fn a_long_line_is_cut_around_the_fault() {
    let error = kinds(&format!("{0} i32: ? {0}", "numbers: 1 ".repeat(500))).unwrap_err().to_string();
    let [_, text, carets] = error.lines().collect::<Vec<_>>()[..] else { panic!("{error}") };
    assert!(text.len() < 140 && text.starts_with("    ...") && text.ends_with("..."), "{text}");
    assert_eq!(text.find('?'), carets.find('^'));
}

#[test]
fn pasted_characters_are_named() {
    assert_error("plugin_configs { plugin_name: “a” }", (1, 31), "curly quote");
    assert_error("plugin_configs { plugin_name: \"a” }", (1, 31), "curly quote");
    assert_error("request_id： 1", (1, 11), "full-width character as `:`");
    assert_error("session_config ｛", (1, 16), "full-width character as `{`");
    assert_error("request_id: –1", (1, 13), "dash");
    assert_error("plugin_configs { plugin_name: &quot;a&quot; }", (1, 31), "HTML");
}

#[test]
fn pasted_shell_and_other_formats_are_named() {
    assert_error("hiprofiler_cmd \\\n -c - \\\n<<CONFIG\nrequest_id: 1\nCONFIG", (1, 1), "shell command");
    assert_error("$ hiprofiler_cmd -c - <<CONFIG\n", (1, 1), "shell command");
    assert_error("<<CONFIG\nrequest_id: 1\n", (1, 1), "shell command");
    assert_error("request_id: 1\n CONFIG\n\n", (2, 1), "here-document");
    assert_error("```text\nrequest_id: 1\n```", (1, 1), "Markdown");
    assert_error("{\n \"request_id\": 1 }", (1, 1), "not JSON");
    assert_error("OHOSPROF\x01\0\0\x02", (1, 1), "binary file");
    assert_error("request_id = 1", (1, 12), "write `name: value`");
    assert_error("request_id: 1 // one", (1, 15), "starts with `#`");
    assert_error("request_id: $ID", (1, 13), "variable");
}

#[test]
fn slips_are_reported_where_they_were_made() {
    assert_error("session_config {\n buffers {\n pages: 1\n}\n", (1, 16), "`session_config` is never closed");
    assert_error("session_config { }\n}", (2, 1), "closes no block");
    assert_error("request_id:\nsession_config {}", (1, 1), "`request_id` has no value");
    assert_error("request_id:\n\n", (1, 12), "the config ends here");
    assert_error("plugin_configs { plugin_name: cpu-plugin }", (1, 31), "put quotes around `cpu-plugin`");
    assert_error("plugin_configs { plugin_name: nativehook }", (1, 31), "a name in quotes");
    assert_error("plugin_configs { sample_interval: 1 }", (1, 1), "names no plugin");
    assert_error(r"session_config { result_file: 'C:\data' }", (1, 34), r"`\d` is not a valid escape");
    assert_error("request_id: 1\nrequest_id: 2", (2, 1), "already set on line 1");
}

#[test]
fn a_wrong_value_says_what_the_field_takes() {
    let said = |text| kinds(text).unwrap_err().message;
    assert_eq!(said("u32: -1"), "`u32` takes a whole number from 0 to 4294967295, not `-1`");
    assert_eq!(said("flag: 'true'"), "`flag` takes `true` or `false`, not `'true'`; write it without quotes");
    assert_eq!(said("level: loud"), "`level` takes one of BELOW, QUIET, LOUD, not `loud`; did you mean `LOUD`?");
    assert!(said("level: 'LOUD'").ends_with("remove the quotes"));
    assert!(said("left: 0 right: ''").starts_with("`right` cannot be set together with `left` on line 1"));
}

#[test]
fn unknown_fields_are_warnings_in_line_order_with_advice() {
    let config = "pages: 1 sessionConfig {}\n\
                  session_config { pages: 2 }\n\
                  plugin_configs { plugin_name: 'cpu-plugin' plugin_nam: 'x'\n\
                  config_data { sample_interval: 5 pdi: 3 pid: 4 } }";
    let (request, warnings) = request(config).unwrap();
    assert_eq!(request.plugin_configs[0].config_data, b"\x08\x04"[..]);
    let advice: Vec<_> = warnings.iter().map(|it| (it.line, it.message.split("; ").nth(1).unwrap())).collect();
    assert!(advice[0].1.starts_with("the nearest name is"));
    let expected = [
        (1, "did you mean `session_config`?"),
        (2, "it belongs inside `buffers { }`"),
        (3, "did you mean `plugin_name`?"),
        (4, "it belongs outside this block"),
        (4, "the nearest name is `pid`"),
    ];
    assert_eq!(advice[1..], expected);
}

#[test]
fn an_unknown_enum_number_is_kept_with_a_warning() {
    let (bytes, warnings) = kinds("level: 9").unwrap();
    assert_eq!((&bytes[..], &*warnings[0].message), (&b"\x80\x01\x09"[..], "`9` is not a known value of `level`"));
}

#[test]
fn a_flood_of_warnings_is_counted() {
    let (_, warnings) = kinds(&"nothing: 1\n".repeat(250)).unwrap();
    assert_eq!((warnings.len(), &*warnings[100].message), (101, "150 more warnings from here on"));
}
