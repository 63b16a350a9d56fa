//! Turns a record of format 1 into the domain's record, with a blob for each of its values.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::record::{self, Values};
use super::types as v1;
use crate::domain::journal::Importance;
use crate::domain::message::Content;
use crate::domain::notification::{DeliveryState, FailedAttempt, FailureCause};
use crate::domain::registration::Registration;
use crate::domain::request::{Claim, RequestFingerprint, Round};
use crate::domain::shared::{SharedState, StateRecord};
use crate::domain::snapshot::{RenderedMessage, RequestError};
use crate::domain::task::{
    DeadlineState, History, HistoryEntry, Parked, ParkedBody, PollState, RegistrationStatus, ResultState,
    Settlement,
};
use crate::domain::*;
use crate::json::Pointer;
use crate::schema::blob::{Blobs, PackedBlob};
use crate::schema::unreadable::Defect;
use crate::store::Key;

type Result<T> = std::result::Result<T, Defect>;

pub struct Upgraded {
    pub record: Record,
    pub blobs: Blobs,
}

struct Converter<'a> {
    key: Key,
    values: &'a Values,
    blobs: Blobs,
}

impl record::Record {
    /// A notification that borrows its result has to be repaid first.
    pub fn upgrade(self, key: Key, values: &Values) -> Result<Upgraded> {
        let mut converter = Converter { key, values, blobs: Blobs::default() };

        let record = match self {
            Self::Task(task) => converter.task(*task)?,
            Self::Request(request) => converter.request(*request)?,
            Self::Unreadable(unreadable) => converter.unreadable(*unreadable)?,
            Self::Notification(notification) => converter.notification(*notification)?,
            Self::Dedup { expires_at } => Record::dedup(time(expires_at)),
            Self::RateLimit { .. } => return Err(Defect::Damaged),
        };
        Ok(Upgraded { record, blobs: converter.blobs })
    }

    /// A source's rate was the only state that instances of format 1 shared.
    pub fn upgrade_state(&self) -> Result<StateRecord> {
        let Self::RateLimit { free_at_micros } = *self else { return Err(Defect::Damaged) };
        let state = SharedState::RateLimit(RateLimitState { free_at_micros, ..RateLimitState::default() });
        Ok(StateRecord { source: SourceName::default(), state })
    }
}

impl Converter<'_> {
    fn task(&mut self, old: v1::Task) -> Result<Record> {
        let created_at = time(old.created_at);
        let mut task = Task {
            running: old.running,
            provider_status: old.provider_status.map(Into::into),
            deadline: deadline_state(&old.tracking),
            missed_deadlines: old.tracking.missed_deadlines,
            queries: old.tracking.queries,
            backoff_step: old.tracking.backoff_step,
            seen: old.seen.into_iter().map(Fingerprint).collect(),
            parked: old.parked.into_iter().map(|parked| self.parked(parked)).collect::<Result<_>>()?,
            conflicts: self.conflicts(old.conflicts)?,
            history: History { entries: old.history.into_iter().map(history_entry).collect(), dropped: 0 },
            settlement: old.settlement.map(|settlement| self.settlement(settlement)).transpose()?,
            shrink_at: old.shrink_at.map(time),
            forget_at: time(old.forget_at),
            ..Task::new(created_at)
        };
        if let Some(v1::TaskRegistration { client, owner, request_id, metadata, deadline, status }) =
            old.registration
        {
            task.registration = self.registration(v1::RequestRegistration {
                client,
                owner,
                request_id,
                kind: None,
                metadata,
                deadline,
            })?;
            task.status = match status {
                v1::RegistrationStatus::Adopted => RegistrationStatus::Adopted,
                v1::RegistrationStatus::Registered => RegistrationStatus::Registered { at: created_at },
                v1::RegistrationStatus::Shrunk => RegistrationStatus::Shrunk,
            };
            task.untracked = task.settlement.is_none() && task.deadline == DeadlineState::Inactive;
        }
        task.registration.kind = old.kind;
        task.poll = match old.tracking.query_at.map(time) {
            Some(until) if old.tracking.querying => PollState::Leased { until },
            Some(at) => PollState::Scheduled(at),
            None if task.deadline.is_active() => PollState::Unconfigured(created_at),
            None => PollState::Idle,
        };
        Ok(Record::restore(
            old.source.into(),
            Some(old.id.into()),
            Some(Subject::Task(task.into())),
            Journal::default(),
        ))
    }

    fn settlement(&mut self, old: v1::Settlement) -> Result<Settlement> {
        let result = match old.result_awaited_until {
            Some(until) => ResultState::Awaited { until: time(until) },
            None if old.result_expired => ResultState::Removed,
            None => ResultState::Notified,
        };
        Ok(Settlement { outcome: self.observation(old.outcome)?, revision: old.revision, result })
    }

    fn parked(&mut self, old: v1::Parked) -> Result<Parked> {
        let observation = self.observation(old.observation)?;
        let body = match old.scope {
            v1::Scope::AllBut(names) if names.is_empty() => ParkedBody::Unambiguous,
            v1::Scope::AllBut(names) => ParkedBody::ExceptKinds(task::KindList { names }),
            v1::Scope::Only(kind) => ParkedBody::OnlyKind(kind),
            v1::Scope::Unreadable(kind) => ParkedBody::UnreadableAs(kind),
        };
        // A reading that is meant for some kinds only must never stand in for a later callback.
        let group = if body == ParkedBody::Unambiguous {
            Parked::group_of(&observation)
        } else {
            Fingerprint::default()
        };
        Ok(Parked { observation, body, group, flag_at: old.flag_at.map(time) })
    }

    fn request(&mut self, old: v1::Request) -> Result<Record> {
        let v1::Round { started, attempts, doubtful, stopped, due, in_flight, lookups } = old.round;
        // Format 1 did not record which attempt left the doubt, so the earliest that could have counts.
        let connected = old.attempts.iter().find(|attempt| !matches!(attempt.end, v1::End::NotConnected));
        let first_attempt =
            connected.filter(|_| old.attempts.len() < 32).map_or(old.created_at, |attempt| attempt.at);
        let request = Request {
            erasure: None,
            is_found_by_reference: false,
            has_own_submit: false,
            id: old.id.into(),
            registration: self.registration(old.registration)?,
            params: self.payload(old.params)?,
            fingerprint: RequestFingerprint {
                fields: old.fingerprint.into_iter().map(|(name, hash)| (name, Fingerprint(hash))).collect(),
            },
            state: old.state.into(),
            revision: old.revision,
            task_id: old.task_id.map(TaskId::from),
            answer: None,
            claim: old.claim.map(|claim| Claim {
                observation: None,
                task_id: claim.task_id.into(),
                due: time(claim.due),
                resolution: resolution(claim.resolution),
            }),
            error: old.error.map(|error| self.request_error(&error)).transpose()?,
            attempts: old.attempts.into_iter().map(attempt).collect(),
            round: Round {
                started: time(started),
                attempts,
                doubtful_since: doubtful.then(|| time(first_attempt)),
                lacked_key: false,
                last_failure: None,
                stopped,
                due: due.map(time),
                in_flight: in_flight.map(time),
                lookups,
            },
            conflicts: self.conflicts(old.conflicts)?,
            created_at: time(old.created_at),
            review_at: time(old.review_at),
            key: None,
            callback_secret: None,
        };
        Ok(Record::restore(
            old.source.into(),
            None,
            Some(Subject::Request(request.into())),
            Journal::default(),
        ))
    }

    fn request_error(&mut self, old: &v1::Payload) -> Result<RequestError> {
        let error = old.json(self.key, self.values)?;
        let document = error.document();
        let member = |pointer| document.root().find(&Pointer::parse(pointer)?);
        let message = member("/message").and_then(|message| message.scalar()).ok_or(Defect::Damaged)?;
        Ok(RequestError { message, body: member("/body").map(|body| self.add_blob(body.text().into())) })
    }

    fn registration(&mut self, old: v1::RequestRegistration) -> Result<Registration> {
        let deadline = old.deadline.map(|deadline| match deadline {
            v1::Deadline::Never => Deadline::Never,
            v1::Deadline::After(span) => Deadline::After(span),
        });
        Ok(Registration {
            expect: None,
            client: old.client.into(),
            owner: old.owner,
            request_id: old.request_id.map(RequestId::from),
            reference: None,
            kind: old.kind,
            metadata: self.payload(old.metadata)?,
            deadline,
            trace: None,
        })
    }

    fn unreadable(&mut self, old: v1::Unreadable) -> Result<Record> {
        let body = old.body.ok_or(Defect::Damaged)?.json(self.key, self.values)?;
        let decoded = || STANDARD.decode(body.text().trim_matches('"')).map_err(|_| Defect::Damaged);
        let (form, bytes) = match old.form {
            v1::BodyForm::Document => (BodyForm::Document, body.text().into()),
            v1::BodyForm::Base64 => (BodyForm::Exact, decoded()?),
            v1::BodyForm::UnredactedBase64 => (BodyForm::Unredacted, decoded()?),
        };
        let arrival = Arrival {
            method: "POST".into(),
            size: old.size,
            sha256: old.sha256,
            body: Some(self.add_blob(bytes)),
            form,
            signed_id: old.signed_id,
            header_type: old.header_type,
            ..Arrival::default()
        };
        let task_id = old.task_id.map(TaskId::from);
        let callback = UnreadableCallback {
            arrival,
            parse_error: old.parse_error,
            task_id: task_id.clone(),
            event_id: None,
            event_type: None,
        };
        let unreadable = Unreadable {
            tasks_in_batch: Vec::new(),
            conflicts: self.conflicts(old.conflicts)?,
            expires_at: time(old.expires_at),
        };
        let conflict = unreadable.conflicts.all.first().ok_or(Defect::Damaged)?;
        let callbacks = vec![callback.journal_entry(conflict.id, conflict.opened_at, unreadable.expires_at)];
        let journal = Journal { callbacks, ..Journal::default() };
        Ok(Record::restore(old.source.into(), task_id, Some(Subject::Unreadable(unreadable)), journal))
    }

    fn notification(&mut self, old: v1::Notification) -> Result<Record> {
        let id = NotificationId(self.key.child.filter(|_| !old.borrows).ok_or(Defect::Damaged)?);
        let state = old.due.map_or(DeliveryState::Dead, |due| DeliveryState::Due(time(due)));
        let failure = |old| FailedAttempt { attempt: attempt(old), cause: FailureCause::Push, answer: None };
        let notification = Notification {
            attempts: old.attempts,
            budget_start: old.first_attempt.map(time),
            failures: old.failures.into_iter().map(failure).collect(),
            ..Notification::new(id, (&old.recipient).into(), state)
        };
        let body = old.body.ok_or(Defect::Damaged)?.json(self.key, self.values)?;
        // The subject of a conflict's notification is the conflict, but the body names its task too.
        let task_id = Pointer::parse("/data/taskId")
            .and_then(|pointer| body.document().root().find(&pointer)?.scalar());
        let content = Content::Rendered(RenderedMessage {
            subject: old.subject,
            body: Some(self.add_blob(body.text().into())),
        });
        let message = Message {
            trace: None,
            key: id.0,
            topic: old.topic.into(),
            at: time(old.created_at),
            content,
            erased: false,
            retention: None,
            notifications: vec![notification],
        };
        let journal = Journal { messages: vec![message], ..Journal::default() };
        Ok(Record::restore(old.source.into(), task_id.map(TaskId::from), None, journal))
    }

    fn conflicts(&mut self, old: v1::Conflicts) -> Result<Conflicts> {
        let all = old.all.into_iter().map(|old| {
            Ok(Conflict {
                unmet: Vec::new(),
                is_task_decided: false,
                id: ConflictId(Fingerprint(old.id)),
                kind: old.kind.into(),
                cause: Fingerprint(old.cause),
                confirmed: old.confirmed.map(|side| self.observation(side)).transpose()?,
                incoming: old.incoming.map(|side| self.observation(side)).transpose()?,
                other_task: old.other_task.map(TaskId::from),
                evidence: old
                    .evidence
                    .into_iter()
                    .map(|side| self.observation(side))
                    .collect::<Result<_>>()?,
                evidence_dropped: old.evidence_dropped,
                seen: old.seen,
                revision: old.revision,
                recheck: old.recheck.into(),
                opened_at: time(old.opened_at),
                resolution: old.resolution.map(resolution),
            })
        });
        Ok(Conflicts { all: all.collect::<Result<_>>()?, opened: old.opened })
    }

    fn observation(&mut self, old: v1::Observation) -> Result<Observation> {
        Ok(Observation {
            timing: Timing::default(),
            reported_by: None,
            related_id: None,
            state: old.state.into(),
            provider_status: old.provider_status.map(Into::into),
            result: self.payload(old.result)?,
            error: self.payload(old.error)?,
            content: Fingerprint(old.content),
            details: Fingerprint::default(),
            via: old.via.into(),
            event_id: old.event_id.map(EventId::from),
            owner: old.owner,
            at: time(old.at),
        })
    }

    fn payload(&mut self, old: Option<v1::Payload>) -> Result<Option<Payload>> {
        old.map(|old| Ok(self.add_blob(old.json(self.key, self.values)?.text().into()))).transpose()
    }

    fn add_blob(&mut self, bytes: Vec<u8>) -> Payload {
        let blob = Blob::new(bytes);
        self.blobs.insert(blob.id(), PackedBlob::pack(&blob));
        blob.whole()
    }
}

fn time(millis: u64) -> Time {
    Time::from_millis(millis)
}

fn deadline_state(old: &v1::Tracking) -> DeadlineState {
    match old.deadline.map(time) {
        Some(until) if old.awaits_last_query => DeadlineState::AwaitingLastQuery { until },
        Some(at) => DeadlineState::At(at),
        None if old.polled => DeadlineState::Never,
        None if old.unknown => DeadlineState::Missed,
        None => DeadlineState::Inactive,
    }
}

fn history_entry(old: v1::HistoryEntry) -> HistoryEntry {
    let importance = match old.outcome {
        _ if !old.decisive => Importance::Routine,
        v1::Outcome::Applied => Importance::Settled,
        v1::Outcome::Conflict => Importance::OpenedConflict,
        _ => Importance::Corrected,
    };
    let (by, note) = old.by.unzip();
    HistoryEntry {
        occurred_at: None,
        reported_by: None,
        at: time(old.at),
        via: old.via.into(),
        event_id: old.event_id.map(EventId::from),
        state: old.state.into(),
        outcome: old.outcome.into(),
        importance,
        by,
        note: note.flatten(),
    }
}

fn resolution(v1::Resolution { action, by, note, at, fingerprint, ruled_out }: v1::Resolution) -> Resolution {
    let ruled_out = ruled_out.into_iter().map(Fingerprint).collect();
    Resolution {
        action: action.into(),
        by,
        note,
        at: time(at),
        fingerprint: Fingerprint(fingerprint),
        ruled_out,
    }
}

fn attempt(v1::Attempt { at, status, end }: v1::Attempt) -> Attempt {
    Attempt { at: time(at), status, end: end.into() }
}
