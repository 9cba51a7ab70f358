//! Properties that hold for any message and any input.

use proptest::collection::{hash_map, vec};
use proptest::prelude::*;
use prost::Message;
use prost_reflect::text_format::FormatOptions;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, Value};

use crate::{kinds, message, request};

fn single_value(kind: &Kind, depth: u32) -> BoxedStrategy<Value> {
    match kind {
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => any::<i32>().prop_map(Value::I32).boxed(),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => any::<i64>().prop_map(Value::I64).boxed(),
        Kind::Uint32 | Kind::Fixed32 => any::<u32>().prop_map(Value::U32).boxed(),
        Kind::Uint64 | Kind::Fixed64 => any::<u64>().prop_map(Value::U64).boxed(),
        Kind::Float => prop::num::f32::NORMAL.prop_map(Value::F32).boxed(),
        Kind::Double => prop::num::f64::NORMAL.prop_map(Value::F64).boxed(),
        Kind::Bool => any::<bool>().prop_map(Value::Bool).boxed(),
        Kind::String => vec(any::<char>(), 0..6).prop_map(|text| Value::String(text.into_iter().collect())).boxed(),
        Kind::Bytes => vec(any::<u8>(), 0..6).prop_map(|bytes| Value::Bytes(bytes.into())).boxed(),
        Kind::Enum(_) => (-1..=1).prop_map(Value::EnumNumber).boxed(),
        Kind::Message(_) => any_kinds(depth - 1).prop_map(Value::Message).boxed(),
    }
}

fn field_value(field: &FieldDescriptor, depth: u32) -> BoxedStrategy<Value> {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let key = single_value(&entry.map_entry_key_field().kind(), depth);
            let value = single_value(&entry.map_entry_value_field().kind(), depth);
            hash_map(key.prop_map(|key| key.into_map_key().unwrap()), value, 0..3).prop_map(Value::Map).boxed()
        }
        kind if field.is_list() => vec(single_value(&kind, depth), 0..3).prop_map(Value::List).boxed(),
        kind => single_value(&kind, depth),
    }
}

fn any_kinds(depth: u32) -> BoxedStrategy<DynamicMessage> {
    let descriptor = message("test.Kinds");
    let fits = |field: &FieldDescriptor| field.name() != "any" && (depth > 0 || field.kind().as_message().is_none());
    let fields = descriptor.fields().filter(fits).map(|it| (prop::option::of(field_value(&it, depth)), Just(it)));
    let filled = fields.collect::<Vec<_>>().prop_map(move |fields| {
        let mut message = DynamicMessage::new(descriptor.clone());
        for (value, field) in fields {
            value.into_iter().for_each(|value| message.set_field(&field, value));
        }
        message
    });
    filled.boxed()
}

fn token_soup() -> impl Strategy<Value = String> {
    let tokens = "plugin_configs config_data name 'cpu-plugin' pid child any counts key i32 text level [a/test.Kinds] \
                  : : : { { } } < > [ ] , ; - 0 1e 0x 9.5f ' \" \\ \\u # “ ： 渲 \x1b \u{202e} \0";
    let tokens: Vec<_> = tokens.split(' ').chain([" ", " ", "\n", "\r", "\t", "\u{a0}"]).collect();
    vec(prop::sample::select(tokens), 0..14).prop_map(|tokens| tokens.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_prost_reflect_prints_reads_back_the_same(original in any_kinds(1), pretty: bool) {
        let text = original.to_text_format_with_options(&FormatOptions::new().pretty(pretty));
        let (bytes, warnings) = kinds(&text).unwrap();
        prop_assert_eq!(warnings, []);
        let read = DynamicMessage::decode(message("test.Kinds"), bytes.as_slice()).unwrap();
        // A second printing has its map entries in another order.
        prop_assert_eq!(kinds(&read.to_text_format()).unwrap().0, bytes);
        prop_assert_eq!(read, DynamicMessage::decode(message("test.Kinds"), original.encode_to_vec().as_slice()).unwrap());
    }

    #[test]
    fn any_text_gives_a_result_or_a_message_that_is_safe_to_print(texts in vec(token_soup(), 20)) {
        for text in texts {
            let outcomes = [kinds(&text).map(|it| it.1), request(&text).map(|it| it.1)];
            for diagnostic in outcomes.into_iter().flat_map(|outcome| outcome.unwrap_or_else(|error| vec![error])) {
                let shown = diagnostic.to_string();
                prop_assert_eq!(shown.matches(hiprofiler_text::is_active).collect::<String>(), "\n\n", "{:?}", text);
            }
        }
    }

    #[test]
    fn any_bytes_give_a_result_or_an_error_with_a_place(bytes in vec(any::<u8>(), 0..24)) {
        if let Err(error) = request(&bytes) {
            prop_assert!(error.line + error.column <= bytes.len() + 2);
        }
    }
}
