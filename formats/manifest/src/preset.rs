//! A manifest's `[presets.NAME]` tables: configs that a user can choose by name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ManifestError;

/// By name.
pub type Presets = BTreeMap<String, Preset>;

/// Some text for the inside of a `config_data` block, and what aims it at a capture's target.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    /// A few words, for a button.
    pub title: String,
    /// What it records, in one line.
    #[serde(default)]
    pub help: String,
    /// For every target.
    #[serde(default)]
    pub config: String,
    /// Added for the whole system. A preset that has `for_pids` and not this needs processes.
    pub for_system: Option<String>,
    /// Added for chosen processes, with their list in place of `$pids`.
    pub for_pids: Option<String>,
    /// Added for processes that are chosen by name, with that as a string in place of `$name`.
    pub for_name: Option<String>,
    /// Added for a cgroup, a unit, a container or a family, with that as a string in place of `$group`.
    pub for_group: Option<String>,
    /// Added for a launched command, beside `for_pids`.
    #[serde(default)]
    pub for_launch: String,
    /// The plugin's other presets that add nothing to this one, and are left out beside it.
    #[serde(default)]
    pub replaces: Vec<String>,
}

impl Preset {
    /// Reads what [`all_to_toml`](Self::all_to_toml) wrote.
    pub fn all_from_toml(text: &str) -> Result<Presets, ManifestError> {
        Ok(toml::from_str(text)?)
    }

    /// The contents of a `[presets]` table.
    pub fn all_to_toml(presets: &Presets) -> String {
        toml::to_string(presets).expect("tables of strings are always valid TOML")
    }
}
