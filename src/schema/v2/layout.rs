//! The number of every stored field and variant.
//!
//! Once released, a number keeps its meaning for good. A new field takes a new number, and a record that
//! lacks it reads as the field's zero or `None`.

#![allow(
    unused_parens,
    reason = "`one_of!` puts a variant's value in parentheses, which give `()` if it has none"
)]

use std::time::Duration;

use super::codec::{Decoder, Encoder, Result, WireField, WireValue, message, numbered, one_of};
use crate::domain::bulk::{BulkItem, BulkResults, BulkRun};
use crate::domain::catch_up::{CatchUp, Run, RunState, Tally};
use crate::domain::conflict::Recheck;
use crate::domain::journal::{CallbackEntry, Importance, NotificationAction, OperatorAction};
use crate::domain::message::Content;
use crate::domain::notification::{DeliveryState, FailedAttempt, FailureCause, Lease, OnExpiry};
use crate::domain::pause::{DeliveryPause, DeliveryPauses};
use crate::domain::registration::Registration;
use crate::domain::request::{Claim, RequestFingerprint, Round, StoredAnswer};
use crate::domain::shared::{EndedSession, SharedState, StateRecord};
use crate::domain::snapshot::*;
use crate::domain::stored_source::{SourceMarks, StoredSource};
use crate::domain::task::{
    Cancel, CancelState, DeadlineState, Erasure, HintState, History, HistoryEntry, KindList, Parked,
    ParkedBody, PollState, RegistrationStatus, ResultState, Settlement,
};
use crate::domain::*;
use crate::json::Pointer;
use crate::schema::unreadable::Defect;
use smol_str::SmolStr;

impl WireValue for Record {
    fn write(&self, encoder: &mut Encoder) {
        encoder.message(|fields| {
            self.source().write_field(1, fields);
            self.task_id().into_iter().for_each(|task_id| fields.put(2, task_id));
            self.subject().into_iter().for_each(|subject| fields.put(3, subject));
            self.journal().write_field(4, fields);
        });
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        decoder.message(|fields| {
            let (source, task_id) = (SourceName::read_field(1, fields)?, fields.optional(2)?);
            Ok(Self::restore(source, task_id, fields.optional(3)?, Journal::read_field(4, fields)?))
        })
    }
}
one_of!(Subject {
    1 task(task: Box<Task>) = (Self::Task(task)),
    2 request(request: Box<Request>) = (Self::Request(request)),
    3 unreadable(unreadable: Unreadable) = (Self::Unreadable(unreadable)),
    4 dedup(expires_at: Time) = (Self::Dedup { expires_at }),
});
message!(Unreadable { 1 conflicts: Conflicts, 2 expires_at: Time,
    3 tasks_in_batch: Vec<TaskId>, });

// Shared state. It is stored in the shape of a record, so its numbers continue those of `Subject`.

message!(StateRecord { 1 source: SourceName, 3 state: SharedState, });
one_of!(SharedState {
    5 rate_limit(limit: RateLimitState) = (Self::RateLimit(limit)),
    6 catch_up(catch_up: CatchUp) = (Self::CatchUp(catch_up)),
    7 delivery_pauses(pauses: DeliveryPauses) = (Self::DeliveryPauses(pauses)),
    8 bulk_run(run: BulkRun) = (Self::BulkRun(run)),
    9 ended_session(expires_at: Time) = (Self::EndedSession(EndedSession { expires_at })),
    10 source(source: StoredSource) = (Self::Source(source)),
    11 source_marks(marks: SourceMarks) = (Self::SourceMarks(marks)),
});

message!(StoredSource {
    1 sealed: bytes::Bytes,
    2 created_at: Time,
    3 updated_at: Time,
});

message!(SourceMarks {
    1 by_group: Vec<Fingerprint>,
});
message!(RateLimitState { 1 free_at_micros: u64, 2 booked_at: Time, 3 throttles: Vec<Throttle>, });
message!(Throttle { 1 calls: CallKind, 2 since: Time, 3 until: Time, });
numbered!(CallKind { 0 Queries, 1 Submissions, 2 CatchUp, });
message!(CatchUp {
    1 run: Option<Run>, 2 covered_until: Option<Time>, 3 scheduled_at: Option<Time>, 4 expires_at: Time,
    5 before_preview: Option<Run>,
});
message!(Run {
    1 number: u32, 2 state: RunState, 3 since: Time, 4 until: Time, 5 is_dry: bool, 6 by: Option<String>,
    7 started_at: Time, 8 ended_at: Option<Time>, 9 pages: u32, 10 position: Option<String>, 11 due: Time,
    12 failed_tries: u32, 13 tally: Tally, 14 error: Option<String>,
    15 checkpoint: Option<Fingerprint>,
});
numbered!(RunState { 0 Running, 1 Done, 2 Failed, 3 Stopped, });
message!(Tally { 1 outcomes: Vec<(String, u64)>, 2 span: Option<(Time, Time)>, });

message!(DeliveryPauses { 1 all: Vec<DeliveryPause>, });
message!(DeliveryPause { 1 recipient: Recipient, 2 by: String, 3 since: Time, 4 resumed_at: Option<Time>, });
message!(BulkRun {
    1 title: String, 2 filter: String, 3 by: String, 4 state: RunState, 5 total: u64, 6 results: BulkResults,
    7 error: Option<String>, 8 started_at: Time, 9 updated_at: Time,
    10 request: String,
    11 attempt: u32,
});
message!(BulkResults { 1 done: Tally, 2 left_out: Vec<BulkItem>, 3 left_out_count: u64, });
message!(BulkItem { 1 id: String, 2 about: Option<String>, 3 outcome: String, });

// Tasks.

message!(Task {
    1 status: RegistrationStatus, 2 registration: Registration, 3 running: bool, 4 provider_status: Option<SmolStr>,
    5 progress: Option<(Progress, Fingerprint)>, 6 settlement: Option<Settlement>, 7 deadline: DeadlineState,
    8 missed_deadlines: u32, 9 untracked: bool, 10 poll: PollState, 11 queries: u32, 12 backoff_step: u32,
    13 failing_since: Option<Time>, 14 seen: Vec<Fingerprint>, 15 parked: Vec<Parked>, 16 conflicts: Conflicts,
    17 history: History, 18 erasure: Option<Erasure>, 19 created_at: Time, 20 shrink_at: Option<Time>,
    21 forget_at: Time, 22 hint: Option<HintState>,
    23 unsettled_success: Option<Box<Observation>>,
    24 announced_at: Option<Time>,
    25 related_id: Option<TaskId>,
    26 ask_again_at: Option<Time>,
    27 cancel: Option<Box<Cancel>>,
});

message!(Cancel {
    1 state: CancelState,
    2 error: Option<String>,
    3 by: String,
    4 requested_at: Time,
    5 ended_at: Option<Time>,
    6 attempts: u32,
    7 due: Option<Time>,
    8 is_in_flight: bool,
    9 awaits_query: bool,
});

numbered!(CancelState { 0 Requested, 1 Sent, 2 Refused, 3 Failed, });
one_of!(HintState {
    1 parked(flag_at: Time) = (Self::Parked { flag_at }),
    2 flagged() = (Self::Flagged),
    3 wanted() = (Self::Wanted),
    4 sent() = (Self::Sent),
});
one_of!(RegistrationStatus {
    1 unregistered() = (Self::Unregistered),
    2 adopted() = (Self::Adopted),
    3 registered(at: Time) = (Self::Registered { at }),
    4 shrunk() = (Self::Shrunk),
});
message!(Registration {
    1 client: ClientName, 2 owner: Option<String>, 3 request_id: Option<RequestId>, 4 reference: Option<String>,
    5 kind: Option<String>, 6 metadata: Option<Payload>, 7 deadline: Option<Deadline>, 8 trace: Option<Box<TraceContext>>,
    9 expect: Option<Expectation>,
});
message!(TraceContext { 1 trace_id: [u8; 16], 2 span_id: u64, 3 sampled: bool, 4 state: Option<String>, });
one_of!(Deadline { 1 never() = (Self::Never), 2 after(span: Duration) = (Self::After(span)), });
message!(Progress { 1 sequence: u32, 2 result: Option<Payload>, 3 error: Option<Payload>, });
message!(Settlement { 1 outcome: Observation, 2 revision: u32, 3 result: ResultState, });
one_of!(ResultState {
    1 notified() = (Self::Notified),
    2 awaited(until: Time) = (Self::Awaited { until }),
    3 removed() = (Self::Removed),
});
one_of!(DeadlineState {
    1 inactive() = (Self::Inactive),
    2 never() = (Self::Never),
    3 at(at: Time) = (Self::At(at)),
    4 awaiting_last_query(until: Time) = (Self::AwaitingLastQuery { until }),
    5 missed() = (Self::Missed),
    6 dismissed() = (Self::Dismissed),
    7 cancelling(until: Time) = (Self::Cancelling { until }),
});
one_of!(PollState {
    1 idle() = (Self::Idle),
    2 unconfigured(at: Time) = (Self::Unconfigured(at)),
    3 scheduled(at: Time) = (Self::Scheduled(at)),
    4 leased(until: Time) = (Self::Leased { until }),
});
message!(Parked { 1 observation: Observation, 2 body: ParkedBody, 3 group: Fingerprint, 4 flag_at: Option<Time>, });
one_of!(ParkedBody {
    1 unambiguous() = (Self::Unambiguous),
    2 arrival(arrival: Box<Arrival>) = (Self::Stored(arrival)),
    3 except_kinds(kinds: KindList) = (Self::ExceptKinds(kinds)),
    4 only_kind(kind: String) = (Self::OnlyKind(kind)),
    5 unreadable_as(kind: String) = (Self::UnreadableAs(kind)),
});
message!(KindList { 1 names: Vec<String>, });
message!(History { 1 entries: Vec<HistoryEntry>, 2 dropped: u32, });
message!(HistoryEntry {
    1 at: Time, 2 via: Via, 3 event_id: Option<EventId>, 4 state: State, 5 outcome: Outcome, 6 importance: Importance,
    7 by: Option<String>, 8 note: Option<String>,
    9 occurred_at: Option<Time>,
    10 reported_by: Option<ClientName>,
});
message!(Erasure { 1 at: Time, 2 by: String, 3 note: Option<String>, });
message!(Observation {
    1 state: State, 2 provider_status: Option<SmolStr>, 3 result: Option<Payload>, 4 error: Option<Payload>,
    5 content: Fingerprint, 6 details: Fingerprint, 7 via: Via, 8 event_id: Option<EventId>, 9 owner: Option<String>,
    10 at: Time,
    11 timing: Timing,
    12 reported_by: Option<ClientName>,
    13 related_id: Option<TaskId>,
});
message!(Timing {
    1 occurred_at: Option<Time>,
    2 queried_at: Option<Time>,
    3 repeated_at: Option<Time>,
    4 untimed_at: Option<Time>,
    5 is_of_submission: bool,
});
numbered!(State { 0 Pending, 1 Running, 2 Unknown, 3 Succeeded, 4 Failed, 5 Canceled, });
numbered!(Via { 0 Callback, 1 Query, 2 Operator, });
numbered!(Outcome {
    0 Duplicate, 1 Parked, 2 Progress, 3 Applied, 4 Stale, 5 AlreadySettled, 6 Conflict, 7 Superseded, 8 Forwarded, 9 Ignored,
    10 Queried, 11 Unreadable, 12 NotOwner, 13 UnknownTask, 14 Batch,
});

// Requests.

message!(Request {
    1 id: RequestId, 2 registration: Registration, 3 params: Option<Payload>, 4 fingerprint: RequestFingerprint,
    5 state: RequestState, 6 revision: u32, 7 task_id: Option<TaskId>, 8 claim: Option<Claim>,
    9 error: Option<RequestError>, 10 attempts: Vec<Attempt>, 11 round: Round, 12 conflicts: Conflicts,
    13 created_at: Time, 14 review_at: Time, 15 key: Option<String>, 16 callback_secret: Option<[u8; 16]>,
    17 answer: Option<StoredAnswer>,
    18 is_found_by_reference: bool,
    19 erasure: Option<Erasure>,
    20 has_own_submit: bool,
});
message!(StoredAnswer {
    1 fields: Payload,
    2 expires_at: Time,
});

message!(RequestFingerprint { 1 fields: Vec<(String, Fingerprint)>, });
numbered!(RequestState { 0 Submitting, 1 Accepted, 2 Rejected, 3 Unknown, });
message!(Claim { 1 task_id: TaskId, 2 due: Time, 3 resolution: Resolution,
    4 observation: Option<Box<Observation>>, });
message!(RequestError { 1 message: String, 2 body: Option<Payload>, });
message!(Attempt { 1 at: Time, 2 status: Option<u16>, 3 end: End, });
numbered!(End { 0 Complete, 1 ClosedEarly, 2 Timeout, 3 TooLarge, 4 NotConnected, });
message!(Round {
    1 started: Time, 2 attempts: u32, 3 doubtful_since: Option<Time>, 4 stopped: bool, 5 due: Option<Time>,
    6 in_flight: Option<Time>, 7 lookups: u32, 8 lacked_key: bool, 9 last_failure: Option<RequestError>,
});

// Conflicts.

message!(Conflicts { 1 all: Vec<Conflict>, 2 opened: u32, });
message!(Conflict {
    1 id: ConflictId, 2 kind: ConflictKind, 3 cause: Fingerprint, 4 confirmed: Option<Observation>,
    5 incoming: Option<Observation>, 6 other_task: Option<TaskId>, 7 evidence: Vec<Observation>, 8 evidence_dropped: u32,
    9 seen: u32, 10 revision: u32, 11 recheck: Recheck, 12 opened_at: Time, 13 resolution: Option<Resolution>,
    14 unmet: Vec<String>,
    15 is_task_decided: bool,
});
numbered!(ConflictKind {
    0 StateMismatch, 1 ResultMismatch, 2 Ownership, 3 Deadline, 4 UnknownTask, 5 Unreadable, 6 UnknownRequest,
    7 RequestMismatch, 8 Overflow, 9 Unconfirmed,
    10 UnexpectedResult,
});
numbered!(Recheck { 0 None, 1 Wanted, 2 Sent, });
message!(Resolution {
    1 action: Action, 2 by: String, 3 note: Option<String>, 4 at: Time, 5 fingerprint: Fingerprint,
    6 ruled_out: Vec<Fingerprint>,
});
numbered!(Action { 0 Keep, 1 Accept, 2 Set, 3 Extend, 4 Adopt, 5 Replay, 6 Bind, 7 Reject, 8 Auto, });

// The journal.

message!(Journal {
    1 callbacks: Vec<CallbackEntry>, 2 messages: Vec<Message>, 3 actions: Vec<OperatorAction>, 4 dropped: u32,
    5 expired_at: Option<Time>, 6 kept_until: Option<Time>,
});
message!(CallbackEntry {
    1 id: CallbackId, 2 at: Time, 3 event_id: Option<EventId>, 4 event_type: Option<String>, 5 owner: Option<String>,
    6 outcome: Outcome, 7 reason: Option<String>, 8 conflict: Option<ConflictId>, 9 importance: Importance,
    10 arrival: Arrival, 11 unpublished: Option<Payload>, 12 has_moved: bool, 13 expires_at: Time,
    14 related_id: Option<TaskId>,
});

numbered!(Importance { 0 Routine, 1 OpenedConflict, 2 Corrected, 3 Settled, });
message!(Arrival {
    1 method: SmolStr, 2 headers: Vec<(SmolStr, SmolStr)>, 3 size: u64, 4 sha256: [u8; 32], 5 document_hash: Option<[u8; 32]>,
    6 body: Option<Payload>, 7 form: BodyForm, 8 signed_id: Option<String>, 9 header_type: Option<String>,
    10 origin: Origin,
});
numbered!(Origin { 0 Callback, 1 CatchUp, });
numbered!(BodyForm { 0 Exact, 1 Document, 2 Unredacted, 3 Enclosed, });
message!(OperatorAction {
    1 at: Time, 2 by: String, 3 action: NotificationAction, 4 notification: NotificationId, 5 recipient: Recipient,
});
numbered!(NotificationAction { 0 Retry, 1 Replay, 2 Discard, });

// Messages and notifications.

message!(Message {
    1 key: Fingerprint, 2 topic: Topic, 3 at: Time, 4 content: Content, 5 erased: bool, 6 retention: Option<Duration>,
    7 notifications: Vec<Notification>, 8 trace: Option<Box<TraceContext>>,
});
numbered!(Topic {
    0 TaskSettled, 1 TaskCorrected, 2 TaskUnknown, 3 RequestRejected, 4 RequestUnknown, 5 EventReceived, 6 ConflictOpened,
    7 TaskProgress,
});
one_of!(Content {
    1 task(task: Box<TaskSnapshot>) = (Self::Task(task)),
    2 request(request: Box<RequestSnapshot>) = (Self::Request(request)),
    3 event(event: Box<EventSnapshot>) = (Self::Event(event)),
    4 conflict(conflict: Box<ConflictSnapshot>) = (Self::Conflict(conflict)),
    5 rendered(rendered: RenderedMessage) = (Self::Rendered(rendered)),
});
message!(TaskSnapshot {
    1 kind: Option<String>, 2 client: ClientName, 3 owner: Option<String>, 4 request_id: Option<RequestId>,
    5 reference: Option<String>, 6 metadata: Option<Payload>, 7 state: State, 8 provider_status: Option<SmolStr>,
    9 result: Option<Payload>, 10 error: Option<Payload>, 11 progress: Option<Progress>, 12 revision: u32,
    13 settled_by: Option<Via>, 14 created_at: Time, 15 settled_at: Option<Time>, 16 open_conflicts: Vec<ConflictId>,
    17 tracked: bool,
    18 occurred_at: Option<Time>,
    19 reported_by: Option<ClientName>,
    20 related_id: Option<TaskId>,
});
message!(RequestSnapshot {
    1 id: RequestId, 2 client: ClientName, 3 state: RequestState, 4 revision: u32, 5 task_id: Option<TaskId>,
    6 error: Option<RequestError>, 7 reference: Option<String>, 8 metadata: Option<Payload>, 9 attempts: Vec<Attempt>,
});
message!(EventSnapshot {
    1 id: EventId, 2 event_type: Option<String>, 3 owner: Option<String>, 4 document: Option<Payload>,
    5 forwarded_to: Option<ClientName>, 6 envelope: Option<Payload>,
    7 related_id: Option<TaskId>,
});
message!(ConflictSnapshot {
    1 conflict: Conflict, 2 summary: String, 3 actions: Vec<Action>, 4 task_id: Option<TaskId>,
    5 request_id: Option<RequestId>, 6 client: Option<ClientName>, 7 owner: Option<String>,
    8 bound_task_id: Option<TaskId>, 9 revision: Option<u32>, 10 compare: Vec<Pointer>,
    11 unreadable: Option<UnreadableDetails>,
});
message!(UnreadableDetails { 1 parse_error: String, 2 size: u64, 3 sha256: [u8; 32], 4 body: Option<Payload>, });
message!(RenderedMessage { 1 subject: String, 2 body: Option<Payload>, });
message!(Notification {
    1 id: NotificationId, 2 recipient: Recipient, 3 state: DeliveryState, 4 replay: u32, 5 attempts: u32,
    6 budget_start: Option<Time>, 7 failures: Vec<FailedAttempt>, 8 expires_at: Option<Time>,
    9 receipt_key: Option<[u8; 16]>, 10 delivered_before: Option<Time>,
    11 is_replaced: bool,
});
one_of!(Recipient { 1 client(name: ClientName) = (Self::Client(name)), 2 alerts() = (Self::Alerts), });
one_of!(DeliveryState {
    1 due(at: Time) = (Self::Due(at)),
    2 leased(lease: Lease) = (Self::Leased(lease)),
    3 delivered(at: Time) = (Self::Delivered(at)),
    4 dead() = (Self::Dead),
    5 unsent() = (Self::Unsent),
});
message!(Lease { 1 id: u32, 2 until: Time, 3 on_expiry: OnExpiry, });
one_of!(OnExpiry {
    1 release() = (Self::Release),
    2 retry(at: Time) = (Self::Retry(at)),
    3 give_up() = (Self::GiveUp),
});
message!(FailedAttempt { 1 attempt: Attempt, 2 cause: FailureCause, 3 answer: Option<String>, });
numbered!(FailureCause { 0 Push, 1 Nack, 2 LeaseExpired, 3 Unreadable, });
