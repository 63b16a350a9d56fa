//! The frame of every format 2 value: the format's number, a CRC-32, and the content.
//!
//! The checksum covers the key too, so a value that turns up under another key counts as damaged.

use bytes::Bytes;

use super::unreadable::Defect;
use crate::store::Key;

const FORMAT: u8 = 2;
const HEADER_BYTES: usize = 5;

/// `write` appends about `size` bytes of content.
pub fn frame(key: Key, size: usize, write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = Vec::with_capacity(HEADER_BYTES + size);
    bytes.extend([FORMAT, 0, 0, 0, 0]);
    write(&mut bytes);
    let checksum = checksum(key, FORMAT, &bytes[HEADER_BYTES..]);
    bytes[1..HEADER_BYTES].copy_from_slice(&checksum);
    bytes.into()
}

/// The content of a value. Later formats keep this frame, so a right checksum tells them from damage.
pub fn unframe(key: Key, bytes: &[u8]) -> Result<&[u8], Defect> {
    let ([format, stated @ ..], content) =
        bytes.split_first_chunk::<HEADER_BYTES>().ok_or(Defect::Damaged)?;
    match *format {
        _ if *stated != checksum(key, *format, content) => Err(Defect::Damaged),
        FORMAT => Ok(content),
        _ => Err(Defect::Newer),
    }
}

fn checksum(key: Key, format: u8, content: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    [&key.bytes(), &[format][..], content].iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_be_bytes()
}
