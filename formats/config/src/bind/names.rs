//! Finds the field that a name stands for, or the one that was probably meant.

use prost_reflect::{ExtensionDescriptor, FieldDescriptor, Kind, MessageDescriptor};

use crate::diagnostic::quoted;

const PLUGIN_ENTRY: &str = "ProfilerPluginConfig";
/// What configs call the `name` of a plugin's entry.
const PLUGIN_NAME: &str = "plugin_name";
/// No name in a schema is longer, and comparing is quadratic.
const MAX_COMPARED_BYTES: usize = 200;

/// Whether this field of a `plugin_configs` block names the plugin.
pub(crate) fn is_plugin_name(field: &str) -> bool {
    field == PLUGIN_NAME || field == "name"
}

/// What binding needs to know of a field or an extension.
pub(super) struct Target {
    pub number: u32,
    pub kind: Kind,
    pub is_repeated: bool,
    pub is_packed: bool,
    pub is_group: bool,
    pub has_presence: bool,
    /// The fields that may not be set already: this one, and the rest of its oneof.
    pub exclusive_with: Vec<u32>,
}

impl Target {
    pub fn find(message: &MessageDescriptor, name: &str) -> Option<Self> {
        if name.starts_with('[') {
            return message.get_extension_by_full_name(name.trim_matches(['[', ']'])).map(Self::extension);
        }
        let name = if message.full_name() == PLUGIN_ENTRY && is_plugin_name(name) { "name" } else { name };
        let is_its_group = |field: &FieldDescriptor| {
            field.is_group() && field.kind().as_message().is_some_and(|group| group.name() == name)
        };
        message.get_field_by_name(name).or_else(|| message.fields().find(is_its_group)).map(Self::field)
    }

    fn field(field: FieldDescriptor) -> Self {
        let oneof = field.containing_oneof().map(|oneof| oneof.fields().map(|member| member.number()).collect());
        Self {
            number: field.number(),
            kind: field.kind(),
            is_repeated: field.is_list() || field.is_map(),
            is_packed: field.is_packed(),
            is_group: field.is_group(),
            has_presence: field.supports_presence(),
            exclusive_with: oneof.unwrap_or_else(|| vec![field.number()]),
        }
    }

    fn extension(extension: ExtensionDescriptor) -> Self {
        Self {
            number: extension.number(),
            kind: extension.kind(),
            is_repeated: extension.is_list(),
            is_packed: extension.is_packed(),
            is_group: extension.is_group(),
            has_presence: true,
            exclusive_with: vec![extension.number()],
        }
    }
}

/// The warning for a `name` that `message` lacks. `outer` is the type of the block around it.
pub(super) fn unknown_field(name: &str, message: &MessageDescriptor, outer: Option<&MessageDescriptor>) -> String {
    let has_it = |message: &MessageDescriptor| Target::find(message, name).is_some();
    let inner = message.fields().find(|field| field.kind().as_message().is_some_and(has_it));
    let mut names: Vec<String> = message.fields().map(|field| field.name().to_owned()).collect();
    if message.full_name() == PLUGIN_ENTRY {
        names.push(PLUGIN_NAME.to_owned());
    }

    let advice = if outer.is_some_and(has_it) {
        "it belongs outside this block".to_owned()
    } else if let Some(inner) = inner {
        format!("it belongs inside `{} {{ }}`", inner.name())
    } else {
        match nearest(name, &names) {
            Some(Nearest { name, is_close: true }) => format!("did you mean `{name}`?"),
            Some(Nearest { name, is_close: false }) => format!("the nearest name is `{name}`"),
            None => "this block has no fields".to_owned(),
        }
    };
    format!("unknown field {} in {} is ignored; {advice}", quoted(name), message.name())
}

pub(super) struct Nearest<'a> {
    pub name: &'a str,
    /// Whether a slip of the hand or the memory explains the difference.
    pub is_close: bool,
}

pub(super) fn nearest<'a>(written: &str, names: &'a [String]) -> Option<Nearest<'a>> {
    let plain = |name: &str| hiprofiler_text::truncated(name, MAX_COMPARED_BYTES).replace('_', "").to_lowercase();
    let written = plain(written);
    let scored = names.iter().map(|name| {
        let candidate = plain(name);
        let likeness = strsim::normalized_damerau_levenshtein(&written, &candidate);
        let is_part = written.len() > 3 && (candidate.starts_with(&written) || candidate.ends_with(&written));
        (if is_part { 0.7 + 0.3 * likeness } else { likeness }, name)
    });
    let (likeness, name) = scored.rev().max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(Nearest { name, is_close: likeness >= 0.7 })
}
