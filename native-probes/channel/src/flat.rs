//! Long lists of small records, sent as plain bytes: each record's numbers, little-endian, with nothing between them.
//! A field is marked `#[serde(with = "flat")]`. The loops compile to plain moves, where MessagePack would tag each number.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

/// A value of a fixed size. [`flat_record!`](crate::flat_record) and [`flat_enum!`](crate::flat_enum) implement it.
pub trait Flat: Sized {
    /// Its size.
    const BYTES: usize;

    /// Fills the start of `to`, and moves past it.
    fn put(&self, to: &mut &mut [u8]);

    /// Reads the start of `from`, and moves past it. `None` if that is no such value.
    fn take(from: &mut &[u8]) -> Option<Self>;
}

/// The bytes of a list.
pub fn pack<T: Flat>(list: &[T]) -> Vec<u8> {
    let mut bytes = vec![0; list.len() * T::BYTES];
    list.iter().zip(bytes.chunks_exact_mut(T::BYTES)).for_each(|(value, mut place)| value.put(&mut place));
    bytes
}

/// The list, unless the bytes end inside a record or name a case that an enum lacks.
pub fn unpack<T: Flat>(bytes: &[u8]) -> Option<Vec<T>> {
    let mut list = Vec::with_capacity(bytes.len() / T::BYTES);
    for mut place in bytes.chunks_exact(T::BYTES) {
        list.push(T::take(&mut place)?);
    }
    bytes.len().is_multiple_of(T::BYTES).then_some(list)
}

/// For serde.
pub fn serialize<T: Flat, S: Serializer>(list: &[T], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(&pack(list))
}

/// For serde.
pub fn deserialize<'a, T: Flat, D: Deserializer<'a>>(from: D) -> Result<Vec<T>, D::Error> {
    unpack(<&serde_bytes::Bytes>::deserialize(from)?).ok_or_else(|| D::Error::custom("a list of records is damaged"))
}

macro_rules! flat_numbers {
    ($($number:ty)*) => {$(
        impl Flat for $number {
            const BYTES: usize = size_of::<Self>();

            #[inline]
            fn put(&self, to: &mut &mut [u8]) {
                let (place, rest) = std::mem::take(to).split_first_chunk_mut().expect("`pack` made room");
                (*place, *to) = (self.to_le_bytes(), rest);
            }

            #[inline]
            fn take(from: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = from.split_first_chunk()?;
                *from = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}

flat_numbers!(u8 u16 u32 u64 i8 i16 i32 i64);

/// Implements [`Flat`] for a struct, given all of its fields.
#[macro_export]
macro_rules! flat_record {
    ($name:ident { $($field:tt: $type:ty),* }) => {
        impl $crate::flat::Flat for $name {
            const BYTES: usize = 0 $(+ <$type as $crate::flat::Flat>::BYTES)*;

            #[inline]
            fn put(&self, to: &mut &mut [u8]) {
                $($crate::flat::Flat::put(&self.$field, to);)*
            }

            #[inline]
            fn take(from: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::flat::Flat::take(from)?),* })
            }
        }
    };
}

/// Implements [`Flat`] for an enum, given its cases in order. It goes as the 32-bit number of its case.
#[macro_export]
macro_rules! flat_enum {
    ($name:ident { $($case:ident),* }) => {
        impl $crate::flat::Flat for $name {
            const BYTES: usize = 4;

            #[inline]
            fn put(&self, to: &mut &mut [u8]) {
                $crate::flat::Flat::put(&(*self as u32), to);
            }

            #[inline]
            fn take(from: &mut &[u8]) -> Option<Self> {
                [$(Self::$case),*].get(<u32 as $crate::flat::Flat>::take(from)? as usize).copied()
            }
        }
    };
}
