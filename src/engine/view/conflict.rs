//! Conflicts, as an operator sees them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Weighed, weigh};
use crate::domain::conflict::{MAX_OPEN, Resolution};
use crate::domain::task::MAX_PARKED;
use crate::domain::{
    Action, Conflict, ConflictKind, Json, Observation, Print, Shelf, State, Step, Stray, StrayBody, Time,
    Via, named, rules,
};
use crate::engine::ids;
use crate::engine::record::{About, Case};
use crate::engine::tx::{Held, Tx};

/// The most of an unreadable body that is shown.
const MAX_EXCERPT: usize = 4096;

named! {
    pub enum ConflictState {
        Open = "open",
        Resolved = "resolved",
    }
}

#[derive(Serialize, ToSchema)]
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
    pub confirmed: Option<SideView>,
    pub incoming: Option<SideView>,
    /// Pointers into the two results, to the places that disagree.
    pub differs: Vec<String>,
    pub evidence: Vec<SideView>,
    /// Pieces of evidence that gave way to the cap.
    pub evidence_dropped: u32,
    /// For `unreadable`: what is known of the callback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback: Option<CallbackView>,
    pub seen: u32,
    /// The actions that fit.
    pub actions: Vec<Action>,
    pub opened_at: Time,
    pub resolution: Option<ResolutionView>,
}

#[derive(Serialize, ToSchema)]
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
}

#[derive(Serialize, ToSchema)]
#[schema(as = UnreadableCallback)]
pub struct CallbackView {
    pub complaint: String,
    pub size: u64,
    pub sha256: String,
    /// The start of the body; null where it could not be redacted.
    pub excerpt: Option<String>,
}

#[derive(Serialize, ToSchema)]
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

#[derive(Serialize, ToSchema)]
#[schema(as = Skipped)]
pub struct BulkFailure {
    pub id: String,
    pub detail: String,
}

impl<'a> About<'a> {
    pub fn client(self) -> Option<&'a str> {
        match self {
            Self::Task(task) => task.client(),
            Self::Request(request) => Some(&request.registration.client),
            Self::Stray(_) => None,
        }
    }

    pub fn task_id(self, conflict: &'a Conflict) -> Option<&'a str> {
        match self {
            Self::Task(task) => Some(&task.id),
            Self::Request(request) => conflict.rival.as_deref().or(request.task_id.as_deref()),
            Self::Stray(stray) => stray.task_id.as_deref(),
        }
    }
}

impl ConflictView {
    pub(in crate::engine) fn new<R: Case>(held: &Held<R>, id: Print, tx: &Tx) -> Step<Self> {
        let (about, conflict, shelf) =
            (held.record.about(), held.record.conflicts().get(id)?, &tx.shelf(held.key));
        let (task, request_id, stray) = match about {
            About::Task(task) => {
                (Some(task), task.holder.as_ref().and_then(|holder| holder.request_id.clone()), None)
            }
            About::Request(request) => (None, Some(request.id.clone()), None),
            About::Stray(stray) => (None, None, Some(stray)),
        };
        let request = if let About::Request(request) = about { Some(request) } else { None };
        let confirmed =
            task.filter(|_| conflict.is_open()).map_or(conflict.confirmed.as_ref(), |task| task.outcome());
        let rules = tx.config.policy(held.record.source()).rules(task.and_then(|task| task.kind.as_deref()));
        let differs =
            confirmed.zip(conflict.incoming.as_ref()).map(|(a, b)| rules::differ(a, b, rules, shelf));
        let side = |observation| SideView::new(observation, shelf);
        Ok(Self {
            differs: differs.transpose()?.unwrap_or_default(),
            confirmed: confirmed.map(side).transpose()?,
            incoming: conflict.incoming.as_ref().map(side).transpose()?,
            evidence: conflict.evidence.iter().map(side).collect::<Step<_>>()?,
            callback: stray.map(|stray| CallbackView::new(stray, shelf)).transpose()?,
            id: ids::conflict(held.key, id),
            kind: conflict.kind,
            state: if conflict.is_open() { ConflictState::Open } else { ConflictState::Resolved },
            summary: summary(conflict, confirmed, about),
            source: held.record.source().into(),
            task_id: about.task_id(conflict).map(String::from),
            request_id,
            client: about.client().map(String::from),
            owner: task
                .and_then(|task| task.holder.as_ref()?.owner.clone())
                .or_else(|| request?.registration.owner.clone()),
            bound_task_id: request.and_then(|request| request.task_id.clone()),
            revision: task.map(|task| task.revision()),
            evidence_dropped: conflict.evidence_dropped,
            seen: conflict.seen,
            actions: conflict.actions().to_vec(),
            opened_at: conflict.opened_at,
            resolution: conflict
                .resolution
                .clone()
                .map(|Resolution { action, by, note, at, .. }| ResolutionView { action, by, note, at }),
        })
    }
}

fn summary(conflict: &Conflict, confirmed: Option<&Observation>, about: About) -> String {
    let was = confirmed.map_or(State::Unknown, |outcome| outcome.state);
    let (is, via) = conflict
        .incoming
        .as_ref()
        .map_or((State::Unknown, Via::Callback), |incoming| (incoming.state, incoming.via));
    let speaker = if via == Via::Operator { "an operator".into() } else { format!("a {via}") };
    match (conflict.kind, about) {
        (_, About::Stray(stray)) => {
            format!("A correctly signed callback could not be read: {}.", stray.complaint)
        }
        (ConflictKind::StateMismatch | ConflictKind::ResultMismatch, _) if was == is => {
            format!("The task {was}, and {speaker} says so too, but with a different result.")
        }
        (ConflictKind::StateMismatch | ConflictKind::ResultMismatch, _) => {
            format!("The task was settled as {was}, but {speaker} says {is}.")
        }
        (ConflictKind::Ownership, _) => format!("A callback says {is}, but does not name the task's owner."),
        (ConflictKind::Deadline, _) => {
            "The task reached its deadline without an outcome, so it is unknown.".into()
        }
        (ConflictKind::UnknownTask, _) => {
            format!("A callback says {is} about a task that nobody has registered.")
        }
        (ConflictKind::UnknownRequest, _) => {
            "A request got no clear answer, so its task may or may not exist.".into()
        }
        (ConflictKind::RequestMismatch, _) => {
            "The provider names a task for a request that has another, was rejected, or cannot take this one."
                .into()
        }
        (ConflictKind::Unreadable, _) => {
            format!(
                "An early callback says {is} to another kind of task, but this task's kind cannot read it."
            )
        }
        (ConflictKind::Overflow, _) => format!(
            "The cap of {MAX_OPEN} open conflicts or {MAX_PARKED} parked events was reached; further ones are counted here."
        ),
    }
}

impl SideView {
    fn new(observation: &Observation, shelf: &dyn Shelf) -> Step<Self> {
        let Observation { state, via, at, .. } = *observation;
        let (result, error) = (shelf.open(&observation.result), shelf.open(&observation.error));
        let (event_id, owner) = (observation.event_id.clone(), observation.owner.clone());
        Ok(Self { state, result: result?, error: error?, via, event_id, owner, at })
    }
}

impl CallbackView {
    fn new(stray: &Stray, shelf: &dyn Shelf) -> Step<Self> {
        let body = if stray.form == StrayBody::Sealed { None } else { shelf.open(&stray.body)? };
        let excerpt = body.map(|body| {
            let text = &body.text().as_bytes()[usize::from(stray.form == StrayBody::Raw)..];
            let start = &text[..text.len().min(MAX_EXCERPT)];
            match stray.form {
                StrayBody::Parsed => start.to_vec(),
                _ => STANDARD.decode(start.strip_suffix(b"\"").unwrap_or(start)).unwrap_or_default(),
            }
        });
        Ok(Self {
            complaint: stray.complaint.clone(),
            size: stray.size,
            sha256: hex::encode(stray.sha256),
            excerpt: excerpt.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        })
    }
}

impl Weighed for ConflictView {
    fn weight(&self) -> usize {
        let sides = self.confirmed.iter().chain(&self.incoming).chain(&self.evidence);
        weigh(sides.flat_map(|side| [&side.result, &side.error]))
    }
}
