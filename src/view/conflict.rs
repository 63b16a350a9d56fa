//! Conflicts, as an operator sees them.

use super::task::expectation_of;
use crate::domain::Seen;
use crate::domain::Task;
use crate::domain::policy::Rules;
use crate::domain::task::Parked;
use serde::Serialize;
use utoipa::ToSchema;

use super::ids;
use super::task::text_of;
use super::words::api_words;
use crate::domain::bulk::Candidate;
use crate::domain::snapshot::{ConflictSnapshot, UnreadableDetails};
use crate::domain::{Action, ConflictKind, Observation, Record, Resolution, State, Time, Via, named};
use crate::json::{Json, differences};
use crate::schema::{BadRecord, Contents, keys};
use crate::store::Key;

/// The most of an unreadable body that is shown.
const MAX_EXCERPT: usize = 4096;

named! {
    pub enum ConflictState {
        Open = "open",
        Resolved = "resolved",
    }
}
api_words!(ConflictState);

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Conflict)]
pub struct ConflictView {
    pub id: String,
    pub kind: ConflictKind,
    pub state: ConflictState,
    /// One sentence on what happened.
    pub summary: String,
    pub source: String,
    pub task_id: Option<String>,
    pub request_id: Option<String>,
    pub client: Option<String>,
    /// The owner that the task or request was registered with.
    pub owner: Option<String>,
    /// For a request: the task that it has.
    pub bound_task_id: Option<String>,
    /// The task's revision now, to send with a decision.
    pub revision: Option<u32>,
    /// To send with a decision. It changes whenever something that the decision rests on does.
    pub etag: String,
    /// What a success of the task has to show.
    #[schema(value_type = Json)]
    pub expect: Option<Json>,
    /// The latest outcome that an operator has set, accepted or confirmed for the task.
    pub last_decision: Option<DecisionView>,
    /// For a task that is not registered: all the outcomes that are parked for it.
    pub parked: Vec<ParkedView>,
    pub confirmed: Option<SideView>,
    pub incoming: Option<SideView>,
    /// Pointers into the two results, to the places that disagree, or that fail the expectation.
    pub differs: Vec<String>,
    /// The pointers at which `incoming` fails the task's `expect`, whatever the conflict's kind.
    pub unmet: Vec<String>,
    pub evidence: Vec<SideView>,
    /// Pieces of evidence that gave way to the cap.
    pub evidence_dropped: u32,
    /// For `unreadable`: what is known of the callback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback: Option<UnreadableView>,
    pub seen: u32,
    /// The actions that fit.
    pub actions: Vec<Action>,
    pub opened_at: Time,
    pub resolution: Option<ResolutionView>,
    /// In the answer to a decision: an effect of it that the caller may not expect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    #[serde(skip)]
    pub is_task_decided: bool,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = Decision)]
pub struct DecisionView {
    pub state: State,
    pub by: String,
    pub note: Option<String>,
    pub at: Time,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Parked)]
pub struct ParkedView {
    pub state: State,
    pub event_id: Option<String>,
    pub owner: Option<String>,
    pub at: Time,
    pub occurred_at: Option<Time>,
    /// An operator has closed its conflict with `keep`, so it will not be applied.
    pub ruled_out: bool,
    /// It would be the task's outcome if the task were adopted now.
    pub would_win: bool,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Statement)]
pub struct SideView {
    pub state: State,
    #[schema(value_type = Json)]
    pub result: Option<Json>,
    #[schema(value_type = Json)]
    pub error: Option<Json>,
    pub via: Via,
    pub event_id: Option<String>,
    pub owner: Option<String>,
    pub at: Time,
    /// The provider's time of the event.
    pub occurred_at: Option<Time>,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = UnreadableCallback)]
pub struct UnreadableView {
    pub complaint: String,
    pub size: u64,
    pub sha256: String,
    /// The start of the body; null where it could not be redacted.
    pub excerpt: Option<String>,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = Resolution)]
pub struct ResolutionView {
    pub action: Action,
    /// The operator's name, or `system`.
    pub by: String,
    pub note: Option<String>,
    pub at: Time,
}

/// One page of a bulk resolution.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = BulkResolution)]
pub struct BulkView {
    pub dry_run: bool,
    pub matched: usize,
    pub resolved: usize,
    /// The conflicts that were resolved, or in a dry run would be.
    pub items: Vec<ConflictView>,
    pub skipped: Vec<BulkFailure>,
    /// The `cursor` for the next call; null at the end.
    pub next: Option<String>,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = Skipped)]
pub struct BulkFailure {
    pub id: String,
    pub detail: String,
    /// The id of its task or request.
    pub about: Option<String>,
}

/// The API's id of a conflict. `key` is that of its record, or of a notification about it.
pub(super) fn id_of(key: Key, snapshot: &ConflictSnapshot) -> String {
    let tag = match snapshot {
        ConflictSnapshot { unreadable: Some(_), .. } => keys::UNREADABLE,
        ConflictSnapshot { revision: Some(_), .. } => keys::TASK,
        _ => keys::REQUEST,
    };
    ids::conflict(Key { tag, ..key }, snapshot.conflict.id)
}

/// Pointers to the places where the two results disagree, or where the incoming one fails the expectation.
pub(super) fn differing_places(
    snapshot: &ConflictSnapshot,
    contents: &Contents,
) -> Result<Vec<String>, BadRecord> {
    if snapshot.conflict.kind == ConflictKind::UnexpectedResult {
        return Ok(snapshot.conflict.unmet.clone());
    }
    let result = |side: &Option<Observation>| contents.json(side.as_ref().and_then(|side| side.result));
    let results = result(&snapshot.conflict.confirmed)?.zip(result(&snapshot.conflict.incoming)?);
    Ok(results
        .map(|(a, b)| differences(a.document().root(), b.document().root(), &snapshot.compare))
        .unwrap_or_default())
}

pub(super) fn excerpt_of(
    unreadable: &UnreadableDetails,
    contents: &Contents,
) -> Result<Option<String>, BadRecord> {
    let body = unreadable.body.map(|body| contents.bytes(body)).transpose()?;
    Ok(body.map(|body| String::from_utf8_lossy(&body[..body.len().min(MAX_EXCERPT)]).into_owned()))
}

impl ConflictView {
    pub fn new(
        key: Key,
        record: &Record,
        snapshot: ConflictSnapshot,
        rules: &Rules,
        contents: &Contents,
    ) -> Result<Self, BadRecord> {
        let id = id_of(key, &snapshot);
        let differs = differing_places(&snapshot, contents)?;
        let conflict = snapshot.conflict;
        let side = |observation| SideView::new(observation, contents);
        let confirmed = conflict.confirmed.as_ref().map(side).transpose()?;
        let incoming = conflict.incoming.as_ref().map(side).transpose()?;
        Ok(Self {
            id,
            kind: conflict.kind,
            state: if conflict.is_open() { ConflictState::Open } else { ConflictState::Resolved },
            summary: snapshot.summary,
            source: record.source().to_string(),
            task_id: text_of(snapshot.task_id.as_ref()),
            request_id: text_of(snapshot.request_id.as_ref()),
            client: text_of(snapshot.client.as_ref()),
            owner: snapshot.owner,
            bound_task_id: text_of(snapshot.bound_task_id.as_ref()),
            revision: snapshot.revision,
            differs,
            unmet: conflict.unmet.clone(),
            confirmed,
            incoming,
            evidence: conflict.evidence.iter().map(side).collect::<Result<_, _>>()?,
            evidence_dropped: conflict.evidence_dropped,
            callback: snapshot
                .unreadable
                .map(|unreadable| UnreadableView::new(unreadable, contents))
                .transpose()?,
            seen: conflict.seen,
            actions: snapshot.actions,
            opened_at: conflict.opened_at,
            notice: None,
            is_task_decided: conflict.is_task_decided,
            etag: record.etag(),
            expect: expectation_of(record),
            last_decision: record.task().and_then(|task| task.history.last_decision()).map(|entry| {
                DecisionView {
                    state: entry.state,
                    by: entry.by.clone().unwrap_or_default(),
                    note: entry.note.clone(),
                    at: entry.at,
                }
            }),
            parked: record.task().map(|task| parked_outcomes(task, rules)).unwrap_or_default(),
            resolution: conflict.resolution.map(|Resolution { action, by, note, at, .. }| ResolutionView {
                action,
                by,
                note,
                at,
            }),
        })
    }

    pub fn candidate(&self) -> Candidate<'_> {
        let Self { id, kind, actions, source, task_id, revision, .. } = self;
        Candidate {
            id,
            kind: *kind,
            actions,
            source,
            task_id: task_id.as_deref(),
            seen: Seen { revision: *revision, etag: Some(self.etag.clone()) },
            decided_by: self.decision_since_opening().map(|decision| &*decision.by),
            is_unexpected: !self.unmet.is_empty(),
        }
    }

    pub fn decision_since_opening(&self) -> Option<&DecisionView> {
        // For a decision that an earlier release has stored, only its time can tell.
        self.last_decision.as_ref().filter(|decision| self.is_task_decided || decision.at >= self.opened_at)
    }

    pub fn skipped(&self, detail: String) -> BulkFailure {
        BulkFailure { id: self.id.clone(), detail, about: self.task_id.clone().or(self.request_id.clone()) }
    }
}

fn parked_outcomes(task: &Task, rules: &Rules) -> Vec<ParkedView> {
    let winner = task.winner_of_parked(rules);
    let outcomes =
        task.parked.iter().enumerate().filter(|(_, parked)| parked.observation.state.is_terminal());
    let view = |(position, parked): (usize, &Parked)| ParkedView {
        state: parked.observation.state,
        event_id: text_of(parked.observation.event_id.as_ref()),
        owner: parked.observation.owner.clone(),
        at: parked.observation.at,
        occurred_at: parked.observation.timing.occurred_at,
        ruled_out: task.is_ruled_out(parked, rules.lag),
        would_win: winner == Some(position),
    };
    outcomes.map(view).collect()
}

impl SideView {
    fn new(observation: &Observation, contents: &Contents) -> Result<Self, BadRecord> {
        Ok(Self {
            state: observation.state,
            result: contents.json(observation.result)?,
            error: contents.json(observation.error)?,
            via: observation.via,
            event_id: text_of(observation.event_id.as_ref()),
            owner: observation.owner.clone(),
            at: observation.at,
            occurred_at: observation.timing.occurred_at,
        })
    }
}

impl UnreadableView {
    fn new(unreadable: UnreadableDetails, contents: &Contents) -> Result<Self, BadRecord> {
        let (sha256, excerpt) = (hex::encode(unreadable.sha256), excerpt_of(&unreadable, contents)?);
        Ok(Self { complaint: unreadable.parse_error, size: unreadable.size, sha256, excerpt })
    }
}
