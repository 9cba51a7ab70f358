//! Folders with symbols are read with the caller's rights, so the caller must have chosen them.

use hiprofiler_manifest::Package;
use prost_reflect::{DynamicMessage, Value};

/// Whether each folder is absolute, and is a string of the config or a word in one.
pub fn are_named(folders: &[String], package: &Package, config: &[u8]) -> bool {
    let message = package.pool().ok().and_then(|pool| pool.get_message_by_name(&package.manifest.schema.config));
    let config = message.and_then(|message| DynamicMessage::decode(message, config).ok()).map(Value::Message);
    folders.iter().all(|folder| folder.starts_with('/') && config.as_ref().is_some_and(|config| names(config, folder)))
}

fn names(value: &Value, folder: &str) -> bool {
    match value {
        Value::String(text) => text == folder || words(text).iter().any(|word| word == folder),
        Value::Message(message) => message.fields().any(|(_, value)| names(value, folder)),
        Value::List(values) => values.iter().any(|value| names(value, folder)),
        Value::Map(values) => values.values().any(|value| names(value, folder)),
        _ => false,
    }
}

/// Split at white space and commas. A backslash keeps the next character in its word.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut characters) = (Vec::new(), String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character == ',' || character.is_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words
}

#[test]
fn a_path_names_neither_its_parents_nor_a_part_of_itself() {
    let config = Value::List(vec![Value::String(r"-a --symbol-dir /srv/app/debug,/my\ symbols".into())]);
    assert!(["/srv/app/debug", "/my symbols"].iter().all(|folder| names(&config, folder)));
    assert!(!["/", "/srv/app", "/srv/app/", "/app/debug", "/my"].iter().any(|folder| names(&config, folder)));
}
