//! What a callback's document says: which task it is about, of which kind, and in what state.

use super::read::unmapped;
use super::{Envelope, Kind, Shape, Source, glob};
use crate::domain::json::Document;
use crate::domain::{Callback, Json, Observation, Stray, Via};

pub struct Event {
    pub id: String,
    pub event_type: Option<String>,
    pub owner: Option<String>,
    /// The redacted body, if the event's type is to be forwarded.
    pub forward: Option<Json>,
    pub subject: Subject,
}

pub enum Subject {
    NoTask,
    Task(TaskEvent),
    /// A task's event with a status word that the source doesn't map.
    Unmapped(Stray),
}

pub struct TaskEvent {
    pub task_id: String,
    /// The kind that the body suggests.
    pub kind: Option<String>,
    pub request_id: Option<String>,
    pub callback: Callback,
    /// What is kept instead, if the task is of one of these kinds: the body fits them, but not their words.
    pub misfits: Vec<(String, Stray)>,
}

impl Event {
    pub fn task_id(&self) -> Option<&str> {
        match &self.subject {
            Subject::NoTask => None,
            Subject::Task(task) => Some(&task.task_id),
            Subject::Unmapped(stray) => stray.task_id.as_deref(),
        }
    }
}

/// A document, and what is needed to name it or keep it.
pub(super) struct Body<'a> {
    pub document: &'a Document<'a>,
    pub envelope: &'a Envelope,
    pub hash: &'a dyn Fn() -> [u8; 32],
    pub stray: &'a dyn Fn(String) -> Stray,
}

impl Source {
    /// Only the store knows the task's kind, so the body is read as each kind that it fits.
    pub(super) fn event(&self, body: &Body) -> Result<Event, String> {
        let signed_type = self.shape.event_type.text(body.document)?;
        let read = |kind| self.event_as(kind, signed_type.as_deref(), body);
        let mut kinds: Vec<_> =
            self.kinds.iter().filter(|kind| kind.fits(signed_type.as_deref(), body.document)).collect();
        if kinds.len() < 2 {
            return read(kinds.pop());
        }
        kinds.sort_by_key(|kind| kind.remoteness(body.document));
        let mut readings: Vec<_> = kinds.into_iter().map(|kind| (kind, read(Some(kind)))).collect();
        let is_whole = |reading: &_| matches!(reading, Ok(Event { subject: Subject::Task(_), .. }));
        let first = readings.iter().position(|(_, reading)| is_whole(reading)).unwrap_or(0);
        let mut event = readings.remove(first).1?;
        if let Subject::Task(task) = &mut event.subject {
            for (kind, reading) in readings {
                task.add_reading(kind, reading, body);
            }
        }
        Ok(event)
    }

    fn event_as(&self, kind: Option<&Kind>, signed_type: Option<&str>, body: &Body) -> Result<Event, String> {
        let (shape, document) = (kind.map_or(&self.shape, |kind| &kind.shape), body.document);
        let id = shape.event_id.text(document)?.or_else(|| body.envelope.signed_id.clone());
        let id = id.unwrap_or_else(|| format!("sha256:{}", hex::encode(&(body.hash)()[..16])));
        let owner = shape.owner.text(document)?;

        let has_tasks = kind.is_some() || self.kinds.is_empty();
        let needs_task = kind.is_some() || (self.task_required && signed_type.is_none());
        let subject = match (has_tasks || needs_task).then(|| shape.task_id.text(document)).transpose()? {
            Some(Some(_)) if !has_tasks => return Err("it has no type, and fits none of the kinds".into()),
            Some(Some(task_id)) => match shape.statuses.read(&shape.status, document)? {
                (word, Some(state)) => {
                    let kind = kind.map(|kind| kind.name.clone());
                    let (result, error) = values(shape, document);
                    let stated =
                        self.observation(Via::Callback, kind.as_deref(), (word, state), result, error);
                    let stated = Observation { event_id: Some(id.clone()), owner: owner.clone(), ..stated };
                    let (request_id, callback) = (shape.request_id.text(document)?, stated.into());
                    Subject::Task(TaskEvent { task_id, kind, request_id, callback, misfits: Vec::new() })
                }
                (word, None) => {
                    Subject::Unmapped(Stray { task_id: Some(task_id), ..(body.stray)(unmapped(&word)) })
                }
            },
            _ if needs_task => return Err(format!("the task id is missing: there is no {}", shape.task_id)),
            _ => Subject::NoTask,
        };
        let event_type = signed_type.map(String::from).or_else(|| body.envelope.header_type.clone());
        Ok(Event { id, event_type, owner, forward: None, subject })
    }
}

fn values(shape: &Shape, document: &Document) -> (Option<Json>, Option<Json>) {
    (shape.result.value(document).map(Json::from), shape.error.value(document).map(Json::from))
}

impl TaskEvent {
    /// Notes how another kind reads the body, if it finds the same task there.
    fn add_reading(&mut self, kind: &Kind, reading: Result<Event, String>, body: &Body) {
        if kind.task_id(body.document).as_ref() != Some(&self.task_id) {
            return;
        }
        let stray = match reading.map(|event| event.subject) {
            Ok(Subject::Task(other)) => return self.callback.add(&kind.name, other.callback.observation),
            Ok(Subject::NoTask) => return,
            Ok(Subject::Unmapped(stray)) => stray,
            Err(complaint) => Stray { task_id: Some(self.task_id.clone()), ..(body.stray)(complaint) },
        };
        self.misfits.push((kind.name.clone(), stray));
    }

    /// What is kept of the callback, if a task of `kind` cannot read it.
    pub fn misfit(&self, kind: Option<&str>) -> Option<&Stray> {
        self.misfits.iter().find(|(name, _)| Some(name.as_str()) == kind).map(|(_, stray)| stray)
    }
}

impl Kind {
    fn task_id(&self, document: &Document) -> Option<String> {
        self.shape.task_id.text(document).ok().flatten()
    }

    fn fits(&self, event_type: Option<&str>, document: &Document) -> bool {
        let listed = |patterns: &[String], text: Option<&str>| {
            patterns.is_empty() || text.is_some_and(|text| patterns.iter().any(|pattern| glob(pattern, text)))
        };
        listed(&self.events, event_type)
            && self.when.iter().all(|pointer| document.find(pointer).is_some())
            && match self.task_id(document) {
                Some(id) => listed(&self.ids, Some(&id)),
                None => !self.events.is_empty(),
            }
    }

    /// Kinds whose prefix the id has come first, and those that name another come last.
    fn remoteness(&self, document: &Document) -> u8 {
        match self.task_id(document) {
            Some(id) if self.has_prefix_of(&id) => 0,
            _ if self.id_prefixes.is_empty() => 1,
            _ => 2,
        }
    }
}
