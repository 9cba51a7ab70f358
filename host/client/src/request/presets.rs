//! The presets that plugins declare, and their configs for a capture's subject.
//!
//! Ours are read from the plugins inside this program, and not from the daemon's list. So no installed plugin can take
//! one over, and they work with whatever version of a built-in plugin the daemon has.

use std::sync::LazyLock;

use hiprofiler_manifest::{Manifest, Preset};
use hiprofiler_protos::v1::Plugin;
use serde::Serialize;
use ts_rs::TS;

/// The processes to record. With none named, all of them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Subject {
    pub pids: Vec<i32>,
    /// The only threads of theirs to sample.
    pub tids: Vec<u32>,
    pub app: Option<String>,
    /// Such as `cgroup:/a`. Then `pids` are those that it has now.
    pub group: Option<String>,
    /// Whether the one pid is held before its `exec`.
    pub is_launched: bool,
}

/// One plugin's part of a preset.
pub struct Part {
    /// What users call the preset: its name, or `PLUGIN/NAME` where an installed plugin's is not the only one.
    id: String,
    name: String,
    pub plugin: String,
    pub is_built_in: bool,
    preset: Preset,
}

/// A preset as the control page shows it.
#[derive(Serialize, TS)]
#[ts(rename = "Preset")]
pub struct Summary {
    id: String,
    title: String,
    help: String,
    plugins: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum PresetError {
    #[error("there is no preset {wanted:?}. The presets are {known}")]
    Unknown { wanted: String, known: String },
    #[error("recording {0} needs processes: give -p PID, --app NAME, --cgroup PATH or -- COMMAND")]
    NeedsProcesses(String),
    #[error("recording {0} needs the ids of processes that run: give them with -p")]
    NeedsPids(String),
}

pub struct Presets(Vec<Part>);

impl Presets {
    /// Ours, and those of the installed ones among a daemon's plugins.
    pub fn new(plugins: &[Plugin]) -> Self {
        let parts_of = |plugin: &str, presets: hiprofiler_manifest::Presets, is_built_in| {
            let part = |(name, preset): (String, _)| Part {
                id: name.clone(),
                name,
                plugin: plugin.into(),
                is_built_in,
                preset,
            };
            Vec::from_iter(presets.into_iter().map(part))
        };
        let mut parts = Vec::from_iter(built_in().flat_map(|it| parts_of(&it.name, it.presets, true)));
        for plugin in plugins.iter().filter(|plugin| !plugin.built_in) {
            // A later release may have presets that this one cannot read.
            let mut presets = Preset::all_from_toml(&plugin.presets).unwrap_or_default();
            presets.retain(|name, _| !parts.iter().any(|ours| ours.plugin == plugin.name && ours.name == *name));
            parts.extend(parts_of(&plugin.name, presets, false));
        }
        let names = Vec::from_iter(parts.iter().map(|part| part.name.clone()));
        for part in parts.iter_mut().filter(|part| !part.is_built_in) {
            if names.iter().filter(|name| **name == part.name).count() > 1 {
                part.id = part.full_name();
            }
        }
        Self(parts)
    }

    /// Ours first, and then by title.
    pub fn summaries(&self) -> Vec<Summary> {
        let mut parts = Vec::from_iter(&self.0);
        parts.sort_by(|a, b| (!a.is_built_in, &a.preset.title, &a.id).cmp(&(!b.is_built_in, &b.preset.title, &b.id)));
        let summary = |parts: &[&Part]| {
            let Part { id, plugin, is_built_in, preset: Preset { title, help, .. }, .. } = parts[0];
            let title = if *is_built_in { title.clone() } else { format!("{title} ({plugin})") };
            Summary {
                id: id.clone(),
                title,
                help: help.clone(),
                plugins: parts.iter().map(|it| it.plugin.clone()).collect(),
            }
        };
        parts.chunk_by(|a, b| a.id == b.id).map(summary).collect()
    }

    /// The parts of these presets, in their order, each once.
    pub fn choose(&self, wanted: &[&str]) -> Result<Vec<&Part>, PresetError> {
        let mut chosen: Vec<&Part> = Vec::new();
        for &wanted in wanted {
            let mut parts =
                Vec::from_iter(self.0.iter().filter(|part| part.id == wanted || part.full_name() == wanted));
            if parts.is_empty() {
                let known = Vec::from_iter(self.summaries().into_iter().map(|preset| preset.id)).join(", ");
                return Err(PresetError::Unknown { wanted: wanted.into(), known });
            }
            parts.retain(|part| !chosen.iter().any(|earlier| std::ptr::eq(*earlier, *part)));
            chosen.extend(parts);
        }
        let all = chosen.clone();
        chosen.retain(|part| !all.iter().any(|it| it.plugin == part.plugin && it.preset.replaces.contains(&part.name)));
        Ok(chosen)
    }
}

impl Part {
    /// The inside of its plugin's `config_data` block.
    pub fn config(&self, subject: &Subject) -> Result<String, PresetError> {
        let Preset { config, for_system, for_pids, for_name, for_group, for_launch, .. } = &self.preset;
        let is_system =
            subject.pids.is_empty() && subject.tids.is_empty() && subject.app.is_none() && subject.group.is_none();
        let named = [(&subject.app, for_name, "$name"), (&subject.group, for_group, "$group")];
        let named = named
            .into_iter()
            .find_map(|(name, text, mark)| Some(text.as_ref()?.replace(mark, &quoted(name.as_ref()?))));
        let aim = match (named, for_pids, for_system) {
            (Some(text), _, _) => text,
            (_, _, Some(text)) if is_system => text.clone(),
            (_, None, _) => String::new(),
            _ if is_system => return Err(PresetError::NeedsProcesses(self.id.clone())),
            _ if subject.pids.is_empty() => return Err(PresetError::NeedsPids(self.id.clone())),
            (_, Some(text), _) => text.replace("$pids", &format!("{:?}", subject.pids)),
        };
        Ok(format!("{config}\n{aim}\n{}", if subject.is_launched { for_launch } else { "" }))
    }

    fn full_name(&self) -> String {
        format!("{}/{}", self.plugin, self.name)
    }
}

/// The manifests of the plugins inside this program.
pub fn built_in() -> impl Iterator<Item = Manifest> {
    static ALL: LazyLock<Vec<Manifest>> = LazyLock::new(|| {
        hiprofiler_built_in::built_in_files().filter_map(|file| Manifest::of_plugin(file).ok()).collect()
    });
    ALL.iter().cloned()
}

/// The name of the built-in plugin whose config has this message type.
pub fn built_in_taking(config_type: &str) -> String {
    built_in().find(|manifest| manifest.schema.config == config_type).map(|it| it.name).unwrap_or_default()
}

/// A string of a config that holds any text.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", String::from_iter(text.bytes().map(|byte| format!("\\{byte:03o}"))))
}
