//! The key of each kind of record. These hashes must never change.

use crate::domain::{
    BlobId, Callback, Fingerprint, Hasher, NotificationId, RequestId, RequestToken, SourceName, TaskId,
    UnreadableCallback,
};
use crate::store::Key;

pub const TASK: u8 = b't';
pub const REQUEST: u8 = b'r';
pub const UNREADABLE: u8 = b's';
/// An event about no task, or the dedup record of an event about one.
pub const EVENT: u8 = b'm';
/// A notification in a record of its own.
pub const NOTIFICATION: u8 = b'n';
pub const RATE_LIMIT: u8 = b'p';
pub const CATCH_UP: u8 = b'c';
const BULK_RUN: u8 = b'u';
const ENDED_SESSION: u8 = b'o';
pub const SOURCE: u8 = b'a';
pub const BLOB: u8 = b'b';
/// A large value of format 1.
pub const V1_VALUE: u8 = b'v';

/// The tags of the records that can hold callbacks and notifications under their own prefix.
pub const PARENT_TAGS: [u8; 4] = [TASK, EVENT, REQUEST, UNREADABLE];

/// This holds the checksum of an import while it runs, so that half a store is never served.
pub const UNFINISHED_IMPORT: Key = Key { prefix: [0; 16], tag: b'!', child: None };

/// One record has the pauses of all recipients, so that one read tells an instance of them.
pub const DELIVERY_PAUSES: Key = Key { prefix: [0; 16], tag: b'h', child: None };

pub const SOURCE_MARKS: Key = Key { prefix: [0; 16], tag: b'd', child: None };

/// A stored source lies in the partition of [`SOURCE_MARKS`], so that one commit can change both.
pub fn source(name: &str) -> Key {
    let mut key = Key::new(SOURCE, Hasher::default().text(name));
    key.prefix[0] = SOURCE_MARKS.partition();
    key
}

pub fn group_of_source(key: Key) -> u8 {
    key.prefix[1]
}

pub fn bulk_run(id: &str) -> Key {
    Key::new(BULK_RUN, Hasher::default().text(id))
}

pub fn ended_session(id: &str) -> Key {
    Key::new(ENDED_SESSION, Hasher::default().text(id))
}

pub fn task(source: &SourceName, task_id: &TaskId) -> Key {
    Key::new(TASK, Hasher::default().text(source).text(task_id))
}

pub fn request(source: &SourceName, request_id: &RequestId) -> Key {
    Key::new(REQUEST, Hasher::default().text(source).text(request_id))
}

pub fn request_of_token(token: RequestToken) -> Key {
    Key { prefix: token.request, tag: REQUEST, child: None }
}

pub fn catch_up(source: &SourceName) -> Key {
    Key::new(CATCH_UP, Hasher::default().text(source))
}

pub fn rate_limit(source: &SourceName) -> Key {
    Key::new(RATE_LIMIT, Hasher::default().text(source))
}

pub fn unreadable(source: &SourceName, callback: &UnreadableCallback) -> Key {
    let mut key = Key::new(UNREADABLE, Hasher::default().text(source).part(callback.arrival.content_hash()));
    if let Some(task_id) = &callback.task_id {
        key.prefix[0] = task(source, task_id).partition();
    }
    key
}

/// The record that a callback is applied to. An unwanted one lies in the partition of the task that it mentions,
/// so that one commit can check that the task is not erased.
pub fn callback(source: &SourceName, callback: &Callback) -> Key {
    if let Some(task_id) = callback.task_id() {
        return task(source, task_id);
    }
    let mut key = Key::new(EVENT, callback.forwarding_identity(source));
    if let Some(task_id) = callback.mentioned_task_id() {
        key.prefix[0] = task(source, task_id).partition();
    }
    key
}

/// The key that says that a callback's event was forwarded. `record` is the result of [`callback`].
pub fn forwarded(record: Key, source: &SourceName, callback: &Callback) -> Key {
    if record.tag == TASK { seen(record, callback.forwarded_identity(source)) } else { record }
}

/// The dedup record of an event that its task has no room to remember.
pub fn seen(task: Key, identity: Fingerprint) -> Key {
    task.child(EVENT, identity)
}

/// The key that a notification has if it lies in a record of its own. Its `webhook-id` spells this key.
pub fn notification(record: Key, id: NotificationId) -> Key {
    record.child(NOTIFICATION, id.0)
}

/// The notification that a record exists for, if it is such a record.
pub fn own_notification(record: Key) -> Option<NotificationId> {
    if record.tag == NOTIFICATION { record.child.map(NotificationId) } else { None }
}

/// Each record has its own copy of a large blob, so a blob lives exactly as long as one record refers to it.
pub fn blob(record: Key, id: BlobId) -> Key {
    record.child(BLOB, Hasher::default().part(record.bytes()).part(id.0.0).fingerprint())
}

/// Whether the key holds bytes that a record refers to, and not a record.
pub fn is_blob(key: Key) -> bool {
    matches!(key.tag, BLOB | V1_VALUE)
}

/// Whether the key holds state that instances share, and not a record about a task, a request or an event.
pub fn is_shared_state(key: Key) -> bool {
    matches!(key.tag, RATE_LIMIT | CATCH_UP | BULK_RUN | ENDED_SESSION | SOURCE)
        || matches!(key, DELIVERY_PAUSES | SOURCE_MARKS)
}
