//! Tells how much memory a record would take, before it is decoded. Two bytes of it can stand for hundreds.

use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{Kind, MessageDescriptor};

use crate::limits::{MESSAGE_WEIGHT, RECORD_VALUES};

/// An empty message takes two bytes.
const MOST_FOR_A_BYTE: usize = MESSAGE_WEIGHT / 2;
/// The decoder goes no deeper.
const MOST_DEPTH: usize = 100;

/// Whether it has more than [`RECORD_VALUES`].
pub fn is_too_heavy(message: &MessageDescriptor, bytes: &[u8]) -> bool {
    let mut weight = 0;
    if bytes.len() * MOST_FOR_A_BYTE > RECORD_VALUES {
        add_weight(message, bytes, 0, &mut weight);
    }
    weight > RECORD_VALUES
}

/// Ends early at the limit, and where the decoder would fail.
fn add_weight(message: &MessageDescriptor, mut bytes: &[u8], depth: usize, weight: &mut usize) -> Option<()> {
    while !bytes.is_empty() && *weight <= RECORD_VALUES && depth <= MOST_DEPTH {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        *weight += 1;
        match wire_type {
            WireType::Varint => _ = decode_varint(&mut bytes).ok()?,
            WireType::ThirtyTwoBit => bytes = bytes.get(4..)?,
            WireType::SixtyFourBit => bytes = bytes.get(8..)?,
            // Groups are long obsolete, so what follows one is simply taken at its worst.
            WireType::StartGroup | WireType::EndGroup => *weight += std::mem::take(&mut bytes).len() * MOST_FOR_A_BYTE,
            WireType::LengthDelimited => {
                let size = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
                let value = bytes.split_off(..size)?;
                let kind = message.get_field(number).map(|field| field.kind());
                match kind.or_else(|| message.get_extension(number).map(|extension| extension.kind())) {
                    None | Some(Kind::String | Kind::Bytes) => {}
                    Some(Kind::Message(inner)) => {
                        *weight += MESSAGE_WEIGHT - 1;
                        add_weight(&inner, value, depth + 1, weight)?;
                    }
                    Some(Kind::Float | Kind::Fixed32 | Kind::Sfixed32) => *weight += size / 4,
                    Some(Kind::Double | Kind::Fixed64 | Kind::Sfixed64) => *weight += size / 8,
                    Some(_) => *weight += value.iter().filter(|byte| **byte < 0x80).count(),
                }
            }
        }
    }
    Some(())
}
