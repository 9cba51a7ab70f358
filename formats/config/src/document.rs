//! A capture's config: a `CreateSessionRequest` in which each plugin's `config_data` may be a block.

use std::sync::LazyLock;

use hiprofiler_encoding::decode_text;
use hiprofiler_protos::SERVICE_DESCRIPTORS;
use hiprofiler_protos::upstream::CreateSessionRequest;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use crate::bind::{Binder, is_plugin_name};
use crate::diagnostic::{Diagnostic, Fault, Span, quoted};
use crate::syntax::{self, Field, Form};

const PLUGIN_CONFIGS: &str = "plugin_configs";
const CONFIG_DATA: &str = "config_data";
const MAX_WARNINGS: usize = 100;

/// A config whose syntax is right.
#[derive(Debug, Clone)]
pub struct Document {
    text: String,
    fields: Vec<Field>,
    warnings: Vec<Fault>,
}

impl Document {
    /// Decodes the file's bytes, and checks their syntax.
    pub fn parse(bytes: &[u8]) -> Result<Self, Diagnostic> {
        let text = decode_text(bytes);
        let (fields, warnings) =
            syntax::parse(&text, str::from_utf8(bytes).is_ok()).map_err(|fault| fault.locate(&text))?;
        Ok(Self { text, fields, warnings })
    }

    /// Whether the config holds nothing but white space and comments.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The name in each `plugin_configs` block, in order.
    pub fn plugin_names(&self) -> Vec<String> {
        let entries = self.fields.iter().filter(|field| field.name == PLUGIN_CONFIGS).flat_map(|field| &field.values);
        let names = entries.filter_map(|entry| match &entry.form {
            Form::Block(fields) => plugin_name(fields),
            _ => None,
        });
        names.collect()
    }

    /// Builds the request, and returns it with the warnings in the order of their lines.
    ///
    /// `config_type` gives the message of a plugin's config. Where it gives none, the plugin keeps its entry, its
    /// block becomes empty `config_data`, and there is no warning.
    pub fn to_request(
        &self,
        config_type: &dyn Fn(&str) -> Option<MessageDescriptor>,
    ) -> Result<(CreateSessionRequest, Vec<Diagnostic>), Diagnostic> {
        self.bind(|binder| {
            let mut fields = self.fields.clone();
            for field in fields.iter_mut().filter(|field| field.name == PLUGIN_CONFIGS) {
                for entry in &mut field.values {
                    if let Form::Block(entry) = &mut entry.form {
                        let name = plugin_name(entry).ok_or_else(|| unnamed(&field.name_span, entry))?;
                        encode_config_data(binder, entry, config_type(&name).as_ref())?;
                    }
                }
            }
            let bytes = binder.message(&fields, &service_message("CreateSessionRequest"), &(0..0))?;
            CreateSessionRequest::decode(bytes.as_slice()).map_err(|error| Fault::new(&(0..0), error.to_string()))
        })
    }

    fn bind<T>(
        &self,
        job: impl FnOnce(&mut Binder<'_>) -> Result<T, Fault>,
    ) -> Result<(T, Vec<Diagnostic>), Diagnostic> {
        let mut binder = Binder::new(&self.text);
        let bound = job(&mut binder).map_err(|fault| fault.locate(&self.text))?;
        let mut warnings = [self.warnings.clone(), binder.warnings].concat();
        warnings.sort_by_key(|warning| warning.span.start);
        if warnings.len() > MAX_WARNINGS + 1 {
            warnings[MAX_WARNINGS].message = format!("{} more warnings from here on", warnings.len() - MAX_WARNINGS);
            warnings.truncate(MAX_WARNINGS + 1);
        }
        Ok((bound, warnings.into_iter().map(|warning| warning.locate(&self.text)).collect()))
    }
}

/// Encodes one message, such as the inside of a `config_data` block, and returns it with the warnings.
pub fn parse_message(bytes: &[u8], descriptor: &MessageDescriptor) -> Result<(Vec<u8>, Vec<Diagnostic>), Diagnostic> {
    let document = Document::parse(bytes)?;
    document.bind(|binder| binder.message(&document.fields, descriptor, &(0..0)))
}

fn service_message(name: &str) -> MessageDescriptor {
    static POOL: LazyLock<Option<DescriptorPool>> = LazyLock::new(|| DescriptorPool::decode(SERVICE_DESCRIPTORS).ok());
    POOL.as_ref().and_then(|pool| pool.get_message_by_name(name)).expect("the service's schema is built in")
}

fn plugin_name(entry: &[Field]) -> Option<String> {
    let mut names = entry.iter().filter(|field| is_plugin_name(&field.name)).flat_map(|field| &field.values);
    names.find_map(|name| match &name.form {
        Form::String(name) if !name.is_empty() => Some(String::from_utf8_lossy(name).into_owned()),
        _ => None,
    })
}

fn unnamed(entry_span: &Span, entry: &[Field]) -> Fault {
    let name = entry.iter().find(|field| is_plugin_name(&field.name)).and_then(|field| field.values.first());
    match name {
        Some(name) => Fault::new(&name.span, "`plugin_name` takes a name in quotes, such as \"cpu-plugin\""),
        None => Fault::new(entry_span, "this block names no plugin; add a line such as `plugin_name: \"cpu-plugin\"`"),
    }
}

/// Replaces the entry's `config_data` block with the bytes that the request's schema has in its place.
fn encode_config_data(
    binder: &mut Binder<'_>,
    entry: &mut [Field],
    config_type: Option<&MessageDescriptor>,
) -> Result<(), Fault> {
    let entry_type = service_message("ProfilerPluginConfig");
    for field in entry.iter_mut().filter(|field| field.name == CONFIG_DATA) {
        for value in &mut field.values {
            let bytes = match (&value.form, config_type) {
                (Form::Block(fields), Some(config_type)) => {
                    binder.message_inside(&entry_type, fields, config_type, &field.name_span)?
                }
                (Form::Block(_), None) => Vec::new(),
                (Form::String(bytes), Some(config_type))
                    if DynamicMessage::decode(config_type.clone(), bytes.as_slice()).is_err() =>
                {
                    let name = quoted(config_type.name());
                    let message =
                        format!("this string is not an encoded {name}; write `config_data {{ name: value }}`");
                    return Err(Fault::new(&value.span, message));
                }
                (Form::String(_), _) => continue,
                _ => return Err(Fault::new(&value.span, "`config_data` takes a block in braces")),
            };
            value.form = Form::String(bytes);
        }
    }
    Ok(())
}
