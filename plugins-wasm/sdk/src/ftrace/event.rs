//! One kernel event, and its fields by name.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::format::{Common, Content, EventFormat, Field, Value};

/// The kernel's constant strings, under the values that `const char *` fields have for them.
pub type Constants = BTreeMap<u64, String>;

/// A kind of event that has been enabled.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventType {
    /// How many were enabled before it. Quicker to match on than its name.
    pub index: usize,
    /// `group/name`.
    pub name: String,
    /// Its fields. To skip the search by name, keep a [`Field`] and give it [`Event::data`].
    pub format: EventFormat,
}

/// One event. A native test can make one from the text of a format file and the bytes of a record.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    /// Which event it is.
    pub kind: &'a EventType,
    /// The CPU on which it happened.
    pub cpu: u32,
    /// On the tracer's clock.
    pub timestamp_ns: u64,
    /// The thread that was running, and its flags.
    pub common: Common,
    /// The whole record.
    pub data: &'a [u8],
    /// What its `const char *` fields point at.
    pub constants: &'a Constants,
}

impl<'a> Event<'a> {
    /// `group/name`.
    pub fn name(&self) -> &'a str {
        &self.kind.name
    }

    /// A field that is a number or a pointer. An unsigned one of 64 bits keeps its bits, so `as u64` gives it back.
    pub fn integer(&self, field: &str) -> Option<i64> {
        self.kind.format.field(field)?.integer(self.data)
    }

    /// A field that is text, or that points at one of the kernel's constants. Bytes that are not UTF-8 become U+FFFD.
    pub fn text(&self, field: &str) -> Option<Cow<'a, str>> {
        match self.value(field)? {
            Value::Text(text) => Some(String::from_utf8_lossy(text)),
            _ => None,
        }
    }

    /// A field of any type. `None` when this kernel's event has no field of that name.
    pub fn value(&self, field: &str) -> Option<Value<'a>> {
        self.value_of(self.kind.format.field(field)?)
    }

    /// Every field, with its name.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.kind.format.fields.iter().filter_map(|field| Some((field.name.as_str(), self.value_of(field)?)))
    }

    /// One of the fields of this event's format. A pointer to one of the kernel's constants gives its text.
    pub fn value_of(&self, field: &Field) -> Option<Value<'a>> {
        Some(match (field.content, field.value(self.data)?) {
            (Content::TextPointer(_), Value::Unsigned(address)) => {
                self.constants.get(&address).map_or(Value::Unsigned(address), |text| Value::Text(text.as_bytes()))
            }
            (_, value) => value,
        })
    }
}

#[test]
fn fields_are_found_by_name_and_constants_by_address() {
    let text = "name: e\nID: 1\nfield:const char * known; offset:8; size:4; signed:0;
        field:const char * unknown; offset:12; size:4; signed:0;\nfield:short n; offset:16; size:2; signed:1;";
    let kind = EventType { index: 0, name: "g/e".into(), format: EventFormat::parse(text, 4).unwrap() };
    let data = [1, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 8, 0, 0, 0, 0xfd, 0xff];
    let constants = &Constants::from([(7, "seven".into())]);
    let event =
        Event { kind: &kind, cpu: 0, timestamp_ns: 0, common: Common::read(&data).unwrap(), data: &data, constants };
    let fields = [("known", Value::Text(b"seven")), ("unknown", Value::Unsigned(8)), ("n", Value::Signed(-3))];
    assert_eq!(event.fields().collect::<Vec<_>>(), fields);
    assert_eq!((event.text("known").as_deref(), event.text("n")), (Some("seven"), None));
    assert_eq!((event.integer("n"), event.integer("absent")), (Some(-3), None));
}
