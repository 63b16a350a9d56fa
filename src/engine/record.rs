//! How each stored thing is keyed, encoded and indexed: the stored format, above the store's own.
//!
//! Index entries and shelved values follow from a record's content alone. A commit changes them by
//! the difference between the old record and the new, and an import rebuilds them.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::domain::task::{Settlement, Standing};
use crate::domain::{
    ConflictKind, Conflicts, Hasher, Mark, Named, Notification, Payload, Print, Recipient, Request, Stray,
    Task, Time,
};
use crate::store::{Entry, Index, Key};

/// The first byte of every record, by which a later format can migrate records one at a time.
const RECORD_VERSION: u8 = 1;
/// The tag of a shelved value.
pub const VALUE: u8 = b'v';

/// An index of things that a worker takes up when their time comes.
#[derive(Clone, Debug)]
pub enum Queue {
    Timers,
    Deliveries(Recipient),
    Queries(String),
    Submissions(String),
}

impl Queue {
    pub fn index(&self) -> Index {
        match self {
            Self::Timers => "timers".into(),
            Self::Deliveries(recipient) => deliveries(recipient),
            Self::Queries(source) => ["queries:", source].concat().into(),
            Self::Submissions(source) => ["submissions:", source].concat().into(),
        }
    }
}

fn deliveries(recipient: &Recipient) -> Index {
    match recipient {
        Recipient::Client(name) => ["deliveries:", name].concat().into(),
        Recipient::Alerts => "alerts".into(),
    }
}

/// Indexes for lists, in order of creation.
pub mod list {
    use super::{ConflictKind, Index, Named};

    pub const TASKS: &str = "tasks";
    pub const PENDING: &str = "pending";
    pub const DEAD: &str = "dead";
    pub const OPEN: &str = "open";
    pub const RESOLVED: &str = "resolved";

    pub fn open_of(kind: ConflictKind) -> Index {
        ["open:", kind.name()].concat().into()
    }
}

pub type Entries = Vec<(Index, Entry)>;

pub trait Record: Serialize + DeserializeOwned {
    const TAG: u8;

    fn entries(&self, key: Key) -> Entries;

    fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        std::iter::empty()
    }

    fn encode(&self) -> Option<Bytes> {
        let mut bytes = Vec::with_capacity(2048);
        bytes.push(RECORD_VERSION);
        postcard::to_io(self, bytes).ok().map(Bytes::from)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[RECORD_VERSION])?).ok()
    }

    /// The keys of its shelved values.
    fn shelved(&mut self, key: Key) -> Vec<Key> {
        let shelved = |payload: &mut Payload| match payload {
            Payload::Shelved(print) => Some(key.beside(VALUE, *print)),
            Payload::Inline(_) => None,
        };
        self.payloads().filter_map(shelved).collect()
    }
}

/// A record that belongs to a source and can hold conflicts.
pub trait Case: Record {
    fn source(&self) -> &str;
    fn conflicts(&self) -> &Conflicts;
    fn about(&self) -> About<'_>;

    fn settlement(&mut self) -> Option<&mut Settlement> {
        None
    }
}

#[derive(Clone, Copy)]
pub enum About<'a> {
    Task(&'a Task),
    Request(&'a Request),
    Stray(&'a Stray),
}

pub fn task_key(source: &str, task_id: &str) -> Key {
    Key::new(Task::TAG, Hasher::default().part(source).part(task_id))
}

pub fn request_key(source: &str, request_id: &str) -> Key {
    Key::new(Request::TAG, Hasher::default().part(source).part(request_id))
}

/// One about a task lies in that task's partition, to be committed with the event's forwarding.
pub fn stray_key(stray: &Stray) -> Key {
    let mut key = Key::new(Stray::TAG, Hasher::default().part(&stray.source).part(stray.sha256));
    if let Some(task_id) = &stray.task_id {
        key.home[0] = task_key(&stray.source, task_id).partition();
    }
    key
}

/// A conflict's index entry has the home and tag of the record that it lives in.
pub fn conflict_key(case: Key, id: Print) -> Key {
    case.beside(case.tag, id)
}

fn collect(key: Key, times: impl IntoIterator<Item = Option<(Index, Time)>>) -> Entries {
    times.into_iter().flatten().map(|(index, at)| (index, Entry { at, key })).collect()
}

fn timer(at: Option<Time>) -> Option<(Index, Time)> {
    at.map(|at| (Queue::Timers.index(), at))
}

fn with_conflicts(mut entries: Entries, case: Key, conflicts: &Conflicts) -> Entries {
    for conflict in conflicts.iter() {
        let entry = Entry { at: conflict.opened_at, key: conflict_key(case, conflict.id) };
        if conflict.is_open() {
            entries.extend([(list::OPEN.into(), entry), (list::open_of(conflict.kind), entry)]);
        } else {
            entries.push((list::RESOLVED.into(), entry));
        }
    }
    entries
}

impl Record for Task {
    const TAG: u8 = b't';

    fn entries(&self, key: Key) -> Entries {
        let listed = self.holder.as_ref().is_some_and(|holder| holder.standing != Standing::Shrunk);
        let query = self.watch.query_at.map(|at| (Queue::Queries(self.source.clone()).index(), at));
        let own =
            collect(key, [listed.then(|| (list::TASKS.into(), self.created_at)), timer(self.timer()), query]);
        with_conflicts(own, key, &self.conflicts)
    }

    fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        Task::payloads(self)
    }
}

impl Record for Request {
    const TAG: u8 = b'r';

    fn entries(&self, key: Key) -> Entries {
        let due = self.due().map(|at| (Queue::Submissions(self.source.clone()).index(), at));
        with_conflicts(collect(key, [timer(self.timer()), due]), key, &self.conflicts)
    }

    fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        Request::payloads(self)
    }
}

impl Record for Stray {
    const TAG: u8 = b's';

    fn entries(&self, key: Key) -> Entries {
        with_conflicts(collect(key, [timer(self.timer())]), key, &self.conflicts)
    }

    fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.body.iter_mut()
    }
}

impl Record for Notification {
    const TAG: u8 = b'n';

    fn entries(&self, key: Key) -> Entries {
        let list = if self.is_dead() { list::DEAD } else { list::PENDING };
        collect(
            key,
            [Some((list.into(), self.created_at)), self.due.map(|at| (deliveries(&self.recipient), at))],
        )
    }

    fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.body.iter_mut()
    }
}

impl Record for Mark {
    const TAG: u8 = b'm';

    fn entries(&self, key: Key) -> Entries {
        collect(key, [timer(Some(self.expires_at))])
    }
}

/// When a source may next be queried, by any instance.
#[derive(Default, Serialize, Deserialize)]
pub struct Pace {
    pub free_at_micros: u64,
}

impl Record for Pace {
    const TAG: u8 = b'p';

    fn entries(&self, key: Key) -> Entries {
        collect(key, [timer(Some(Time::from_millis(self.free_at_micros / 1000 + 2000)))])
    }
}

impl Case for Task {
    fn source(&self) -> &str {
        &self.source
    }

    fn conflicts(&self) -> &Conflicts {
        &self.conflicts
    }

    fn about(&self) -> About<'_> {
        About::Task(self)
    }

    fn settlement(&mut self) -> Option<&mut Settlement> {
        self.settlement.as_mut()
    }
}

impl Case for Request {
    fn source(&self) -> &str {
        &self.source
    }

    fn conflicts(&self) -> &Conflicts {
        &self.conflicts
    }

    fn about(&self) -> About<'_> {
        About::Request(self)
    }
}

impl Case for Stray {
    fn source(&self) -> &str {
        &self.source
    }

    fn conflicts(&self) -> &Conflicts {
        &self.conflicts
    }

    fn about(&self) -> About<'_> {
        About::Stray(self)
    }
}

/// The index entries and shelved values that a stored value implies; `None` if it is no record.
pub fn footprint(key: Key, bytes: &[u8]) -> Option<(Entries, Vec<Key>)> {
    fn of<R: Record>(key: Key, bytes: &[u8]) -> Option<(Entries, Vec<Key>)> {
        R::decode(bytes).map(|mut record| (record.entries(key), record.shelved(key)))
    }
    match key.tag {
        Task::TAG => of::<Task>(key, bytes),
        Request::TAG => of::<Request>(key, bytes),
        Stray::TAG => of::<Stray>(key, bytes),
        Notification::TAG => of::<Notification>(key, bytes),
        Mark::TAG => of::<Mark>(key, bytes),
        Pace::TAG => of::<Pace>(key, bytes),
        VALUE => Some(Default::default()),
        _ => None,
    }
}
