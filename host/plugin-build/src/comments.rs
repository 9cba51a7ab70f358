//! Keeps the comments on a config's fields, which the control page shows as help. All other source information goes,
//! since every trace embeds the schema.

use std::collections::HashSet;

use anyhow::{Context, Result};
use prost::Message;
use prost_reflect::prost_types::{FileDescriptorSet, SourceCodeInfo};
use prost_reflect::{DescriptorPool, DynamicMessage, ReflectMessage, Value};

const SOURCE_INFO: &str = "source_code_info";

/// `descriptors` is a serialized `FileDescriptorSet`, and so is the result.
pub fn keep_those_of(config: &str, descriptors: &[u8]) -> Result<Vec<u8>> {
    let fields = fields_within(config, &DescriptorPool::decode(descriptors)?);
    // By reflection, since the generated type would drop the options that make tracks.
    let mut set = DynamicMessage::decode(FileDescriptorSet::default().descriptor(), descriptors)?;
    let files = set.get_field_by_name_mut("file").and_then(Value::as_list_mut).context("the schema has no file")?;
    for file in files.iter_mut().filter_map(Value::as_message_mut) {
        let name = file.get_field_by_name("name").and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default();
        let Some(Value::Message(info)) = file.take_field_by_name(SOURCE_INFO) else { continue };
        let mut info: SourceCodeInfo = info.transcode_to()?;
        info.location.retain_mut(|location| {
            location.leading_detached_comments.clear();
            let has_comment = location.leading_comments.is_some() || location.trailing_comments.is_some();
            has_comment && fields.contains(&(name.clone(), location.path.clone()))
        });
        if !info.location.is_empty() {
            file.set_field_by_name(SOURCE_INFO, Value::Message(info.transcode_to_dynamic()));
        }
    }
    Ok(set.encode_to_vec())
}

/// The file and the path of each field of this message, and of the messages inside it.
fn fields_within(message: &str, pool: &DescriptorPool) -> HashSet<(String, Vec<i32>)> {
    let (mut found, mut waiting) = (HashSet::new(), Vec::from_iter(pool.get_message_by_name(message)));
    while let Some(message) = waiting.pop() {
        for field in message.fields() {
            if found.insert((field.parent_file().name().to_owned(), field.path().to_vec())) {
                waiting.extend(field.kind().as_message().cloned());
            }
        }
    }
    found
}

#[test]
fn only_the_configs_comments_stay_and_so_do_the_options() {
    let folder = tempfile::tempdir().unwrap();
    let source = r#"syntax = "proto3";
        import "hiprofiler/v1/tracks.proto";
        message Config {
          // Outer help.
          Config again = 1;
          Inner inner = 2;
        }
        message Inner {
          bool on = 1; // Inner help.
        }
        message Report {
          // Not for users.
          double load = 1 [(hiprofiler.v1.counter) = {}];
        }"#;
    std::fs::write(folder.path().join("a.proto"), source).unwrap();
    let mut compiler = hiprofiler_sdk_build::compiler([folder.path().to_owned()]);
    let whole = compiler.include_source_info(true).open_file("a.proto").unwrap().encode_file_descriptor_set();

    let pool = DescriptorPool::decode(&keep_those_of("Config", &whole).unwrap()[..]).unwrap();
    let locations = pool.file_descriptor_protos().flat_map(|file| &file.source_code_info).flat_map(|it| &it.location);
    let comments: Vec<_> = locations.map(|it| [it.leading_comments(), it.trailing_comments()].concat()).collect();
    assert_eq!(comments, [" Outer help.\n", " Inner help.\n"]);
    let load = pool.get_message_by_name("Report").unwrap().get_field(1).unwrap();
    assert_eq!(load.options().extensions().count(), 1);
}
