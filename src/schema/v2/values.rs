//! How the plain types are stored: numbers, texts, ids and times.

use std::time::Duration;

use bilrost::encoding::WireType;
use bytes::Bytes;
use smol_str::SmolStr;

use super::codec::{Decoder, Encoder, Result, WireField, WireValue};
use crate::domain::Expectation;
use crate::domain::{
    BlobId, CallbackId, ClientName, ConflictId, EventId, Fingerprint, NotificationId, Payload, RequestId,
    SourceName, TaskId, Time,
};
use crate::json::Json;
use crate::json::Pointer;
use crate::schema::unreadable::Defect;

/// Each line has a type, the type of number that it is stored as, and the conversions both ways.
macro_rules! numbers {
    ($($name:ty as $number:ty: $encode:expr, $decode:expr;)+) => {$(
        impl WireValue for $name {
            const WIRE_TYPE: WireType = WireType::Varint;

            fn write(&self, encoder: &mut Encoder) {
                let encode: fn($name) -> $number = $encode;
                encoder.number(encode(*self).into());
            }

            fn read(decoder: &mut Decoder) -> Result<Self> {
                decoder.number::<$number>().map($decode)
            }
        }
    )+};
}

numbers! {
    () as u8: |()| 1, drop;
    bool as u8: u8::from, |number| number != 0;
    u16 as u16: u16::from, u16::from;
    u32 as u32: u32::from, u32::from;
    u64 as u64: u64::from, u64::from;
    Time as u64: Time::millis, Time::from_millis;
    Fingerprint as u64: number_of, hash_of;
    CallbackId as u64: |id| number_of(id.0), |number| CallbackId(hash_of(number));
    ConflictId as u64: |id| number_of(id.0), |number| ConflictId(hash_of(number));
    NotificationId as u64: |id| number_of(id.0), |number| NotificationId(hash_of(number));
}

fn number_of(hash: Fingerprint) -> u64 {
    u64::from_be_bytes(hash.0)
}

fn hash_of(number: u64) -> Fingerprint {
    Fingerprint(number.to_be_bytes())
}

macro_rules! texts {
    ($($name:ty),+) => {$(
        impl WireValue for $name {
            fn write(&self, encoder: &mut Encoder) {
                encoder.bytes(self.as_bytes());
            }

            fn read(decoder: &mut Decoder) -> Result<Self> {
                text(decoder).map(Self::from)
            }
        }
    )+};
}

texts!(String, SmolStr, SourceName, ClientName, TaskId, RequestId, EventId);

fn text<'a>(decoder: &mut Decoder<'a>) -> Result<&'a str> {
    std::str::from_utf8(decoder.bytes()?).or(Err(Defect::Newer))
}

impl WireValue for Pointer {
    fn write(&self, encoder: &mut Encoder) {
        encoder.bytes(self.text().as_bytes());
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        Self::parse(text(decoder)?).ok_or(Defect::Newer)
    }
}

impl WireValue for Expectation {
    fn write(&self, encoder: &mut Encoder) {
        encoder.bytes(self.json().text().as_bytes());
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        Json::parse(decoder.bytes()?).map(Self::restore).or(Err(Defect::Newer))
    }
}

impl<const N: usize> WireValue for [u8; N] {
    fn write(&self, encoder: &mut Encoder) {
        encoder.bytes(self);
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        decoder.bytes()?.try_into().or(Err(Defect::Newer))
    }
}

impl WireValue for Bytes {
    fn write(&self, encoder: &mut Encoder) {
        encoder.bytes(self);
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        Ok(decoder.whole.slice_ref(decoder.bytes()?))
    }
}

impl WireValue for BlobId {
    const WIRE_TYPE: WireType = WireType::SixtyFourBit;

    fn write(&self, encoder: &mut Encoder) {
        encoder.out.extend_from_slice(&self.0.0);
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        Ok(Self(Fingerprint(decoder.take(8)?.try_into().or(Err(Defect::Newer))?)))
    }
}

/// A duration is its seconds and its nanoseconds. Zeros at the end are left out.
impl WireValue for Duration {
    fn write(&self, encoder: &mut Encoder) {
        let parts = [self.as_secs(), self.subsec_nanos().into()];
        let count = parts.iter().rposition(|part| *part != 0).map_or(0, |last| last + 1);
        encoder.with_length(|encoder| parts[..count].iter().for_each(|part| encoder.number(*part)));
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        let mut parts = Decoder { rest: decoder.bytes()?, ..*decoder };
        let mut next = || if parts.rest.is_empty() { Ok(0) } else { parts.number() };
        let span = Self::from_secs(next()?).checked_add(Self::from_nanos(next()?));
        span.filter(|_| parts.rest.is_empty()).ok_or(Defect::Newer)
    }
}

/// A payload is the position of its blob in the record's table, its start and its length.
impl WireValue for Payload {
    fn write(&self, encoder: &mut Encoder) {
        let position = encoder.blobs.iter().position(|id| *id == self.blob).unwrap_or_else(|| {
            encoder.blobs.push(self.blob);
            encoder.blobs.len() - 1
        });
        encoder.message(|fields| {
            (position as u32).write_field(0, fields);
            self.start.write_field(1, fields);
            self.len.write_field(2, fields);
        });
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        decoder.message(|fields| {
            let position = u32::read_field(0, fields)? as usize;
            let blob = *fields.decoder.blobs.get(position).ok_or(Defect::Damaged)?;
            Ok(Self { blob, start: u32::read_field(1, fields)?, len: u32::read_field(2, fields)? })
        })
    }
}

impl<A: WireField, B: WireField> WireValue for (A, B) {
    fn write(&self, encoder: &mut Encoder) {
        encoder.message(|fields| {
            self.0.write_field(0, fields);
            self.1.write_field(1, fields);
        });
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        decoder.message(|fields| Ok((A::read_field(0, fields)?, B::read_field(1, fields)?)))
    }
}

impl<T: WireValue> WireValue for Box<T> {
    const WIRE_TYPE: WireType = T::WIRE_TYPE;

    fn write(&self, encoder: &mut Encoder) {
        T::write(self, encoder);
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        T::read(decoder).map(Self::new)
    }
}
