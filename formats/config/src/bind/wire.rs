//! The values that a block gave one field, and their wire format.

use std::collections::BTreeMap;

use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{DynamicMessage, MapKey, MessageDescriptor};

use super::names::Target;
use crate::diagnostic::Span;

pub(super) enum Encoded {
    Varint(u64),
    Fixed32(u32),
    Fixed64(u64),
    Bytes(Vec<u8>),
}

impl Encoded {
    fn is_default(&self) -> bool {
        match self {
            Self::Varint(bits) | Self::Fixed64(bits) => *bits == 0,
            Self::Fixed32(bits) => *bits == 0,
            Self::Bytes(bytes) => bytes.is_empty(),
        }
    }

    fn write_payload(&self, out: &mut Vec<u8>) {
        match self {
            Self::Varint(bits) => encode_varint(*bits, out),
            Self::Fixed32(bits) => out.extend(bits.to_le_bytes()),
            Self::Fixed64(bits) => out.extend(bits.to_le_bytes()),
            Self::Bytes(bytes) => out.extend(bytes),
        }
    }

    fn write_field(&self, number: u32, out: &mut Vec<u8>) {
        match self {
            Self::Varint(_) => encode_key(number, WireType::Varint, out),
            Self::Fixed32(_) => encode_key(number, WireType::ThirtyTwoBit, out),
            Self::Fixed64(_) => encode_key(number, WireType::SixtyFourBit, out),
            Self::Bytes(bytes) => {
                encode_key(number, WireType::LengthDelimited, out);
                encode_varint(bytes.len() as u64, out);
            }
        }
        self.write_payload(out);
    }

    fn map_key(&self, entry: &MessageDescriptor) -> Option<MapKey> {
        let Self::Bytes(bytes) = self else { return None };
        let entry = DynamicMessage::decode(entry.clone(), bytes.as_slice()).ok()?;
        entry.get_field_by_number(1)?.into_owned().into_map_key()
    }
}

pub(super) struct Slot {
    pub target: Target,
    /// Where the field was first named.
    pub name_span: Span,
    pub values: Vec<Encoded>,
}

impl Slot {
    pub fn new(target: Target, name_span: Span) -> Self {
        Self { target, name_span, values: Vec::new() }
    }

    pub fn is_left_out(&self) -> bool {
        let keeps_defaults = self.target.is_repeated || self.target.has_presence;
        self.values.iter().all(|value| value.is_default() && !keeps_defaults)
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        if self.is_left_out() {
            return;
        }
        let Self { target, mut values, .. } = self;
        if let Some(entry) = target.kind.as_message().filter(|message| message.is_map_entry()) {
            let last_by_key: BTreeMap<_, _> = values.into_iter().map(|value| (value.map_key(entry), value)).collect();
            values = last_by_key.into_values().collect();
        }
        if target.is_packed {
            let mut packed = Vec::new();
            values.iter().for_each(|value| value.write_payload(&mut packed));
            values = vec![Encoded::Bytes(packed)];
        }
        for value in values {
            if target.is_group {
                encode_key(target.number, WireType::StartGroup, out);
                value.write_payload(out);
                encode_key(target.number, WireType::EndGroup, out);
            } else {
                value.write_field(target.number, out);
            }
        }
    }
}
