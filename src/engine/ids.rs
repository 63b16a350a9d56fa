//! The opaque ids and cursors of the API. Each is a key or an index entry in hexadecimal.

use super::record::{Record, conflict_key};
use crate::domain::{Notification, Print, Refusal};
use crate::store::{Entry, Key};

pub fn conflict(case: Key, id: Print) -> String {
    spell("cf_", conflict_key(case, id))
}

/// The record that a conflict lives in, and its id there.
pub fn parse_conflict(text: &str) -> Result<(Key, Print), Refusal> {
    read("cf_", text).and_then(split_conflict).ok_or(Refusal::NotFound("conflict"))
}

pub fn split_conflict(key: Key) -> Option<(Key, Print)> {
    Some((Key { part: None, ..key }, key.part?))
}

pub fn notification(key: Key) -> String {
    spell("msg_", key)
}

pub fn parse_notification(text: &str) -> Result<Key, Refusal> {
    read("msg_", text).filter(|key| key.tag == Notification::TAG).ok_or(Refusal::NotFound("notification"))
}

pub fn cursor(entry: Entry) -> String {
    hex::encode(entry.bytes())
}

pub fn parse_cursor(text: &str) -> Result<Entry, Refusal> {
    let entry = hex::decode(text).ok().and_then(|bytes| Entry::from_bytes(&bytes));
    entry.ok_or_else(bad_cursor)
}

pub fn bad_cursor() -> Refusal {
    Refusal::Invalid("`cursor` is not the `next` of an earlier page".into())
}

fn spell(prefix: &str, key: Key) -> String {
    [prefix, &hex::encode(key.bytes())].concat()
}

fn read(prefix: &str, text: &str) -> Option<Key> {
    Key::from_bytes(&hex::decode(text.strip_prefix(prefix)?).ok()?)
}
