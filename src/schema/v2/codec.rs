//! Reads and writes the domain's types in bilrost's wire format, with no copy in between.
//!
//! A message is a run of fields in the order of their numbers. A field is a key, which has its number, and a value.
//! The macros take a table of those numbers. A domain field that has no number does not compile.

use bilrost::encoding::{WireType, decode_varint, encode_varint};
use bytes::{BufMut, Bytes};
use smallvec::SmallVec;

use crate::domain::BlobId;
use crate::schema::unreadable::Defect;

/// Zero, an empty text and a message without fields are all this one byte.
const EMPTY: &[u8] = &[0];

/// The checksum of a value is checked first, so whatever cannot be read was written that way on purpose.
pub type Result<T> = std::result::Result<T, Defect>;

/// The blobs that a record refers to, in the order of their first use.
pub type BlobIds = SmallVec<[BlobId; 4]>;

pub struct Encoder<'a> {
    pub out: &'a mut Vec<u8>,
    pub blobs: BlobIds,
}

#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    /// The whole stored value, which blobs share.
    pub whole: &'a Bytes,
    pub rest: &'a [u8],
    pub blobs: &'a [BlobId],
}

/// Writes the fields of one message.
pub struct FieldWriter<'a, 'b> {
    pub encoder: &'a mut Encoder<'b>,
    last_number: u32,
}

/// Reads the fields of one message.
pub struct FieldReader<'a> {
    pub decoder: Decoder<'a>,
    last_number: u32,
}

/// What follows a field's key.
pub trait WireValue: Sized {
    const WIRE_TYPE: WireType = WireType::LengthDelimited;

    fn write(&self, encoder: &mut Encoder);
    fn read(decoder: &mut Decoder) -> Result<Self>;
}

/// A plain field is left out when it is empty, an `Option` when it is `None`. A `Vec` has one field for each item.
pub trait WireField: Sized {
    fn write_field(&self, number: u32, fields: &mut FieldWriter);
    fn read_field(number: u32, fields: &mut FieldReader) -> Result<Self>;
}

/// A key has the distance from the number of the field before, and how the value's length is known.
fn key(last_number: u32, number: u32, wire_type: WireType) -> u64 {
    u64::from(number - last_number) << 2 | wire_type as u64
}

impl<'b> Encoder<'b> {
    pub fn number(&mut self, number: u64) {
        encode_varint(number, self.out);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.out.extend_from_slice(bytes);
    }

    /// Writes content, and then puts its length in front of it.
    pub fn with_length(&mut self, write: impl FnOnce(&mut Self)) {
        let start = self.out.len();
        self.out.push(0);
        write(self);
        let length = self.out.len() - start - 1;
        if length < 0x80 {
            self.out[start] = length as u8;
            return;
        }
        let mut varint = [0; 9];
        let mut unused = &mut varint[..];
        encode_varint(length as u64, &mut unused);
        let size = 9 - unused.remaining_mut();
        self.out.splice(start..=start, varint[..size].iter().copied());
    }

    pub fn fields(&mut self) -> FieldWriter<'_, 'b> {
        FieldWriter { encoder: self, last_number: 0 }
    }

    pub fn message(&mut self, write: impl FnOnce(&mut FieldWriter)) {
        self.with_length(|encoder| write(&mut encoder.fields()));
    }
}

impl FieldWriter<'_, '_> {
    /// Writes a field even if it is empty.
    pub fn put<T: WireValue>(&mut self, number: u32, value: &T) {
        self.encoder.number(key(self.last_number, number, T::WIRE_TYPE));
        self.last_number = number;
        value.write(self.encoder);
    }
}

impl<'a> Decoder<'a> {
    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T> {
        decode_varint(&mut self.rest).ok().and_then(|number| number.try_into().ok()).ok_or(Defect::Newer)
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or(Defect::Newer)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.number()?;
        self.take(length)
    }

    /// Reads all that is left as fields. A field that `read` does not take is from a newer release.
    pub fn fields<T>(self, read: impl FnOnce(&mut FieldReader<'a>) -> Result<T>) -> Result<T> {
        let mut fields = FieldReader { decoder: self, last_number: 0 };
        let value = read(&mut fields)?;
        if fields.decoder.rest.is_empty() { Ok(value) } else { Err(Defect::Newer) }
    }

    pub fn message<T>(&mut self, read: impl FnOnce(&mut FieldReader<'a>) -> Result<T>) -> Result<T> {
        Self { rest: self.bytes()?, ..*self }.fields(read)
    }
}

impl FieldReader<'_> {
    /// Steps over the next key, if it is that of this field.
    pub fn enter(&mut self, number: u32, wire_type: WireType) -> bool {
        let mut rest = self.decoder.rest;
        let wanted = key(self.last_number, number, wire_type);
        let is_next = !rest.is_empty() && decode_varint(&mut rest).is_ok_and(|key| key == wanted);
        if is_next {
            (self.decoder.rest, self.last_number) = (rest, number);
        }
        is_next
    }

    pub fn optional<T: WireValue>(&mut self, number: u32) -> Result<Option<T>> {
        self.enter(number, T::WIRE_TYPE).then(|| T::read(&mut self.decoder)).transpose()
    }
}

impl<T: WireValue> WireField for T {
    fn write_field(&self, number: u32, fields: &mut FieldWriter) {
        let start = fields.encoder.out.len();
        fields.encoder.number(key(fields.last_number, number, T::WIRE_TYPE));
        let value_start = fields.encoder.out.len();
        self.write(fields.encoder);
        if fields.encoder.out[value_start..] == *EMPTY {
            fields.encoder.out.truncate(start);
        } else {
            fields.last_number = number;
        }
    }

    fn read_field(number: u32, fields: &mut FieldReader) -> Result<Self> {
        let mut absent = Decoder { rest: EMPTY, ..fields.decoder };
        T::read(if fields.enter(number, T::WIRE_TYPE) { &mut fields.decoder } else { &mut absent })
    }
}

impl<T: WireValue> WireField for Option<T> {
    fn write_field(&self, number: u32, fields: &mut FieldWriter) {
        self.iter().for_each(|value| fields.put(number, value));
    }

    fn read_field(number: u32, fields: &mut FieldReader) -> Result<Self> {
        fields.optional(number)
    }
}

impl<T: WireValue> WireField for Vec<T> {
    fn write_field(&self, number: u32, fields: &mut FieldWriter) {
        self.iter().for_each(|value| fields.put(number, value));
    }

    fn read_field(number: u32, fields: &mut FieldReader) -> Result<Self> {
        let mut items = Vec::new();
        while let Some(item) = fields.optional(number)? {
            // Most lists have one large item, and `push` alone would make room for four.
            items.reserve_exact(usize::from(items.is_empty()));
            items.push(item);
        }
        Ok(items)
    }
}

/// Stores a struct as a message with the given field numbers.
macro_rules! message {
    ($name:ident { $($number:literal $field:ident: $type:ty,)+ }) => {
        impl WireValue for $name {
            fn write(&self, encoder: &mut Encoder) {
                encoder.message(|fields| { $(<$type>::write_field(&self.$field, $number, fields);)+ });
            }

            fn read(decoder: &mut Decoder) -> Result<Self> {
                decoder.message(|fields| Ok(Self { $($field: <$type>::read_field($number, fields)?,)+ }))
            }
        }
    };
}

/// Stores an enum with data as a message in which exactly one field is present.
/// Each line has the field's number and name, its value if it has one, and the variant that it stands for.
macro_rules! one_of {
    (@value) => { &() };
    (@value $value:ident) => { $value };
    ($name:ident { $($number:literal $field:ident($($value:ident: $type:ty)?) = ($($variant:tt)+),)+ }) => {
        impl WireValue for $name {
            fn write(&self, encoder: &mut Encoder) {
                encoder.message(|fields| match self {
                    $($($variant)+ => fields.put::<($($type)?)>($number, one_of!(@value $($value)?)),)+
                });
            }

            fn read(decoder: &mut Decoder) -> Result<Self> {
                decoder.message(|fields| {
                    $(if let Some(($($value)?)) = fields.optional::<($($type)?)>($number)? {
                        return Ok($($variant)+);
                    })+
                    Err(Defect::Newer)
                })
            }
        }
    };
}

/// Stores an enum without data as a number.
macro_rules! numbered {
    ($name:ident { $($number:literal $variant:ident,)+ }) => {
        impl WireValue for $name {
            const WIRE_TYPE: bilrost::encoding::WireType = bilrost::encoding::WireType::Varint;

            fn write(&self, encoder: &mut Encoder) {
                encoder.number(match self { $(Self::$variant => $number,)+ });
            }

            fn read(decoder: &mut Decoder) -> Result<Self> {
                match decoder.number::<u32>()? { $($number => Ok(Self::$variant),)+ _ => Err(Defect::Newer) }
            }
        }
    };
}

pub(super) use {message, numbered, one_of};
