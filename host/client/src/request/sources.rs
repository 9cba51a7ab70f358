//! Turns presets, the flags that stand for them, and `--plugin` into the config that a user would have written.

use anyhow::{Context, Result, ensure};
use hiprofiler_protos::upstream::{CreateSessionRequest, ProfilerPluginConfig};
use hiprofiler_protos::v1::Plugin;
use prost_reflect::DynamicMessage;

pub use super::presets::Subject;
use super::presets::{self, Presets, built_in_taking};
use super::sampling::Sampling;
use crate::connection::{Client, config_type};
use crate::messages;

const CALLS_CONFIG: &str = "calls.Config";

#[derive(clap::Args)]
pub struct Sources {
    #[command(flatten)]
    sampling: Sampling,
    /// All that explains a late frame: --sched, --markers, -g and --trace-offcpu
    #[arg(long)]
    frames: bool,
    /// Context switches, wake-ups, and the births, renames and deaths of threads, in the whole system
    #[arg(long)]
    sched: bool,
    /// The slices and counters that any app marks
    #[arg(long)]
    markers: bool,
    /// The memory of the system and of the processes
    #[arg(long)]
    memory: bool,
    #[command(flatten)]
    pub heap: super::heap::Heap,
    #[command(flatten)]
    calls: super::calls::Calls,
    /// A preset that a plugin declares. `hiprofiler plugin list --long` shows them. Repeat it for several
    #[arg(long, value_name = "[PLUGIN/]NAME")]
    preset: Vec<String>,
    /// A plugin, with its config as it would stand inside config_data { }. Repeat it for several
    #[arg(long, value_name = "NAME[:CONFIG_TEXT]")]
    plugin: Vec<String>,
    /// The time between two samples of the polled plugins [default: each plugin's own, usually 1000]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    interval: Option<u32>,
    /// Whether a config's unknown fields and values are errors.
    #[arg(skip)]
    pub is_strict: bool,
}

/// Some text for one plugin's `config_data` block.
struct ConfigText {
    plugin: String,
    text: String,
    /// Whether an installed plugin's manifest gave it, and not we or the user.
    is_foreign: bool,
}

impl Sources {
    /// What `record` takes these flags to mean.
    pub fn of_flags(flags: &[impl AsRef<str>]) -> Result<Self, clap::Error> {
        let command = <Self as clap::Args>::augment_args(clap::Command::new("record").no_binary_name(true));
        let matches = command.try_get_matches_from(flags.iter().map(AsRef::as_ref))?;
        Ok(<Self as clap::FromArgMatches>::from_arg_matches(&matches)?.with_flags_of_presets())
    }

    /// Sets the flags that some of our presets are other names for.
    pub fn with_flags_of_presets(mut self) -> Self {
        let has = |name: &str| self.preset.iter().any(|preset| preset == name);
        self.sampling.stacks |= has("samples");
        self.frames |= has("frames");
        self.heap.heap |= has("heap");
        self.calls.syscalls |= has("syscalls");
        self.calls.io |= has("io");
        self
    }

    /// The CPU is sampled when nothing else is named.
    pub fn samples(&self) -> bool {
        self.sampling.is_asked_for()
            || self.frames
            || (self.presets().is_empty() && self.plugin.is_empty() && !self.calls.is_wanted())
    }

    /// The plugins without which there is no point in recording, or in running the command.
    pub fn required(&self) -> Vec<String> {
        Vec::from_iter(self.calls.is_wanted().then(|| built_in_taking(CALLS_CONFIG)))
    }

    pub async fn to_request(&self, subject: &Subject, client: &mut Client) -> Result<CreateSessionRequest> {
        let listed = if self.preset.is_empty() { Vec::new() } else { client.plugins(Vec::new()).await? };
        let texts = self.config_texts(subject, &Presets::new(&listed))?;
        let plugins = client.plugins(texts.iter().map(|text| text.plugin.clone()).collect()).await?;
        // Their probes wake them. With an interval too, each tick that they missed would be reported as a lost sample.
        let unpolled = Vec::from_iter(presets::built_in().filter(|it| it.sample_interval_ms == 0).map(|it| it.name));
        let mut configs: Vec<ProfilerPluginConfig> = Vec::new();
        for text in texts {
            let data = text.encode(&plugins, self.is_strict)?;
            match configs.iter_mut().find(|config| config.name == text.plugin) {
                // Joined encodings merge, so `--plugin` adds to a preset.
                Some(config) => config.config_data = [&config.config_data[..], &data].concat().into(),
                None => configs.push(ProfilerPluginConfig {
                    sample_interval: self.interval.filter(|_| !unpolled.contains(&text.plugin)).unwrap_or(0),
                    name: text.plugin,
                    config_data: data.into(),
                    ..ProfilerPluginConfig::default()
                }),
            }
        }
        Ok(CreateSessionRequest { request_id: 1, session_config: None, plugin_configs: configs })
    }

    fn presets(&self) -> Vec<&str> {
        let flags = [
            (self.frames, "frames"),
            (self.sched, "scheduling"),
            (self.markers, "markers"),
            (self.memory, "memory"),
            (self.heap.is_wanted(), "heap"),
            (self.calls.syscalls, "syscalls"),
            (self.calls.io, "io"),
        ];
        let flagged = flags.into_iter().filter_map(|(is_set, preset)| is_set.then_some(preset));
        flagged.chain(self.preset.iter().map(String::as_str)).collect()
    }

    fn config_texts(&self, subject: &Subject, presets: &Presets) -> Result<Vec<ConfigText>> {
        let own = |plugin: String, text: String| ConfigText { plugin, text, is_foreign: false };
        let mut texts = Vec::new();
        if self.samples() {
            texts.push(own(built_in_taking("HiperfPluginConfig"), self.sampling.config(subject, self.frames)?));
        }
        for part in presets.choose(&self.presets())? {
            let (plugin, text) = (part.plugin.clone(), part.config(subject)?);
            texts.push(ConfigText { plugin, text, is_foreign: !part.is_built_in });
        }
        if self.heap.is_wanted() {
            texts.push(own(built_in_taking("NativeHookConfig"), self.heap.config()));
        }
        if self.calls.is_wanted() {
            texts.push(own(built_in_taking(CALLS_CONFIG), self.calls.config(subject.is_launched)?));
        }
        for plugin in &self.plugin {
            let (name, text) = plugin.split_once(':').unwrap_or((plugin, ""));
            texts.push(own(name.trim().into(), text.into()));
        }
        Ok(texts)
    }
}

impl ConfigText {
    /// Empty for a plugin that the daemon lacks, which the daemon will say.
    fn encode(&self, plugins: &[Plugin], is_strict: bool) -> Result<Vec<u8>> {
        let (name, Some(message)) = (&self.plugin, config_type(plugins, &self.plugin)) else { return Ok(Vec::new()) };
        let parsed = hiprofiler_config::parse_message(self.text.as_bytes(), &message);
        let (data, warnings) = parsed.with_context(|| format!("the config of {name}"))?;
        for warning in warnings.iter().map(|warning| format!("the config of {name}: {warning}")) {
            ensure!(!is_strict, "{}", warning.replacen(" is ignored;", ";", 1));
            messages::warning(&warning);
        }
        // The file would be replaced with the user's rights, which may be root's.
        for schema in plugins.iter().filter(|it| self.is_foreign && it.name == *name).flat_map(|it| &it.schema) {
            let config = DynamicMessage::decode(message.clone(), data.as_slice())?;
            let copies = schema.section.iter().flat_map(|section| [&section.copy_field, &section.split_copy_field]);
            for field in schema.side_files.iter().map(|file| &file.field).chain(copies) {
                ensure!(
                    !config.has_field_by_name(field),
                    "a preset of {name} sets {field}, and only you may name a file"
                );
            }
        }
        Ok(data)
    }
}
