//! The outputs that end up outside a trace's records, and where each may go.
//!
//! The command that writes them may be root's, and the manifest a stranger's. So a path comes only from a field of
//! the caller's config whose name says that it is an output, and a default is only a suffix for the trace's own name.

use std::path::PathBuf;

use hiprofiler_protos::UPSTREAM_FILE_WRITERS;
use prost_reflect::{DynamicMessage, Value};
use serde::Deserialize;

/// The fields of upstream's configs that name an output. Any manifest may declare them, so that a copy of a built-in
/// plugin loads. They count only under upstream's own names, which take a flag of their own to install.
const UPSTREAM_FIELDS: [&str; 3] = ["outfile_name", "split_outfile_name", "file_name"];
const UPSTREAM_FOLDER: &str = "/data/local/tmp";
const FIELD_PREFIX: &str = "output";
const LONGEST_VALUE: usize = 100;

/// A manifest's `[section]` table: the stream of stacks, or of perf.data's own pieces, that becomes the perf.data section.
#[derive(Debug, Clone, PartialEq, Eq, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    /// Empty for the main stream.
    pub stream: String,
    /// The config's field that names a file for a copy of the section.
    pub copy_field: String,
    /// The config's field that names a trace for the sections of all the parts of a split capture.
    pub split_copy_field: String,
}

/// One of a manifest's `[side_files.NAME]` tables: an output whose bytes go to a file of their own.
#[derive(Debug, Clone, PartialEq, Eq, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SideFile {
    /// The config's field that names the file.
    pub field: String,
    /// Its name otherwise. `{a|b}` stands for the first of those fields of the config that is set.
    pub default: String,
}

/// Where a side file goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// At this path.
    Path(PathBuf),
    /// At the trace's path, with a dot and this after it.
    BesideTrace(String),
}

impl SideFile {
    pub(crate) fn check(&self, plugin: &str) -> Result<(), String> {
        self.check_allowing(UPSTREAM_FILE_WRITERS.contains(&plugin) || UPSTREAM_FIELDS.contains(&&*self.field))
    }

    fn check_allowing(&self, any_field: bool) -> Result<(), String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.{|}".contains(&byte);
        if !self.field.is_empty() && !self.field.starts_with(FIELD_PREFIX) && !any_field {
            let field = &self.field;
            Err(format!(
                "the field {field:?} names a file that will be replaced, so it must begin with {FIELD_PREFIX:?}"
            ))
        } else if self.default.len() > 64 || self.default.starts_with('.') || !self.default.bytes().all(allowed) {
            Err(format!("the default {:?} must be a file's name, with no folder, of at most 64 bytes", self.default))
        } else {
            Ok(())
        }
    }

    /// `None` when neither the config nor the manifest names a file. Checks the rules again, since the declaration
    /// may have come from another machine.
    pub fn place(&self, plugin: &str, config: &DynamicMessage) -> Result<Option<Place>, String> {
        self.check(plugin)?;
        if let Some(path) = value_of(config, &self.field) {
            self.check_allowing(UPSTREAM_FILE_WRITERS.contains(&plugin))?;
            return Ok(Some(Place::Path(path.into())));
        } else if self.default.is_empty() {
            return Ok(None);
        }
        let harmless = |c: char| if c == '/' || c.is_control() { '_' } else { c };
        let filled = self.default.split(['{', '}']).enumerate().map(|(index, part)| match index % 2 {
            0 => part.to_owned(),
            _ => {
                let value = part.split('|').find_map(|field| value_of(config, field)).unwrap_or_default();
                value[..value.floor_char_boundary(LONGEST_VALUE)].chars().map(harmless).collect()
            }
        });
        let name: String = filled.collect();
        Ok(Some(match UPSTREAM_FILE_WRITERS.contains(&plugin) {
            true => Place::Path(format!("{UPSTREAM_FOLDER}/{name}").into()),
            false => Place::BesideTrace(name),
        }))
    }
}

/// Only what the caller wrote: a default in the plugin's schema does not count. Of a list, the first.
fn value_of(config: &DynamicMessage, field: &str) -> Option<String> {
    let value = config.get_field_by_name(field).filter(|_| config.has_field_by_name(field))?;
    let text = match value.as_list().map_or(Some(&*value), <[Value]>::first)? {
        Value::String(text) => text.clone(),
        Value::I32(number) => number.to_string(),
        Value::U32(number) => number.to_string(),
        Value::I64(number) => number.to_string(),
        Value::U64(number) => number.to_string(),
        _ => return None,
    };
    Some(text).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use prost_reflect::DescriptorPool;

    use super::*;

    fn place(plugin: &str, field: &str, default: &str, config: &str) -> Result<Option<Place>, String> {
        let pool = DescriptorPool::decode(hiprofiler_protos::UPSTREAM_DESCRIPTORS).unwrap();
        let config = DynamicMessage::parse_text_format(pool.get_message_by_name("HiperfPluginConfig").unwrap(), config);
        SideFile { field: field.into(), default: default.into() }.place(plugin, &config.unwrap())
    }

    #[test]
    fn the_callers_path_comes_before_the_default() {
        let place = |config| place("nativehook", "outfile_name", "n_{record_args|duration}.txt", config).unwrap();
        assert_eq!(place("outfile_name: '/x/y'"), Some(Place::Path("/x/y".into())));
        assert_eq!(place("duration: 7"), Some(Place::Path("/data/local/tmp/n_7.txt".into())));
        assert_eq!(place("record_args: '/../a' duration: 7"), Some(Place::Path("/data/local/tmp/n__.._a.txt".into())));
    }

    #[test]
    fn a_strangers_manifest_cannot_choose_a_path() {
        assert_eq!(place("other", "", "profile", ""), Ok(Some(Place::BesideTrace("profile".into()))));
        assert_eq!(place("other", "output_file", "", ""), Ok(None));
        assert_eq!(place("other", "outfile_name", "", ""), Ok(None));
        assert!(place("other", "outfile_name", "", "outfile_name: '/x'").unwrap_err().contains("begin with"));
        for default in ["/etc/x", "../x", "a/b", ".."] {
            assert!(place("other", "", default, "").unwrap_err().contains("no folder"));
        }
        assert!(place("other", "record_args", "", "record_args: '/bin/sh'").unwrap_err().contains("begin with"));
    }
}
