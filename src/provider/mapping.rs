//! What an event says: which task it is about, of which kind, and in what state.

use std::cell::RefCell;
use std::sync::Arc;

use super::field::{Field, unknown_status};
use super::source::{Kind, Source, WithoutTask};
use crate::domain::Timing;
use crate::domain::policy::matches_any;
use crate::domain::{
    About, Arrival, Blob, Callback, EventId, Hint, Observation, Payload, Reading, TaskId, TaskReport,
    UnreadableCallback, Via, WithBlobs,
};
use crate::json::{Item, Value};
use smol_str::{SmolStr, format_smolstr};

pub enum Event {
    Callback(Arc<Callback>),
    /// It cannot be read. It is kept, and answered 422.
    Refused(Box<UnreadableCallback>),
    /// It is not understood. It is kept, and answered 200, because providers disable endpoints that fail.
    Queued(Box<UnreadableCallback>),
}

impl Event {
    pub fn event_id(&self) -> Option<&EventId> {
        match self {
            Self::Callback(callback) => Some(&callback.event_id),
            Self::Refused(unreadable) | Self::Queued(unreadable) => unreadable.event_id.as_ref(),
        }
    }

    pub fn task_id(&self) -> Option<&TaskId> {
        match self {
            Self::Callback(callback) => callback.task_id(),
            Self::Refused(unreadable) | Self::Queued(unreadable) => unreadable.task_id.as_ref(),
        }
    }
}

/// A redacted event, and the blob that holds its text.
struct Body<'a> {
    item: &'a Item<'a>,
    blob: &'a Blob,
    arrival: &'a Arrival,
    /// The results and errors that were copied out of the document.
    copies: RefCell<Vec<Blob>>,
}

impl Body<'_> {
    fn part(&self, value: Value) -> Payload {
        self.blob.part(value.range_in(&self.blob.bytes))
    }
}

impl Source {
    /// `item` lies in `blob`.
    pub(super) fn map(&self, item: &Item, blob: &Blob, arrival: &Arrival) -> WithBlobs<Event> {
        let body = Body { item, blob, arrival, copies: RefCell::default() };
        let unreadable = |parse_error| {
            let text = |field: &Field| field.text(item).ok().flatten();
            Box::new(UnreadableCallback {
                arrival: arrival.clone(),
                parse_error,
                task_id: text(&self.mapping.task_id).map(Into::into),
                event_id: text(&self.mapping.event_id)
                    .as_deref()
                    .or(arrival.signed_id.as_deref())
                    .map(Into::into),
                event_type: text(&self.mapping.event_type)
                    .map(String::from)
                    .or_else(|| arrival.header_type.clone()),
            })
        };
        let value = match self.map_by_kinds(&body) {
            Ok(callback) if self.is_not_understood(&callback) => {
                Event::Queued(unreadable(self.why_not_understood(item)))
            }
            Ok(callback) => Event::Callback(callback.into()),
            Err(parse_error) => Event::Refused(unreadable(parse_error)),
        };
        let mut blobs = body.copies.into_inner();
        blobs.push(blob.clone());
        WithBlobs { value, blobs }
    }

    fn is_not_understood(&self, callback: &Callback) -> bool {
        self.without_task == WithoutTask::Queue
            && matches!(callback.about, About::NoTask)
            && callback.event_type.is_none()
            && !self.policy.has_event_recipient(None, callback.owner.as_deref())
    }

    fn why_not_understood(&self, item: &Item) -> String {
        let task_id = self.kinds.first().map_or(&self.mapping.task_id, |kind| &kind.mapping.task_id);
        let advice = if item.value.is_array() { "; for a batch, set `split`" } else { "" };
        format!("it has neither an event type nor a task id: there is no {task_id}{advice}")
    }

    /// Without the journal a value is copied, so that the rest of the body is not kept for its sake.
    fn payload_of(&self, value: Value, body: &Body) -> Payload {
        if self.policy.journal {
            return body.part(value);
        }
        let copy = Blob::new(value.text().to_owned());
        let payload = copy.whole();
        body.copies.borrow_mut().push(copy);
        payload
    }

    /// Only the stored task knows its kind, so the body is read as each kind that it fits.
    fn map_by_kinds(&self, body: &Body) -> Result<Callback, String> {
        let item = body.item;
        let signed_type = self.mapping.event_type.text(item)?;
        let map_as = |kind| self.map_as(kind, signed_type.as_deref(), body);
        let mut kinds: Vec<_> =
            self.kinds.iter().filter(|kind| kind.fits(signed_type.as_deref(), item)).collect();
        if kinds.len() < 2 {
            return map_as(kinds.pop());
        }
        kinds.sort_by_key(|kind| kind.rank(item));
        let Some(task_id) = kinds[0].task_id(item) else { return map_as(Some(kinds[0])) };
        kinds.retain(|kind| kind.task_id(item).as_ref() == Some(&task_id));

        // It is a callback if any kind finds a status in it. To the other kinds it is unreadable.
        let mut callbacks = Vec::new();
        let mut readings = Vec::new();
        for kind in kinds {
            let callback = map_as(Some(kind));
            let reading = match &callback {
                Ok(callback) => callback.report().map(|report| report.suggested.clone()),
                Err(why) => Some(Reading {
                    kind: Some(kind.name.clone()),
                    request_id: None,
                    observation: Err(why.clone()),
                }),
            };
            readings.extend(reading.map(|reading| (kind.rank(item), reading)));
            callbacks.push(callback);
        }
        let mut callback = callbacks.swap_remove(callbacks.iter().position(Result::is_ok).unwrap_or(0))?;
        readings.sort_by_key(|(rank, reading)| (*rank, reading.observation.is_err()));
        let mut readings = readings.into_iter().map(|(_, reading)| reading);
        if let (About::Report(report), Some(suggested)) = (&mut callback.about, readings.next()) {
            *report = TaskReport { task_id: task_id.into(), suggested, others: readings.collect() };
        }
        Ok(callback)
    }

    fn map_as(
        &self,
        kind: Option<&Kind>,
        signed_type: Option<&str>,
        body: &Body,
    ) -> Result<Callback, String> {
        let Body { item, arrival, .. } = *body;
        let mapping = kind.map_or(&self.mapping, |kind| &kind.mapping);
        let event_id = mapping.event_id.text(item)?.or_else(|| arrival.signed_id.as_ref().map(SmolStr::new));
        let mut callback = Callback {
            event_id: event_id
                .unwrap_or_else(|| format_smolstr!("sha256:{}", hex::encode(&arrival.content_hash()[..16])))
                .into(),
            event_type: signed_type.map(String::from).or_else(|| arrival.header_type.clone()),
            owner: mapping.owner.text(item)?.map(String::from),
            arrival: arrival.clone(),
            // A part of a batch that holds no item is passed on with all that encloses it.
            document: if item.is_in_batch && item.value.is_null() {
                body.blob.whole()
            } else {
                body.part(item.value)
            },
            about: About::NoTask,
            related_id: None,
            request_token: None,
            arrived_at: None,
        };
        if self.ignore.any(item) {
            let task_id = mapping.task_id.text(item).ok().flatten().map(Into::into);
            return Ok(Callback { about: About::Unwanted(task_id), ..callback });
        }

        // Like the event's time, this is no reason to refuse a callback.
        let related_id = mapping.related_id.texts(item).find_map(Result::ok).map(TaskId::from);
        let has_tasks = kind.is_some() || self.kinds.is_empty();
        let needs_task =
            kind.is_some() || (self.without_task == WithoutTask::Refuse && signed_type.is_none());
        let task_id: TaskId = match if has_tasks || needs_task { mapping.task_id.text(item)? } else { None } {
            Some(_) if !has_tasks => return Err("it has no type, and fits none of the kinds".into()),
            Some(task_id) => task_id.into(),
            None if needs_task => {
                return Err(format!("the task id is missing: there is no {}", mapping.task_id));
            }
            None => return Ok(Callback { related_id, ..callback }),
        };
        callback.related_id = related_id.filter(|related| *related != task_id);
        let kind = kind.map(|kind| kind.name.clone());
        let is_hint = self.confirms && mapping.query.is_some();
        let status = if is_hint { None } else { Some(mapping.statuses.read(&mapping.status, item)?) };
        let observation = match status {
            Some((provider_status, Some(state))) => {
                let [result, error] = [&mapping.result, &mapping.error]
                    .map(|field| field.value(item).map(|value| (value, self.payload_of(value, body))));
                Ok(Observation {
                    provider_status: Some(provider_status),
                    event_id: Some(callback.event_id.clone()),
                    owner: callback.owner.clone(),
                    timing: Timing { occurred_at: mapping.occurred_at.time(item), ..Timing::default() },
                    ..Observation::new(
                        Via::Callback,
                        state,
                        result,
                        error,
                        &self.policy.rules(kind.as_deref()).compare,
                    )
                })
            }
            Some((word, None)) if !mapping.statuses.is_hint(&word) => Err(unknown_status(&word)),
            Some((word, None)) if mapping.query.is_none() => {
                Err(format!("{word:?} tells no state, so the source needs a `query` table"))
            }
            _ => return Ok(Callback { about: About::Hint(Hint { task_id, kind }), ..callback }),
        };
        let suggested =
            Reading { kind, request_id: mapping.request_id.text(item)?.map(Into::into), observation };
        callback.about = About::Report(TaskReport { task_id, suggested, others: Vec::new() });
        Ok(callback)
    }
}

impl Kind {
    fn task_id(&self, item: &Item) -> Option<SmolStr> {
        self.mapping.task_id.text(item).ok().flatten()
    }

    fn fits(&self, event_type: Option<&str>, item: &Item) -> bool {
        let is_listed = |patterns: &[String], text: Option<&str>| {
            patterns.is_empty() || text.is_some_and(|text| matches_any(patterns, text))
        };
        is_listed(&self.events, event_type)
            && self.when.iter().all(|path| path.is_present(item))
            && match self.task_id(item) {
                Some(id) => is_listed(&self.ids, Some(&id)),
                None => !self.events.is_empty(),
            }
    }

    /// Kinds whose prefix the id has come first, and those that name another prefix come later.
    fn rank(&self, item: &Item) -> u8 {
        match self.task_id(item) {
            _ if self.is_registered_only => 3,
            Some(id) if self.has_prefix_of(&id) => 0,
            _ if self.id_prefixes.is_empty() => 1,
            _ => 2,
        }
    }
}
