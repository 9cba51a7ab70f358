//! One field of an event: where it is in a record, and what it holds.

use std::ops::Range;

use crate::{FormatError, bytes_at};

/// A `field:` line of a format file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    /// Its name.
    pub name: String,
    /// Where its bytes are.
    pub location: Location,
    /// What they mean.
    pub content: Content,
}

/// Where a field's bytes are. Offsets count from the start of the record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Location {
    /// Always at the same place.
    Fixed { offset: u16, size: u16 },
    /// `__data_loc`: the word at `offset` holds their offset in its low half, and their length in its high half.
    Dynamic { offset: u16 },
    /// `__rel_loc`: the same, but the offset counts from the end of that word.
    Relative { offset: u16 },
    /// From `offset` to the end of the record.
    Trailing { offset: u16 },
}

/// What a field's bytes mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// A number, or a pointer.
    Integer(Integer),
    /// A `char *`. Where it points at a constant of the kernel, `printk_formats` has the text.
    TextPointer(Integer),
    /// Characters, up to the first NUL.
    Text,
    /// Numbers of more than one byte each.
    Array(Integer),
    /// An array of bytes, a structure, or an array of a type whose size the format does not give.
    Bytes,
}

/// The shape of a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Integer {
    /// 1, 2, 4 or 8 bytes.
    pub size: u8,
    /// Whether its top bit is a sign.
    pub signed: bool,
}

/// A field of one record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value<'a> {
    /// A signed number.
    Signed(i64),
    /// An unsigned number, or a pointer.
    Unsigned(u64),
    /// Characters without their NUL. The kernel does not promise UTF-8.
    Text(&'a [u8]),
    /// Numbers.
    Array(Integers<'a>),
    /// Anything else.
    Bytes(&'a [u8]),
}

/// The numbers of an array. Signed ones are extended to 64 bits, so `as i64` gives their value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Integers<'a> {
    /// The shape of each.
    pub element: Integer,
    bytes: &'a [u8],
}

impl Iterator for Integers<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let number = self.element.read(self.bytes, 0)?;
        self.bytes = &self.bytes[self.element.size.into()..];
        Some(number)
    }
}

impl Integer {
    /// The number at `offset`, with its sign extended to 64 bits.
    #[inline]
    pub fn read(self, bytes: &[u8], offset: usize) -> Option<u64> {
        Some(match (self.size, self.signed) {
            (1, false) => u8::from_le_bytes(bytes_at(bytes, offset)?).into(),
            (1, true) => i8::from_le_bytes(bytes_at(bytes, offset)?) as u64,
            (2, false) => u16::from_le_bytes(bytes_at(bytes, offset)?).into(),
            (2, true) => i16::from_le_bytes(bytes_at(bytes, offset)?) as u64,
            (4, false) => u32::from_le_bytes(bytes_at(bytes, offset)?).into(),
            (4, true) => i32::from_le_bytes(bytes_at(bytes, offset)?) as u64,
            (8, _) => u64::from_le_bytes(bytes_at(bytes, offset)?),
            _ => return None,
        })
    }
}

impl Location {
    /// The field's place in `record`. `None` when the record does not hold it all.
    #[inline]
    pub fn range(self, record: &[u8]) -> Option<Range<usize>> {
        let pointed = |offset: u16, base: usize| {
            let word = u32::from_le_bytes(bytes_at(record, offset.into())?);
            Some((base + (word & 0xffff) as usize, (word >> 16) as usize))
        };
        let (start, length) = match self {
            Self::Fixed { offset, size } => (offset.into(), size.into()),
            Self::Dynamic { offset } => pointed(offset, 0)?,
            Self::Relative { offset } => pointed(offset, usize::from(offset) + 4)?,
            Self::Trailing { offset } => (offset.into(), record.len().checked_sub(offset.into())?),
        };
        (start + length <= record.len()).then_some(start..start + length)
    }

    /// The place of the word that says where the field is, if it has one.
    pub fn pointer_range(self) -> Option<Range<usize>> {
        match self {
            Self::Dynamic { offset } | Self::Relative { offset } => Some(offset.into()..usize::from(offset) + 4),
            Self::Fixed { .. } | Self::Trailing { .. } => None,
        }
    }

    /// The field's bytes in `record`.
    #[inline]
    pub fn bytes(self, record: &[u8]) -> Option<&[u8]> {
        record.get(self.range(record)?)
    }
}

impl Field {
    /// Reads a line such as `field:char comm[16]; offset:8; size:16; signed:0;`. `long_size` is the kernel's.
    pub fn parse(line: &str, long_size: u8) -> Result<Self, FormatError> {
        Self::try_parse(line, long_size).ok_or_else(|| FormatError::BadLine(line.trim().to_owned()))
    }

    /// The field's value. `None` when the record does not hold it all.
    pub fn value<'a>(&self, record: &'a [u8]) -> Option<Value<'a>> {
        let bytes = self.location.bytes(record)?;
        Some(match self.content {
            Content::Integer(integer) if integer.signed => Value::Signed(integer.read(bytes, 0)? as i64),
            Content::Integer(integer) | Content::TextPointer(integer) => Value::Unsigned(integer.read(bytes, 0)?),
            Content::Text => Value::Text(until_nul(bytes)),
            Content::Array(element) => Value::Array(Integers { element, bytes }),
            Content::Bytes => Value::Bytes(bytes),
        })
    }

    /// The value of a number. An unsigned one of 64 bits keeps its bits, so `as u64` gives it back.
    pub fn integer(&self, record: &[u8]) -> Option<i64> {
        match self.value(record)? {
            Value::Signed(number) => Some(number),
            Value::Unsigned(number) => Some(number as i64),
            _ => None,
        }
    }

    fn try_parse(line: &str, long_size: u8) -> Option<Self> {
        let part = |key: &str| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        let (offset, size): (u16, u16) = (part("offset:")?.parse().ok()?, part("size:")?.parse().ok()?);
        let signed = part("signed:") == Some("1");

        let declaration = part("field:")?.trim();
        let (declaration, count) = match declaration.strip_suffix(']').and_then(|open| open.rsplit_once('[')) {
            Some((declaration, count)) => (declaration, Some(count)),
            None => (declaration, None),
        };
        let (c_type, name) = declaration.split_at(declaration.rfind([' ', '*'])? + 1);
        let (c_type, location) = match c_type.split_once(' ') {
            Some(("__data_loc", c_type)) => (c_type, Location::Dynamic { offset }),
            Some(("__rel_loc", c_type)) => (c_type, Location::Relative { offset }),
            _ if size == 0 => (c_type, Location::Trailing { offset }),
            _ => (c_type, Location::Fixed { offset, size }),
        };
        let c_type = c_type.trim().trim_end_matches("[]").trim_start_matches("const ");

        let is_fixed = matches!(location, Location::Fixed { .. });
        let integer = |size: u16| matches!(size, 1 | 2 | 4 | 8).then_some(Integer { size: size as u8, signed });
        let content = if is_fixed && count.is_none() {
            match integer(size) {
                Some(pointer) if c_type == "char *" => Content::TextPointer(pointer),
                Some(number) => Content::Integer(number),
                None => Content::Bytes,
            }
        } else if c_type == "char" {
            Content::Text
        } else {
            // The count may be a C expression, and a dynamic array has none.
            let counted = count.filter(|_| is_fixed).and_then(|count| size.checked_div(count.parse().ok()?));
            let element = size_of_type(c_type, long_size).or(counted).and_then(integer);
            element.filter(|element| element.size > 1).map_or(Content::Bytes, Content::Array)
        };
        (!name.is_empty()).then(|| Self { name: name.to_owned(), location, content })
    }
}

fn size_of_type(c_type: &str, long_size: u8) -> Option<u16> {
    match c_type.trim_start_matches("unsigned ").trim_start_matches("__") {
        "short" | "u16" | "s16" | "uint16_t" | "int16_t" => Some(2),
        "int" | "unsigned" | "u32" | "s32" | "uint32_t" | "int32_t" | "pid_t" => Some(4),
        "long long" | "u64" | "s64" | "uint64_t" | "int64_t" => Some(8),
        "long" | "size_t" => Some(long_size.into()),
        pointer => pointer.ends_with('*').then_some(long_size.into()),
    }
}

/// The bytes before the first NUL.
#[inline]
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(declaration: &str, offset: u16, size: u16, signed: u8) -> Field {
        Field::parse(&format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};"), 8).unwrap()
    }

    fn numbers(field: &Field, record: &[u8]) -> Vec<u64> {
        let Some(Value::Array(numbers)) = field.value(record) else { panic!("{field:?} is not an array") };
        numbers.collect()
    }

    #[test]
    fn numbers_keep_their_sign() {
        let record = [0xfe, 0xff, 0xff, 0xff, 0, 0, 0, 0];
        assert_eq!(field("short a", 0, 2, 1).value(&record), Some(Value::Signed(-2)));
        assert_eq!(field("u32 a", 0, 4, 0).value(&record), Some(Value::Unsigned(0xffff_fffe)));
        assert_eq!(field("long a", 0, 4, 1).value(&record), Some(Value::Signed(-2)));
        assert_eq!(field("long a", 0, 8, 1).value(&record), Some(Value::Signed(0xffff_fffe)));
        assert_eq!(field("char a", 0, 1, 0).value(&record), Some(Value::Unsigned(0xfe)));
        assert_eq!(field("long a", 4, 8, 1).value(&record), None);
    }

    #[test]
    fn text_is_found_wherever_it_is_kept() {
        let record = b"\x08\0\x03\0\x03\0\x02\0ab\0c\0";
        for (field, text) in [
            (field("__data_loc char[] name", 0, 4, 0), "ab"),
            (field("__rel_loc char[] name", 4, 4, 0), "c"),
            (field("char name[TASK_COMM_LEN]", 8, 5, 0), "ab"),
            (field("const char name[1]", 8, 1, 1), "a"),
            (field("char name[]", 9, 0, 0), "b"),
            (field("char name", 11, 0, 0), "c"),
        ] {
            assert_eq!((field.name.as_str(), field.value(record)), ("name", Some(Value::Text(text.as_bytes()))));
        }
        assert_eq!(field("__data_loc char[] name", 0, 4, 0).value(&record[..10]), None);
    }

    #[test]
    fn an_array_takes_its_element_size_from_its_type_or_its_count() {
        let record = [4, 0, 8, 0, 1, 0, 0, 0, 2, 0, 0, 0];
        assert_eq!(numbers(&field("__data_loc unsigned int[] a", 0, 4, 0), &record), [1, 2]);
        assert_eq!(numbers(&field("__data_loc unsigned long[] a", 0, 4, 0), &record), [1 | 2 << 32]);
        assert_eq!(numbers(&field("odd_t a[4]", 4, 8, 0), &record), [1, 0, 2, 0]);
        let narrow = Field::parse("field:unsigned long a[N]; offset:4; size:8; signed:0;", 4).unwrap();
        assert_eq!(numbers(&narrow, &record), [1, 2]);
        for opaque in ["__u8 a[sizeof(struct in6_addr)]", "odd_t a[0]", "unsigned char a[12]", "struct x a"] {
            assert_eq!(field(opaque, 0, 12, 0).value(&record), Some(Value::Bytes(&record)), "{opaque}");
        }
    }

    #[test]
    fn only_a_pointer_to_characters_is_a_text_pointer() {
        assert!(matches!(field("const char * s", 0, 8, 0).content, Content::TextPointer(_)));
        assert!(matches!(field("char *s", 0, 8, 0).content, Content::TextPointer(_)));
        assert!(matches!(field("const char *const * argv", 0, 8, 0).content, Content::Integer(_)));
    }
}
