//! What the page builds a form from: a config's schema, and its values.

use hiprofiler_protos::SERVICE_DESCRIPTORS;
use hiprofiler_protos::upstream::CreateSessionRequest;
use hiprofiler_protos::v1::Plugin;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};
use serde::Serialize;
use ts_rs::TS;

use hiprofiler_client::connection::config_type;

#[derive(Clone, Serialize, TS)]
pub struct Field {
    name: String,
    /// Its comment.
    help: String,
    /// `bool`, `integer`, `real`, `string`, `enum` or `message`.
    #[ts(type = r#""bool" | "integer" | "real" | "string" | "enum" | "message""#)]
    kind: &'static str,
    /// A map is a repeated message with `key` and `value`.
    is_repeated: bool,
    /// Whether unset differs from zero.
    is_optional: bool,
    /// Fields with the same one exclude each other.
    oneof: Option<String>,
    choices: Vec<String>,
    /// The index of its message in the schema.
    message: Option<usize>,
}

/// The fields of this message, and then those of each message that it leads to.
pub fn schema(root: MessageDescriptor) -> Vec<Vec<Field>> {
    let (mut known, mut messages) = (vec![root], Vec::new());
    while let Some(message) = known.get(messages.len()).cloned() {
        messages.push(message.fields().map(|field| describe(&field, &mut known)).collect());
    }
    messages
}

fn describe(field: &FieldDescriptor, known: &mut Vec<MessageDescriptor>) -> Field {
    let kind = field.kind();
    let index_of = |message: &MessageDescriptor| {
        known.iter().position(|other| other == message).unwrap_or_else(|| {
            known.push(message.clone());
            known.len() - 1
        })
    };
    Field {
        name: field.name().into(),
        help: comment_on(field).unwrap_or_default(),
        kind: match kind {
            Kind::Bool => "bool",
            Kind::Double | Kind::Float => "real",
            Kind::String | Kind::Bytes => "string",
            Kind::Enum(_) => "enum",
            Kind::Message(_) => "message",
            _ => "integer",
        },
        is_repeated: field.is_list() || field.is_map(),
        is_optional: field.supports_presence(),
        oneof: field.containing_oneof().map(|oneof| oneof.name().into()),
        choices: kind.as_enum().iter().flat_map(|names| names.values()).map(|value| value.name().into()).collect(),
        message: kind.as_message().map(index_of),
    }
}

fn comment_on(field: &FieldDescriptor) -> Option<String> {
    let file = field.parent_file();
    let locations = &file.file_descriptor_proto().source_code_info.as_ref()?.location;
    let location = locations.iter().find(|location| location.path == field.path())?;
    let comments = [location.leading_comments(), location.trailing_comments()];
    Some(Vec::from_iter(comments.iter().flat_map(|comment| comment.split_whitespace())).join(" "))
}

/// One `name: value` of a config. A repeated field has one for each value.
#[derive(Serialize, TS)]
pub struct Entry {
    name: String,
    #[serde(flatten)]
    content: Content,
}

#[derive(Serialize, TS)]
#[serde(rename_all = "snake_case")]
enum Content {
    /// Is written as it is. A number is one too, since JavaScript's have only 53 bits.
    Word(String),
    /// Is written in quotes.
    Text(String),
    Block(Vec<Entry>),
}

/// A request as a config says it, with a block for each plugin whose schema is among `plugins`.
pub fn entries(request: &CreateSessionRequest, plugins: &[Plugin]) -> anyhow::Result<Vec<Entry>> {
    let pool = DescriptorPool::decode(SERVICE_DESCRIPTORS)?;
    let decoded = |message: Option<MessageDescriptor>, bytes: &[u8]| {
        let message = message.map(|message| DynamicMessage::decode(message, bytes)).transpose()?;
        anyhow::Ok(message.iter().flat_map(entries_of).collect::<Vec<_>>())
    };
    let block = |name: &str, entries| Entry { name: name.into(), content: Content::Block(entries) };
    let mut all = Vec::new();
    if let Some(session) = &request.session_config {
        let fields = decoded(pool.get_message_by_name("ProfilerSessionConfig"), &session.encode_to_vec())?;
        all.push(block("session_config", fields));
    }
    for config in &request.plugin_configs {
        let mut fields = decoded(pool.get_message_by_name("ProfilerPluginConfig"), &config.encode_to_vec())?;
        fields.retain(|field| !["name", "config_data"].contains(&field.name.as_str()));
        fields.insert(0, Entry { name: "plugin_name".into(), content: Content::Text(config.name.clone()) });
        fields.push(block("config_data", decoded(config_type(plugins, &config.name), &config.config_data)?));
        all.push(block("plugin_configs", fields));
    }
    Ok(all)
}

fn entries_of(message: &DynamicMessage) -> Vec<Entry> {
    let fields = message.fields().map(|(field, value)| (field.name().to_owned(), field.kind(), value));
    let extensions =
        message.extensions().map(|(field, value)| (format!("[{}]", field.full_name()), field.kind(), value));
    fields.chain(extensions).flat_map(|(name, kind, value)| named(&name, &kind, value)).collect()
}

fn named(name: &str, kind: &Kind, value: &Value) -> Vec<Entry> {
    let entry = |content| Entry { name: name.into(), content };
    let word = |word: &dyn ToString| Content::Word(word.to_string());
    let content = match value {
        Value::List(values) => return values.iter().flat_map(|value| named(name, kind, value)).collect(),
        Value::Map(map) => {
            let Some(pair) = kind.as_message() else { return Vec::new() };
            let mut pairs = Vec::from_iter(map);
            pairs.sort_by_key(|(key, _)| *key);
            let block = |(key, value): (&prost_reflect::MapKey, _)| {
                let mut both = named("key", &pair.map_entry_key_field().kind(), &key.clone().into());
                both.extend(named("value", &pair.map_entry_value_field().kind(), value));
                entry(Content::Block(both))
            };
            return pairs.into_iter().map(block).collect();
        }
        Value::Message(message) => Content::Block(entries_of(message)),
        Value::String(text) => Content::Text(text.clone()),
        Value::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) => Content::Text(text.into()),
            Err(_) => Content::Word(format!("\"{}\"", bytes.escape_ascii())),
        },
        Value::EnumNumber(number) => match kind.as_enum().and_then(|names| names.get_value(*number)) {
            Some(known) => word(&known.name()),
            None => word(number),
        },
        Value::Bool(flag) => word(flag),
        Value::I32(number) => word(number),
        Value::I64(number) => word(number),
        Value::U32(number) => word(number),
        Value::U64(number) => word(number),
        Value::F32(number) => word(&format!("{number:?}").to_lowercase()),
        Value::F64(number) => word(&format!("{number:?}").to_lowercase()),
    };
    vec![entry(content)]
}
