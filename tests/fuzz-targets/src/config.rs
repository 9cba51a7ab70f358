//! The text of a capture's config.

use std::sync::LazyLock;

use hiprofiler_config::{Diagnostic, Document, decode_text, parse_message};
use hiprofiler_protos::{UPSTREAM_DESCRIPTORS, UPSTREAM_PLUGINS};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use crate::filled::filled;
use crate::{KINDS, Target, assert_safe_to_print};

/// Whatever is accepted is a message that its plugin can decode. A diagnostic is safe to print, and points into the text.
pub const TARGET: Target = Target { check, seeds };

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut pool = DescriptorPool::decode(KINDS).unwrap();
    pool.decode_file_descriptor_set(UPSTREAM_DESCRIPTORS).unwrap();
    pool
});

fn config_type(plugin: &str) -> Option<MessageDescriptor> {
    let upstream = UPSTREAM_PLUGINS.iter().find(|known| known.name == plugin);
    POOL.get_message_by_name(upstream.map_or(plugin, |known| known.config))
}

fn check(bytes: &[u8]) {
    let text = decode_text(bytes);
    let check_diagnostic = |diagnostic: &Diagnostic| {
        assert_safe_to_print(diagnostic);
        let line = text.split('\n').nth(diagnostic.line - 1).expect("the line exists");
        assert!(diagnostic.column <= line.chars().count() + 1, "{diagnostic}");
    };
    match Document::parse(bytes).and_then(|document| Ok((document.to_request(&config_type)?, document))) {
        Ok(((request, warnings), document)) => {
            warnings.iter().for_each(check_diagnostic);
            assert_eq!(document.plugin_names().len(), request.plugin_configs.len());
            for plugin in request.plugin_configs {
                if let Some(message) = config_type(&plugin.name) {
                    DynamicMessage::decode(message, plugin.config_data).expect("the plugin can decode its config");
                }
            }
        }
        Err(error) => check_diagnostic(&error),
    }
    let kinds = config_type("test.Kinds").unwrap();
    match parse_message(bytes, &kinds) {
        Ok((encoded, _)) => _ = DynamicMessage::decode(kinds, &encoded[..]).expect("what is encoded decodes"),
        Err(error) => check_diagnostic(&error),
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let fields = |plugin: &str| filled(&config_type(plugin).unwrap(), 7, 0).to_text_format();
    let capture = |plugin: &str, fields: &str| {
        format!(
            "request_id: 1 # a note\nsession_config <\n buffers: [{{ pages: 0x10 }}]\n result_file: '/a\\x41\\101\\u00e9' \"b\"\n>\n\
             plugin_configs {{\n plugin_name: \"{plugin}\"\n sample_interval: 20;\n config_data {{ {fields} }}\n}}\n"
        )
    };
    let mut texts: Vec<_> = UPSTREAM_PLUGINS.iter().map(|plugin| capture(plugin.name, &fields(plugin.name))).collect();
    let kinds = "i32: -1 text: 'a' child { level: 1 counts { key: 'a' value: 2 } } any { [a/test.Kinds] { i32: 017 } }";
    let flat = filled(&config_type("test.Kinds").unwrap(), 7, 1);
    let flat = flat.fields().filter(|(field, _)| field.kind().as_message().is_none());
    texts.push(flat.map(|(field, value)| format!("{}: {value}\n", field.name())).collect());
    texts.extend([kinds.into(), capture("test.Kinds", kinds)]);
    let utf16 = format!("\u{feff}{}", texts[0]).encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.into_iter().map(String::into_bytes).chain([utf16]).collect()
}
