//! A verified callback: how it arrived, and what it reports.

use super::fingerprint::{Fingerprint, Hasher};
use super::ids::{EventId, RequestId, TaskId};
use super::named::named;
use super::observation::Observation;
use super::payload::Payload;
use super::time::Time;
use smol_str::SmolStr;

#[derive(Clone, Debug)]
pub struct Callback {
    pub event_id: EventId,
    pub event_type: Option<String>,
    pub owner: Option<String>,
    pub arrival: Arrival,
    /// The body as redacted JSON, which is what `event.received` carries.
    pub document: Payload,
    pub about: About,
    /// Another task that the event concerns, such as the payment behind a refund.
    pub related_id: Option<TaskId>,
    /// The token in the URL that was called, if that came from `callback_url`. It is never stored.
    pub request_token: Option<RequestToken>,
    /// For a stored callback that is being run again, when it arrived.
    pub arrived_at: Option<Time>,
}

/// Names a request, and proves that its bearer was sent that request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RequestToken {
    /// The hash by which the request is stored.
    pub request: [u8; 16],
    pub secret: [u8; 16],
}

impl std::fmt::Debug for RequestToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("RequestToken")
    }
}

named! {
    /// How an event reached settlehook.
    #[derive(Default)]
    pub enum Origin {
        #[default]
        Callback = "callback",
        CatchUp = "catch_up",
    }
}

#[derive(Clone, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "most callbacks are reports, and a box would cost each an allocation"
)]
pub enum About {
    Report(TaskReport),
    Hint(Hint),
    NoTask,
    /// The source's `ignore` names it. It changes no task, but is erased with the one that it mentions.
    Unwanted(Option<TaskId>),
}

/// A callback that says only that its task may have changed. A query decides.
#[derive(Clone, Debug)]
pub struct Hint {
    pub task_id: TaskId,
    pub kind: Option<String>,
}

/// What is kept of the HTTP request, for the journal and for reading it again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrival {
    pub method: SmolStr,
    /// Only the headers that may be stored. Their names are in lower case.
    pub headers: Vec<(SmolStr, SmolStr)>,
    /// The size and hash of the bytes that arrived.
    pub size: u64,
    pub sha256: [u8; 32],
    /// The hash that stands in for a missing event id, where `body` would no longer give it.
    pub document_hash: Option<[u8; 32]>,
    pub body: Option<Payload>,
    pub form: BodyForm,
    /// The event id from a signed header.
    pub signed_id: Option<String>,
    /// The event type from a header.
    pub header_type: Option<String>,
    pub origin: Origin,
}

/// What the stored body of an [`Arrival`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyForm {
    /// It is the bytes that arrived.
    #[default]
    Exact,
    /// It is the JSON document that was read, after redaction.
    Document,
    /// The same, but the event lies within it, since it was split from a batch or taken out of an envelope.
    Enclosed,
    /// It is the bytes that arrived, but they could not be redacted. They are never served.
    Unredacted,
}

/// What a callback reports about its task.
///
/// Kinds of task can differ in their fields and status words, and only the stored task knows its kind.
/// So the body is read as each kind that it fits.
#[derive(Clone, Debug)]
pub struct TaskReport {
    pub task_id: TaskId,
    /// The reading by the kind that the body suggests. It also serves kinds that the body does not fit.
    pub suggested: Reading,
    pub others: Vec<Reading>,
}

#[derive(Clone, Debug)]
pub struct Reading {
    pub kind: Option<String>,
    pub request_id: Option<RequestId>,
    /// The error says why this kind cannot read the body.
    pub observation: Result<Observation, String>,
}

impl Callback {
    pub fn task_id(&self) -> Option<&TaskId> {
        match &self.about {
            About::Report(TaskReport { task_id, .. }) | About::Hint(Hint { task_id, .. }) => Some(task_id),
            About::NoTask | About::Unwanted(_) => None,
        }
    }

    /// The task that it is shown and erased with.
    pub fn mentioned_task_id(&self) -> Option<&TaskId> {
        if let About::Unwanted(task_id) = &self.about { task_id.as_ref() } else { self.task_id() }
    }

    pub fn report(&self) -> Option<&TaskReport> {
        if let About::Report(report) = &self.about { Some(report) } else { None }
    }

    /// Starts the hash by which a forwarded event is deduplicated.
    pub fn forwarding_identity(&self, source: &str) -> Hasher {
        Hasher::default().text(source).text(&self.event_id).optional(self.owner.as_deref())
    }
}

impl BodyForm {
    pub fn is_as_sent(self) -> bool {
        matches!(self, Self::Exact | Self::Unredacted)
    }
}

impl Arrival {
    /// The body, unless it is gone or must not be served.
    pub fn servable_body(&self) -> Option<Payload> {
        if self.form == BodyForm::Unredacted { None } else { self.body }
    }

    /// The objects that enclose the event, with the event in its place.
    pub fn envelope(&self) -> Option<Payload> {
        self.body.filter(|_| self.form == BodyForm::Enclosed)
    }

    /// Tells one unreadable body from another.
    pub fn content_hash(&self) -> [u8; 32] {
        self.document_hash.unwrap_or(self.sha256)
    }

    pub(super) fn remove_content(&mut self) {
        self.body = None;
        self.headers.clear();
    }
}

impl TaskReport {
    pub fn readings(&self) -> impl Iterator<Item = &Reading> {
        std::iter::once(&self.suggested).chain(&self.others)
    }

    pub fn read_as(&self, kind: Option<&str>) -> &Reading {
        self.others.iter().find(|other| other.kind.as_deref() == kind).unwrap_or(&self.suggested)
    }

    pub fn request_id(&self) -> Option<&RequestId> {
        self.readings().find_map(|reading| reading.request_id.as_ref())
    }
}

impl Reading {
    /// What makes an event the same event within its task. An event that could not be read has no identity,
    /// so that a resend counts once the config can read it.
    pub fn identity(&self) -> Option<Fingerprint> {
        let Observation { event_id, owner, content, .. } = self.observation.as_ref().ok()?;
        let identity = Hasher::default().text(event_id.as_ref()?).optional(owner.as_deref()).part(content.0);
        Some(identity.optional(self.kind.as_deref()).fingerprint())
    }
}
