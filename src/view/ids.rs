//! The opaque ids of the API. Each spells, in hexadecimal, where the thing is stored.

use crate::domain::{CallbackId, ConflictId, Fingerprint, NotificationId, Refusal};
use crate::schema::keys;
use crate::store::Key;

pub fn conflict(record: Key, id: ConflictId) -> String {
    spell("cf_", record.child(record.tag, id.0))
}

/// The record that a conflict lives in, and its id there.
pub fn parse_conflict(text: &str) -> Result<(Key, ConflictId), Refusal> {
    parse_child("cf_", text).map(|(record, id)| (record, ConflictId(id))).ok_or(Refusal::NotFound("conflict"))
}

pub fn callback(record: Key, id: CallbackId) -> String {
    spell("cb_", record.child(record.tag, id.0))
}

pub fn parse_callback(text: &str) -> Result<(Key, CallbackId), Refusal> {
    parse_child("cb_", text).map(|(record, id)| (record, CallbackId(id))).ok_or(Refusal::NotFound("callback"))
}

/// A notification's `webhook-id`. It stays the same when the notification moves to a record of its own.
pub fn notification(record: Key, id: NotificationId) -> String {
    spell("msg_", keys::notification(record, id))
}

/// The key that the notification has in a record of its own, and its id.
pub fn parse_notification(text: &str) -> Result<(Key, NotificationId), Refusal> {
    parse("msg_", text)
        .and_then(|key| Some((key, keys::own_notification(key)?)))
        .ok_or(Refusal::NotFound("notification"))
}

fn spell(prefix: &str, key: Key) -> String {
    let bytes = key.bytes();
    let mut id = vec![0; prefix.len() + 2 * bytes.len()];
    let (start, digits) = id.split_at_mut(prefix.len());
    start.copy_from_slice(prefix.as_bytes());
    hex::encode_to_slice(bytes, digits).ok().and_then(|()| String::from_utf8(id).ok()).unwrap_or_default()
}

fn parse(prefix: &str, text: &str) -> Option<Key> {
    Key::from_bytes(&hex::decode(text.strip_prefix(prefix)?).ok()?)
}

fn parse_child(prefix: &str, text: &str) -> Option<(Key, Fingerprint)> {
    let key = parse(prefix, text).filter(|key| keys::PARENT_TAGS.contains(&key.tag))?;
    Some((Key { child: None, ..key }, key.child?))
}
