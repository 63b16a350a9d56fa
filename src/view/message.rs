//! The body of a notification. It is rendered from a stored snapshot at every attempt, so it must never change.
//!
//! These types are separate from the API's views, which may gain fields. A field that is added here has to be left
//! out for the snapshots that were stored without it.

use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::conflict::{self, ConflictState, differing_places, excerpt_of};
use super::ids;
use crate::domain::message::Content;
use crate::domain::snapshot::{ConflictSnapshot, EventSnapshot, RequestSnapshot, RequestState, TaskSnapshot};
use crate::domain::{
    Action, Attempt, ConflictKind, End, Message, Observation, Payload, Record, State, TaskId, Time, Topic,
    Via,
};
use crate::json::Json;
use crate::schema::{BadRecord, Contents, keys};
use crate::store::Key;

type Result<T> = std::result::Result<T, BadRecord>;
type Text<'a> = Option<&'a str>;
type Raw<'a> = Option<&'a RawValue>;

#[derive(Serialize)]
struct Envelope<T> {
    r#type: Topic,
    timestamp: Time,
    data: T,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TaskBody<'a> {
    source: &'a str,
    task_id: &'a str,
    kind: Text<'a>,
    client: &'a str,
    owner: Text<'a>,
    request_id: Text<'a>,
    reference: Text<'a>,
    metadata: Raw<'a>,
    state: State,
    provider_status: Text<'a>,
    result: Raw<'a>,
    error: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<ProgressBody<'a>>,
    revision: u32,
    settled_by: Option<Via>,
    created_at: Time,
    settled_at: Option<Time>,
    conflicts: Vec<String>,
    tracked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    occurred_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reported_by: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    related_id: Text<'a>,
}

#[derive(Serialize)]
struct ProgressBody<'a> {
    sequence: u32,
    result: Raw<'a>,
    error: Raw<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RequestBody<'a> {
    source: &'a str,
    request_id: &'a str,
    state: RequestState,
    revision: u32,
    task_id: Text<'a>,
    error: Option<RequestErrorBody<'a>>,
    reference: Text<'a>,
    metadata: Raw<'a>,
    attempts: Vec<AttemptBody>,
}

#[derive(Serialize)]
struct RequestErrorBody<'a> {
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Raw<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AttemptBody {
    at: Time,
    http_status: Option<u16>,
    end: End,
}

/// A forwarded event.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Event)]
pub struct EventBody<'a> {
    source: &'a str,
    event_id: &'a str,
    event_type: Option<&'a str>,
    owner: Option<&'a str>,
    #[schema(value_type = Json)]
    payload: Option<&'a RawValue>,
    /// For an event that came in a batch or an envelope: the objects around it, with the event in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Json>)]
    envelope: Option<&'a RawValue>,
    /// Another task that the event concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    related_id: Option<&'a str>,
}

/// A conflict as it was when it opened.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConflictBody<'a> {
    id: String,
    kind: ConflictKind,
    state: ConflictState,
    summary: &'a str,
    source: &'a str,
    task_id: Text<'a>,
    request_id: Text<'a>,
    client: Text<'a>,
    owner: Text<'a>,
    bound_task_id: Text<'a>,
    revision: Option<u32>,
    confirmed: Option<StatementBody<'a>>,
    incoming: Option<StatementBody<'a>>,
    differs: Vec<String>,
    evidence: Vec<StatementBody<'a>>,
    evidence_dropped: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    callback: Option<UnreadableBody<'a>>,
    seen: u32,
    actions: &'a [Action],
    opened_at: Time,
    resolution: (),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StatementBody<'a> {
    state: State,
    result: Raw<'a>,
    error: Raw<'a>,
    via: Via,
    event_id: Text<'a>,
    owner: Text<'a>,
    at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    occurred_at: Option<Time>,
}

#[derive(Serialize)]
struct UnreadableBody<'a> {
    complaint: &'a str,
    size: u64,
    sha256: String,
    excerpt: Option<String>,
}

/// The record that holds a message, and the content that the message refers to.
struct Renderer<'a> {
    key: Key,
    record: &'a Record,
    contents: &'a Contents,
}

/// `key` and `record` are those of the record that holds the message.
pub fn render_message(key: Key, record: &Record, message: &Message, contents: &Contents) -> Result<Vec<u8>> {
    fn write(message: &Message, data: impl Serialize) -> Vec<u8> {
        let mut body = Vec::with_capacity(message.size());
        // Writing to memory cannot fail, and none of these types has a map with keys that JSON lacks.
        _ = serde_json::to_writer(
            &mut body,
            &Envelope { r#type: message.topic, timestamp: message.at, data },
        );
        body
    }
    let renderer = Renderer { key, record, contents };
    Ok(match &message.content {
        Content::Task(task) => write(message, renderer.task(task)?),
        Content::Request(request) => write(message, renderer.request(request)?),
        Content::Event(event) => write(message, renderer.event(event)?),
        Content::Conflict(conflict) => write(message, renderer.conflict(conflict)?),
        Content::Rendered(rendered) => {
            renderer.json(rendered.body)?.map_or_else(|| write(message, ()), |body| body.get().into())
        }
    })
}

impl<'a> Renderer<'a> {
    fn json(&self, payload: Option<Payload>) -> Result<Raw<'a>> {
        self.contents.raw_json(payload)
    }

    fn task(&self, task: &'a TaskSnapshot) -> Result<TaskBody<'a>> {
        let progress = task.progress.map(|progress| {
            Ok(ProgressBody {
                sequence: progress.sequence,
                result: self.json(progress.result)?,
                error: self.json(progress.error)?,
            })
        });
        let conflicts =
            task.open_conflicts.iter().map(|id| ids::conflict(Key { tag: keys::TASK, ..self.key }, *id));
        Ok(TaskBody {
            source: self.record.source(),
            task_id: self.record.task_id().map_or("", TaskId::as_str),
            kind: task.kind.as_deref(),
            client: &task.client,
            owner: task.owner.as_deref(),
            request_id: task.request_id.as_deref(),
            reference: task.reference.as_deref(),
            metadata: self.json(task.metadata)?,
            state: task.state,
            provider_status: task.provider_status.as_deref(),
            result: self.json(task.result)?,
            error: self.json(task.error)?,
            progress: progress.transpose()?,
            revision: task.revision,
            settled_by: task.settled_by,
            created_at: task.created_at,
            settled_at: task.settled_at,
            conflicts: conflicts.collect(),
            tracked: task.tracked,
            occurred_at: task.occurred_at,
            reported_by: task.reported_by.as_deref(),
            related_id: task.related_id.as_deref(),
        })
    }

    fn request(&self, request: &'a RequestSnapshot) -> Result<RequestBody<'a>> {
        let error = request
            .error
            .as_ref()
            .map(|error| Ok(RequestErrorBody { message: &error.message, body: self.json(error.body)? }));
        let attempt = |&Attempt { at, status, end }| AttemptBody { at, http_status: status, end };
        Ok(RequestBody {
            source: self.record.source(),
            request_id: &request.id,
            state: request.state,
            revision: request.revision,
            task_id: request.task_id.as_deref(),
            error: error.transpose()?,
            reference: request.reference.as_deref(),
            metadata: self.json(request.metadata)?,
            attempts: request.attempts.iter().map(attempt).collect(),
        })
    }

    fn event(&self, event: &'a EventSnapshot) -> Result<EventBody<'a>> {
        Ok(EventBody {
            source: self.record.source(),
            event_id: &event.id,
            event_type: event.event_type.as_deref(),
            owner: event.owner.as_deref(),
            payload: self.json(event.document)?,
            envelope: self.json(event.envelope)?,
            related_id: event.related_id.as_deref(),
        })
    }

    fn conflict(&self, snapshot: &'a ConflictSnapshot) -> Result<ConflictBody<'a>> {
        let conflict = &snapshot.conflict;
        let statement = |side: &'a Observation| {
            let (result, error) = (self.json(side.result)?, self.json(side.error)?);
            let (event_id, owner) = (side.event_id.as_deref(), side.owner.as_deref());
            Ok(StatementBody {
                state: side.state,
                result,
                error,
                via: side.via,
                event_id,
                owner,
                at: side.at,
                occurred_at: side.timing.occurred_at,
            })
        };
        let callback = snapshot.unreadable.as_ref().map(|unreadable| {
            let (sha256, excerpt) = (hex::encode(unreadable.sha256), excerpt_of(unreadable, self.contents)?);
            Ok(UnreadableBody { complaint: &unreadable.parse_error, size: unreadable.size, sha256, excerpt })
        });
        Ok(ConflictBody {
            id: conflict::id_of(self.key, snapshot),
            kind: conflict.kind,
            state: ConflictState::Open,
            summary: &snapshot.summary,
            source: self.record.source(),
            task_id: snapshot.task_id.as_deref(),
            request_id: snapshot.request_id.as_deref(),
            client: snapshot.client.as_deref(),
            owner: snapshot.owner.as_deref(),
            bound_task_id: snapshot.bound_task_id.as_deref(),
            revision: snapshot.revision,
            confirmed: conflict.confirmed.as_ref().map(statement).transpose()?,
            incoming: conflict.incoming.as_ref().map(statement).transpose()?,
            differs: differing_places(snapshot, self.contents)?,
            evidence: conflict.evidence.iter().map(statement).collect::<Result<_>>()?,
            evidence_dropped: conflict.evidence_dropped,
            callback: callback.transpose()?,
            seen: conflict.seen,
            actions: &snapshot.actions,
            opened_at: conflict.opened_at,
            resolution: (),
        })
    }
}
