//! The indexes, and the entries that a record has in them.
//!
//! Entries follow from a record's content alone. A commit changes them by the difference between the old
//! record and the new, and an import or a repair rebuilds them. So the entries of a stored record must never
//! change between releases, nor may a constant of the domain from which their times or queues follow.

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::entry::Entry;
use crate::domain::message::DeliveryQueue;
use crate::domain::notification::NotificationState;
use crate::domain::shared::{SharedState, StateRecord};
use crate::domain::task::QueryQueue;
use crate::domain::{ConflictKind, Fingerprint, Hasher, Named, Policy, Recipient, Record, SourceName, Time};
use crate::store::{Direction, Index, Key, Range};

pub const TASKS: Index = Index::list("tasks");
pub const PENDING: Index = Index::list("pending");
pub const DEAD: Index = Index::list("dead");
pub const OPEN: Index = Index::list("open");
pub const RESOLVED: Index = Index::list("resolved");
/// This has one entry for each time at which a record got callbacks or messages.
pub const JOURNAL: Index = Index::list("journal");
/// This finds records by a [`Term`].
pub const LOOKUP: Index = Index::list("lookup");

/// The stored sources. In place of a time, an entry has its source's group.
pub const SOURCES: Index = Index::list("sources");

pub type Entries = SmallVec<[(Index, Entry); 8]>;

/// An index of work that a worker takes up when its time comes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    Expiry,
    Deadlines(SourceName),
    Queries(SourceName, QueryQueue),
    Submissions(SourceName),
    Cancels(SourceName),
    CatchUp(SourceName),
    Deliveries(Recipient, DeliveryQueue),
}

/// What the lookup index finds records by.
#[derive(Clone, Copy)]
pub enum Term<'a> {
    /// This finds tasks, and the requests that have none.
    Reference(&'a str),
    /// This finds tasks.
    RequestId(&'a str),
    /// This finds the records that belong to a task, other than its own.
    TaskId(&'a str),
}

impl Term<'_> {
    pub fn hash(self) -> Fingerprint {
        let (name, text) = match self {
            Self::Reference(text) => ("reference", text),
            Self::RequestId(text) => ("request", text),
            Self::TaskId(text) => ("task", text),
        };
        Hasher::default().text(name).text(text).fingerprint()
    }
}

impl Queue {
    pub fn index(&self) -> Index {
        let (prefix, name): (_, &str) = match self {
            Self::Expiry => return Index::queue("timers"),
            Self::Deliveries(Recipient::Alerts, DeliveryQueue::New) => return Index::queue("alerts"),
            Self::Deadlines(source) => ("deadlines", source),
            Self::Queries(source, QueryQueue::Routine) => ("queries", source),
            Self::Queries(source, QueryQueue::Urgent) => ("urgent-queries", source),
            Self::Queries(source, QueryQueue::Unconfigured) => ("unqueried", source),
            Self::Submissions(source) => ("submissions", source),
            Self::Cancels(source) => ("cancels", source),
            Self::CatchUp(source) => ("catch-up", source),
            Self::Deliveries(recipient, DeliveryQueue::New) => ("deliveries", recipient.name()),
            Self::Deliveries(recipient, DeliveryQueue::Large) => ("large-deliveries", recipient.name()),
            Self::Deliveries(recipient, DeliveryQueue::Retries) => ("retries", recipient.name()),
            Self::Deliveries(recipient, DeliveryQueue::Replays) => ("replays", recipient.name()),
        };
        Index::queue(SmolStr::from_iter([prefix, ":", name]))
    }

    /// The queue that an index is, if it is one.
    pub fn from_name(index: &str) -> Option<Self> {
        let name = index.split_once(':').map_or(Recipient::Alerts.name(), |(_, name)| name);
        let of_recipient = Self::of_recipient(&Recipient::from_name(name));
        Self::of_source(&name.into())
            .into_iter()
            .chain(of_recipient)
            .chain([Self::Expiry])
            .find(|queue| queue.index().name == index)
    }

    pub fn source(&self) -> Option<&SourceName> {
        match self {
            Self::Expiry | Self::Deliveries(..) => None,
            Self::Deadlines(source)
            | Self::Queries(source, _)
            | Self::Submissions(source)
            | Self::Cancels(source)
            | Self::CatchUp(source) => Some(source),
        }
    }

    /// Whether a source with this policy has a worker for the queue.
    pub fn is_worked_under(&self, policy: &Policy) -> bool {
        match self {
            Self::Expiry | Self::Deliveries(..) => false,
            Self::Deadlines(_) => true,
            Self::Queries(..) => policy.is_queried(),
            Self::Submissions(_) => policy.is_submitted_to(),
            Self::Cancels(_) => policy.is_cancelable(),
            Self::CatchUp(_) => policy.catching_up.is_some(),
        }
    }

    pub fn of_source(source: &SourceName) -> [Self; 7] {
        let queries = |queue| Self::Queries(source.clone(), queue);
        [
            Self::Deadlines(source.clone()),
            Self::Submissions(source.clone()),
            Self::Cancels(source.clone()),
            Self::CatchUp(source.clone()),
            queries(QueryQueue::Urgent),
            queries(QueryQueue::Routine),
            queries(QueryQueue::Unconfigured),
        ]
    }

    /// These are in order of priority.
    pub fn of_recipient(recipient: &Recipient) -> Vec<Self> {
        DeliveryQueue::ALL.iter().map(|queue| Self::Deliveries(recipient.clone(), *queue)).collect()
    }
}

pub fn open_of(kind: ConflictKind) -> Index {
    Index { name: ["open:", kind.name()].concat().into(), is_queue: false }
}

/// The index of a stored name, if this release knows it.
pub fn by_name(name: &str) -> Option<Index> {
    let lists = [TASKS, PENDING, DEAD, OPEN, RESOLVED, JOURNAL, LOOKUP, SOURCES].into_iter();
    let mut lists = lists.chain(ConflictKind::ALL.iter().map(|kind| open_of(*kind)));
    lists.find(|list| list.name == name).or_else(|| Some(Queue::from_name(name)?.index()))
}

/// Every index entry of the record at `key`, sorted.
pub fn entries(key: Key, record: &Record) -> Entries {
    if record.is_empty() {
        return Entries::new();
    }
    let mut entries = Entries::new();
    let mut schedule = |queue: Queue, at: Time| entries.push((queue.index(), Entry::new(at, key)));
    let source = || record.source().clone();
    if let Some(at) = record.next_expiry() {
        schedule(Queue::Expiry, at);
    }
    if let Some(at) = record.task().and_then(|task| task.next_deadline()) {
        schedule(Queue::Deadlines(source()), at);
    }
    if let Some((queue, at)) = record.task().and_then(|task| task.next_query()) {
        schedule(Queue::Queries(source(), queue), at);
    }
    if let Some(at) = record.task().and_then(|task| task.next_cancel()) {
        schedule(Queue::Cancels(source()), at);
    }
    if let Some(at) = record.request().and_then(|request| request.due()) {
        schedule(Queue::Submissions(source()), at);
    }

    if let Some(task) = record.task().filter(|task| task.is_listed()) {
        entries.push((TASKS, Entry::new(task.created_at, key)));
    }
    for conflict in record.conflicts().iter().flat_map(|conflicts| &conflicts.all) {
        add_conflict(
            &mut entries,
            key,
            conflict.id.0,
            conflict.opened_at,
            conflict.is_open().then_some(conflict.kind),
        );
    }
    add_journal(&mut entries, key, record);
    add_terms(&mut entries, key, record);
    entries.sort_unstable();
    entries
}

/// Every index entry of the shared state at `key`.
pub fn entries_of_state(key: Key, StateRecord { source, state }: &StateRecord) -> Entries {
    let next_page = if let SharedState::CatchUp(catch_up) = state { catch_up.due() } else { None };
    let times = [(Queue::Expiry, state.expires_at()), (Queue::CatchUp(source.clone()), next_page)];
    let mut entries: Entries =
        times.into_iter().filter_map(|(queue, at)| Some((queue.index(), Entry::new(at?, key)))).collect();
    if let SharedState::Source(_) = state {
        entries.push((SOURCES, Entry::new(place_of_group(super::keys::group_of_source(key)), key)));
    }
    entries.sort_unstable();
    entries
}

/// The part of [`SOURCES`] from one group to another, both included.
pub fn sources_in_groups(first: u8, last: u8) -> Range {
    Entry::between(None, place_of_group(first), place_of_group(last), Direction::Ascending)
}

fn place_of_group(group: u8) -> Time {
    Time::from_millis(group.into())
}

/// A conflict's entry has the prefix and tag of its record, and its own id as the child.
pub(super) fn add_conflict(
    entries: &mut Entries,
    record: Key,
    id: Fingerprint,
    opened_at: Time,
    open_kind: Option<ConflictKind>,
) {
    let entry = Entry::new(opened_at, record.child(record.tag, id));
    match open_kind {
        Some(kind) => entries.extend([(OPEN, entry), (open_of(kind), entry)]),
        None => entries.push((RESOLVED, entry)),
    }
}

fn add_journal(entries: &mut Entries, key: Key, record: &Record) {
    let journal = record.journal();
    let callbacks = journal.callbacks.iter().map(|callback| callback.at);
    let mut times: SmallVec<[Time; 8]> =
        callbacks.chain(journal.messages.iter().map(|message| message.at)).collect();
    times.sort_unstable();
    times.dedup();
    entries.extend(times.into_iter().map(|at| (JOURNAL, Entry::new(at, key))));

    for (message, notification) in journal.notifications() {
        let entry = |at| Entry::new(at, key).with_item(notification.id.0);
        match notification.public_state() {
            NotificationState::Pending => entries.push((PENDING, entry(message.at))),
            NotificationState::Dead => entries.push((DEAD, entry(message.at))),
            NotificationState::Delivered | NotificationState::Unsent => {}
        }
        if let Some(due) = notification.due() {
            let queue = Queue::Deliveries(notification.recipient.clone(), message.queue_of(notification));
            entries.push((queue.index(), entry(due)));
        }
    }
}

fn add_terms(entries: &mut Entries, key: Key, record: &Record) {
    let mut add =
        |term: Term, at| entries.push((LOOKUP, Entry { term: Some(term.hash()), ..Entry::new(at, key) }));
    if let Some(task) = record.task() {
        task.registration.reference.iter().for_each(|text| add(Term::Reference(text), task.created_at));
        task.registration.request_id.iter().for_each(|id| add(Term::RequestId(id), task.created_at));
    }
    if let Some(request) = record.request().filter(|request| request.is_found_by_reference) {
        request.registration.reference.iter().for_each(|text| add(Term::Reference(text), request.created_at));
    }
    if key.tag != super::keys::TASK {
        record
            .owning_task_id()
            .into_iter()
            .chain(record.tasks_in_batch())
            .for_each(|id| add(Term::TaskId(id), Time::default()));
    }
}
