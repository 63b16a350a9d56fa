//! Which stored value a transaction changes, and what it brings along.

use crate::domain::{SourceName, TaskId};
use crate::schema::{Blobs, Entry, Queue};
use crate::store::{Index, Key, Stored};

pub struct Update {
    pub(super) key: Key,
    pub(super) when_full: WhenFull,
    pub(super) mode: Mode,
    pub(super) source: SourceName,
    pub(super) task_id: Option<TaskId>,
    pub(super) blobs: Blobs,
    pub(super) queued: Option<(Index, Entry)>,
    pub(super) expected: Option<Stored>,
}

/// What a full store does with an update.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    /// The update takes on new work, which has to wait for room.
    Refuse,
    /// The update finishes work that is stored already. Without these, a full store could never drain.
    Allow,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Commit,
    /// The mutation's changes are not written. A record of format 1 is still upgraded.
    DryRun,
}

impl Mode {
    pub fn unless_dry_run(dry_run: bool) -> Self {
        if dry_run { Self::DryRun } else { Self::Commit }
    }
}

impl Update {
    pub fn new(key: Key, when_full: WhenFull) -> Self {
        let (source, blobs) = Default::default();
        Self {
            key,
            when_full,
            mode: Mode::Commit,
            source,
            task_id: None,
            blobs,
            queued: None,
            expected: None,
        }
    }

    /// The update that a queue's entry calls for. If the stored value no longer has that entry, the entry is removed.
    pub fn queued(queue: &Queue, entry: Entry, when_full: WhenFull) -> Self {
        Self { queued: Some((queue.index(), entry)), ..Self::new(entry.key, when_full) }
    }

    /// Names what the value belongs to, for the case that it is not stored yet.
    pub fn belonging_to(self, source: &SourceName, task_id: Option<&TaskId>) -> Self {
        Self { source: source.clone(), task_id: task_id.cloned(), ..self }
    }

    /// Adds the new blobs that the record may come to refer to.
    pub fn with_blobs(self, blobs: Blobs) -> Self {
        Self { blobs, ..self }
    }

    pub fn in_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Starts from a value that the caller has seen lately, which saves a read. The commit checks its version,
    /// and if the value has changed, the update is run again on a fresh read.
    pub fn expecting(self, expected: Option<Stored>) -> Self {
        Self { expected, ..self }
    }

    pub fn key(&self) -> Key {
        self.key
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }
}
