//! Where a capture's config departs from the plain text format.

use hiprofiler_config::Document;

use crate::request;

#[test]
fn each_block_is_read_with_the_schema_of_the_plugin_beside_it() {
    let config = "session_config { buffers { pages: 64 policy: FLATTEN } sample_duration: 3000 }
        # plugin_name: 'none' config_data { }
        plugin_configs { config_data { pid: 7 } name: 'cpu-plugin' }
        plugin_configs: [{ plugin_name: 'ftrace-' 'plugin' config_data: < ftrace_events: '}' > }, { name: 'x' }]";
    assert_eq!(Document::parse(config.as_bytes()).unwrap().plugin_names(), ["cpu-plugin", "ftrace-plugin", "x"]);
    let (request, warnings) = request(config).unwrap();
    assert_eq!(warnings, []);
    let session = request.session_config.unwrap();
    assert_eq!((session.buffers[0].pages, session.buffers[0].policy, session.sample_duration), (64, 1, 3000));
    let plugins: Vec<_> = request.plugin_configs.iter().map(|it| (&*it.name, &it.config_data[..])).collect();
    assert_eq!(plugins, [("cpu-plugin", &b"\x08\x07"[..]), ("ftrace-plugin", b"\x0a\x01}"), ("x", b"")]);
}

#[test]
fn a_plugin_without_a_schema_keeps_its_entry_and_gets_no_warning() {
    let (request, warnings) = request("plugin_configs { name: 'x' sample_interval: 9 config_data { a: B } }").unwrap();
    let plugin = &request.plugin_configs[0];
    assert_eq!((plugin.sample_interval, plugin.config_data.len(), warnings.len()), (9, 0, 0));
}

#[test]
fn config_data_may_be_encoded_bytes_but_not_quoted_text() {
    let with = |data: &str| request(format!("plugin_configs {{ name: 'cpu-plugin' config_data: {data} }}"));
    assert_eq!(with(r"'\010\007'").unwrap().0, with("{ pid: 7 }").unwrap().0);
    assert!(with("'pid: 7'").unwrap_err().message.contains("not an encoded `CpuConfig`"));
    assert!(with("7").unwrap_err().message.contains("takes a block"));
}

#[test]
fn a_config_of_comments_is_empty() {
    assert!(Document::parse(b"\xef\xbb\xbf # nothing\r\n").unwrap().is_empty());
    assert!(!Document::parse(b"request_id: 0").unwrap().is_empty());
}
