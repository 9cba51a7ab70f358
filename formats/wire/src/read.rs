//! Walks a protobuf message without building it, for the records that come in millions.

/// A field's value as it stands on the wire.
#[derive(Debug, Clone, Copy)]
pub enum Wire<'a> {
    /// A varint, or a number of fixed size.
    Number(u64),
    /// Text, bytes, a message or packed numbers.
    Bytes(&'a [u8]),
}

use Wire::{Bytes, Number};

/// Gives each field's number and value to `visit`. `None` when the bytes are no message, or `visit` says so.
#[inline(always)]
pub fn each_field<'a>(mut bytes: &'a [u8], mut visit: impl FnMut(u32, Wire<'a>) -> Option<()>) -> Option<()> {
    while !bytes.is_empty() {
        let key = varint(&mut bytes)?;
        let number = (key >> 3) as u32;
        // Branches, and a call in each, are much faster here than one `match`, which becomes an indirect jump.
        if key & 7 == 0 {
            visit(number, Number(varint(&mut bytes)?))?;
        } else if key & 7 == 2 {
            let size = usize::try_from(varint(&mut bytes)?).ok()?;
            visit(number, Bytes(bytes.split_off(..size)?))?;
        } else {
            let (value, rest) = fixed(key, bytes)?;
            bytes = rest;
            visit(number, Number(value))?;
        }
    }
    Some(())
}

/// The values of the fields numbered from 1 to `N`, each of which occurs at most once.
#[inline]
pub fn first_fields<const N: usize>(bytes: &[u8]) -> Option<[Wire<'_>; N]> {
    let mut values = [Number(0); N];
    each_field(bytes, |number, value| {
        if let Some(slot) = values.get_mut((number as usize).wrapping_sub(1)) {
            *slot = value;
        }
        Some(())
    })?;
    Some(values)
}

impl<'a> Wire<'a> {
    /// Zero if it is no number.
    pub fn number(self) -> u64 {
        if let Number(number) = self { number } else { 0 }
    }

    /// An `int32`, whether or not its writer extended the sign.
    pub fn int32(self) -> i64 {
        (self.number() as i32).into()
    }

    /// Empty if it is a number.
    pub fn bytes(self) -> &'a [u8] {
        if let Bytes(bytes) = self { bytes } else { &[] }
    }

    /// Appends the numbers of a repeated field, packed or not.
    pub fn append_to(self, numbers: &mut Vec<u64>) -> Option<()> {
        match self {
            Number(number) => numbers.push(number),
            Bytes(mut packed) => {
                while !packed.is_empty() {
                    numbers.push(varint(&mut packed)?);
                }
            }
        }
        Some(())
    }
}

#[cold]
#[inline(never)]
fn fixed(key: u64, bytes: &[u8]) -> Option<(u64, &[u8])> {
    match key & 7 {
        1 => bytes.split_first_chunk().map(|(value, rest)| (u64::from_le_bytes(*value), rest)),
        5 => bytes.split_first_chunk().map(|(value, rest)| (u32::from_le_bytes(*value).into(), rest)),
        _ => None,
    }
}

/// Takes one off the front.
#[inline(always)]
pub fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let first = *bytes.split_off_first()?;
    if first < 0x80 {
        return Some(first.into());
    }
    let mut value = u64::from(first & 0x7f);
    for shift in [7, 14, 21, 28, 35, 42, 49, 56, 63] {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
