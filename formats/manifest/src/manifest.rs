//! A plugin's `plugin.toml`, which is embedded in its file as it was written.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Capabilities, Presets, Section, SideFile};

/// The manifest's name in a plugin's source folder.
pub const MANIFEST_FILE: &str = "plugin.toml";

const NEWEST_FORMAT: u32 = 1;
const MAX_STREAMS: usize = 16;
const MAX_SYMBOLS: usize = 64;
const SECTION_MESSAGES: [&str; 2] = ["hiprofiler.v1.Stacks", "hiprofiler.v1.PerfDataPiece"];

/// Who a plugin is and what it needs.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The version of this format.
    pub format: u32,
    /// Also the name of its records.
    pub name: String,
    /// The author's own version.
    pub version: String,
    /// What it records, in one line.
    #[serde(default)]
    pub description: String,
    /// The usual size of a record, in bytes. Upstream calls it `resultBufferSizeHint`.
    #[serde(default = "default_buffer_size_hint")]
    pub buffer_size_hint: u32,
    /// How often it is polled when the config gives no `sample_interval`. Zero for one that only probes wake.
    #[serde(default)]
    pub sample_interval_ms: u32,
    /// Makes it an unwinder, which has no schema, outputs or presets.
    pub unwinder: Option<Unwinder>,
    /// Its messages.
    #[serde(default)]
    pub schema: Schema,
    /// The message type of each further stream, by the stream's name.
    #[serde(default)]
    pub streams: BTreeMap<String, String>,
    /// The stream that becomes the trace's perf.data section.
    pub section: Option<Section>,
    /// The outputs that go to files of their own, by name.
    #[serde(default)]
    pub side_files: BTreeMap<String, SideFile>,
    /// The configs that users can choose by name.
    #[serde(default)]
    pub presets: Presets,
    /// What it asks for.
    #[serde(default)]
    pub capabilities: Capabilities,
}

/// A manifest's `[schema]` table.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schema {
    /// The `.proto` files, relative to one of `include`. Used only by the build.
    pub files: Vec<String>,
    /// Where to look for them, relative to the manifest. Used only by the build.
    pub include: Vec<String>,
    /// The full name of the config's message.
    pub config: String,
    /// The full name of the main stream's message.
    pub result: String,
}

/// An unwinder's, which has neither a config nor records.
impl Default for Schema {
    fn default() -> Self {
        let (files, empty) = (vec!["google/protobuf/empty.proto".into()], "google.protobuf.Empty");
        Self { files, include: Vec::new(), config: empty.into(), result: empty.into() }
    }
}

/// A manifest's `[unwinder]` table.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unwinder {
    /// It knows the programs that map a binary with the first of these, and is told where all are. A name may end in `*`.
    pub symbols: Vec<String>,
}

fn default_buffer_size_hint() -> u32 {
    64 << 10
}

/// Why a manifest cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    /// It is not TOML, or has the wrong keys.
    #[error("{}", .0.to_string().trim_end())]
    Syntax(#[from] toml::de::Error),
    /// It is from a later release.
    #[error("it is in format {0}, and this hiprofiler reads up to format {NEWEST_FORMAT}: upgrade hiprofiler")]
    FromTheFuture(u32),
    /// A value is not allowed.
    #[error("{0}")]
    Invalid(String),
}

impl Manifest {
    /// Reads and checks a manifest.
    pub fn parse(text: &str) -> Result<Self, ManifestError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        // The format first: a later one's keys would be reported as mistakes.
        let Versioned { format } = toml::from_str(text)?;
        if format > NEWEST_FORMAT {
            return Err(ManifestError::FromTheFuture(format));
        }
        let manifest: Self = toml::from_str(text)?;
        if manifest.unwinder.is_none() && manifest.schema == Schema::default() {
            return Err(ManifestError::Invalid("it has no [schema] table, which names its messages".into()));
        }
        manifest.check().map_err(ManifestError::Invalid)?;
        manifest.capabilities.check()?;
        Ok(manifest)
    }

    /// Checks that a plugin may have this name. None may pass for another's config or stream, or for a receipt.
    pub fn check_name(name: &str) -> Result<(), String> {
        check_word("the name", name)?;
        if name == "hiprofiler" {
            return Err("the name \"hiprofiler\" belongs to the trace's own records: choose another".into());
        }
        Ok(())
    }

    /// Each stream's name and message type. The main stream is first, and its name is empty.
    pub fn all_streams(&self) -> impl Iterator<Item = (&str, &str)> {
        let further = self.streams.iter().map(|(name, message)| (name.as_str(), message.as_str()));
        std::iter::once(("", self.schema.result.as_str())).chain(further)
    }

    /// The names that the plugin may open: those of [`all_streams`](Self::all_streams), then its side files.
    pub fn all_outputs(&self) -> impl Iterator<Item = &str> {
        self.all_streams().map(|(stream, _)| stream).chain(self.side_files.keys().map(String::as_str))
    }

    /// The name that a stream's records have in a trace.
    pub fn record_name(&self, stream: &str) -> String {
        if stream.is_empty() { self.name.clone() } else { format!("{}.{stream}", self.name) }
    }

    fn check_section(&self, section: &Section) -> Result<(), String> {
        if !self.all_streams().any(|(stream, message)| stream == section.stream && SECTION_MESSAGES.contains(&message))
        {
            return Err(format!(
                "the section's stream {:?} must be declared, as {}",
                section.stream,
                SECTION_MESSAGES.join(" or ")
            ));
        }
        let copy = |field: &String| SideFile { field: field.clone(), default: String::new() }.check(&self.name);
        copy(&section.copy_field).and(copy(&section.split_copy_field))
    }

    fn check_side_files(&self) -> Result<(), String> {
        if self.side_files.len() > MAX_STREAMS {
            return Err(format!("it has {} side files, and the limit is {MAX_STREAMS}", self.side_files.len()));
        }
        self.side_files.iter().try_for_each(|(name, file)| match self.streams.contains_key(name) {
            true => Err(format!("{name:?} is both a stream and a side file")),
            false => check_word("the side file", name).and(file.check(&self.name)),
        })
    }

    fn check_presets(&self) -> Result<(), String> {
        if self.presets.len() > MAX_STREAMS {
            return Err(format!("it has {} presets, and the limit is {MAX_STREAMS}", self.presets.len()));
        }
        let is_line = |text: &str, most| text.len() <= most && !text.chars().any(char::is_control);
        self.presets.iter().try_for_each(|(name, preset)| {
            if preset.title.is_empty() || !is_line(&preset.title, 48) || !is_line(&preset.help, 256) {
                return Err(format!(
                    "the preset {name:?} needs a title of 1 to 48 bytes, and help of one line up to 256"
                ));
            }
            check_word("the preset", name)
        })
    }

    /// Whatever reads memory has no way to pass it on but in frames.
    fn check_kind(&self) -> Result<(), String> {
        let Capabilities { processes, memory, memory_mib, cpu_percent, .. } = self.capabilities.clone();
        let suitable = Capabilities { processes, memory, memory_mib, cpu_percent, ..Capabilities::default() };
        let has_outputs = self.all_outputs().count() > 1 || self.section.is_some() || !self.presets.is_empty();
        match &self.unwinder {
            None if memory => Err("only an unwinder may ask for `memory`: add [unwinder], or leave it out".into()),
            Some(_) if self.capabilities != suitable || has_outputs => {
                Err("an unwinder has no outputs or presets, and no capabilities but `memory`, `processes` and limits"
                    .into())
            }
            Some(Unwinder { symbols }) if !(1..=MAX_SYMBOLS).contains(&symbols.len()) => {
                Err(format!("an unwinder names from 1 to {MAX_SYMBOLS} `symbols`"))
            }
            _ => Ok(()),
        }
    }

    fn check(&self) -> Result<(), String> {
        Self::check_name(&self.name)?;
        self.check_kind()?;
        self.section.iter().try_for_each(|section| self.check_section(section))?;
        self.check_side_files()?;
        self.check_presets()?;
        self.streams.keys().try_for_each(|stream| check_word("the stream", stream))?;
        if self.streams.len() > MAX_STREAMS {
            return Err(format!("it has {} streams, and the limit is {MAX_STREAMS}", self.streams.len()));
        }
        if !(1..=32).contains(&self.version.len()) || !self.version.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!("the version {:?} must be 1 to 32 characters with no space", self.version));
        }
        if self.description.len() > 256 || self.description.chars().any(char::is_control) {
            return Err("the description must be one line of at most 256 bytes".into());
        }
        Ok(())
    }
}

fn check_word(what: &str, word: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || matches!(byte, b'-' | b'_');
    if word.len() > 48 || !word.starts_with(|first: char| first.is_ascii_lowercase()) || !word.bytes().all(allowed) {
        return Err(format!("{what} {word:?} must be a letter, then at most 47 of a-z, 0-9, `-` and `_`"));
    }
    if word.ends_with("_config") {
        return Err(format!("{what} {word:?} ends in _config, which marks a plugin's config in a trace"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str) -> Result<Manifest, ManifestError> {
        let schema = "[schema]\nfiles = []\ninclude = []\nconfig = 'C'\nresult = 'R'\n[streams]\nextra = 'E'";
        Manifest::parse(&format!("format = 1\nname = '{name}'\nversion = '1'\n{schema}"))
    }

    #[test]
    fn streams_are_named_after_the_plugin() {
        let manifest = named("psi").unwrap();
        let names: Vec<_> = manifest.all_streams().map(|(stream, _)| manifest.record_name(stream)).collect();
        assert_eq!(names, ["psi", "psi.extra"]);
    }

    #[test]
    fn no_name_can_pass_for_other_records() {
        for name in ["", "hiprofiler", "nativehook_config", "ftrace-plugin.generic", "../x", "A"] {
            assert!(matches!(named(name), Err(ManifestError::Invalid(_))), "{name}");
        }
    }

    #[test]
    fn a_later_format_is_refused_as_such() {
        assert!(matches!(Manifest::parse("format = 2\nnew_key = 1"), Err(ManifestError::FromTheFuture(2))));
    }
}
