//! The state of the queues and the store, as an operator sees it.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::catch_up::CatchUpView;
use super::words::api_words;
use crate::domain::pause::DeliveryPause;
use crate::domain::{CallKind, ConflictKind, Recipient, Time, named};
use crate::store::DurabilityLevel;
use crate::telemetry::Rejection;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The time on the store's clock.
    pub at: Time,
    pub conflicts: ConflictCounts,
    pub notifications: Backlog,
    pub breakers: BreakersView,
    /// The clients whose deliveries an operator has paused.
    pub paused_clients: Vec<PauseView>,
    /// Why the pauses cannot be read, if they cannot. All deliveries of the instance that answers then wait.
    pub pauses_unknown: Option<String>,
    /// The calls that are paused, on all instances, because of a provider's rate limit.
    pub rate_limits: Vec<RateLimitView>,
    /// The latest catch-up of each source that has had one. A dry run does not hide a real one.
    pub catch_ups: Vec<CatchUpView>,
    /// Whether the latest reload of the instance that answers failed, so that an older config is in use.
    pub reload_failed: bool,
    pub unserved: Unserved,
    pub records: BadRecordCounts,
    pub store: StoreView,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConflictCounts {
    pub open: u64,
    pub oldest_at: Option<Time>,
    pub by_kind: BTreeMap<ConflictKind, u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backlog {
    pub pending: u64,
    pub dead: u64,
    /// When the oldest pending one was created.
    pub oldest_at: Option<Time>,
    /// Whether that is more than 15 minutes ago.
    pub are_late: bool,
    /// The pending ones.
    pub by_client: BTreeMap<String, u64>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = RateLimit)]
pub struct RateLimitView {
    pub source: String,
    pub calls: CallKind,
    pub until: Time,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ClientPause)]
pub struct PauseView {
    pub client: String,
    pub paused: bool,
    pub since: Option<Time>,
    /// The operator who paused it.
    pub by: Option<String>,
}

impl PauseView {
    pub fn new(recipient: &Recipient, pause: Option<&DeliveryPause>) -> Self {
        Self {
            client: recipient.to_string(),
            paused: pause.is_some(),
            since: pause.map(|pause| pause.since),
            by: pause.map(|pause| pause.by.clone()),
        }
    }
}

/// The circuit breakers of the instance that answers.
#[derive(Serialize, ToSchema)]
#[schema(as = Breakers)]
pub struct BreakersView {
    pub clients: BTreeMap<String, BreakerState>,
    /// Open if the breaker of the source's queries or that of its submissions is.
    pub sources: BTreeMap<String, BreakerState>,
    pub queries: BTreeMap<String, BreakerState>,
    pub submissions: BTreeMap<String, BreakerState>,
}

named! {
    pub enum BreakerState {
        Closed = "closed",
        Open = "open",
    }
}
api_words!(BreakerState);

/// Work that the config of the instance that answers does not serve. It waits for one that does.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Unserved {
    /// Pending notifications, by their client.
    pub notifications: BTreeMap<String, u64>,
    /// Requests that are to be sent or looked up, by their source.
    pub requests: BTreeMap<String, u64>,
    /// Deadlines and queries of tasks, by their source.
    pub tasks: BTreeMap<String, u64>,
    /// Catch-ups that are running, by their source.
    pub catch_ups: BTreeMap<String, u64>,
}

/// The stored records that the instance that answers could not use in the last hour.
#[derive(Serialize, ToSchema)]
#[schema(as = BadRecords)]
pub struct BadRecordCounts {
    pub damaged: usize,
    /// Those that a newer settlehook wrote.
    pub newer: usize,
    /// The keys of up to 20 of them.
    pub keys: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Durability)]
pub struct StoreView {
    /// `embedded`, `postgres`, or for Redis `standalone`, `sentinel` or `cluster`.
    pub kind: &'static str,
    pub durability: DurabilityLevel,
    pub detail: String,
    pub wait_replicas: u32,
    /// The shards of a Cluster that are absent or full, while the others go on.
    pub failing_shards: usize,
    /// When this instance found the store emptied under it; null if it has not.
    pub emptied_at: Option<Time>,
    /// Whether records of format 1 are still being rewritten.
    pub upgrading: bool,
}

/// A refused callback. It holds no body and no secret.
#[derive(Serialize, ToSchema)]
#[schema(as = Rejection)]
pub struct RejectionView {
    /// Counts this instance's refusals.
    pub id: u64,
    pub at: Time,
    /// As the URL named it.
    pub source: String,
    pub status: u16,
    pub code: &'static str,
    pub detail: String,
}

impl From<Rejection> for RejectionView {
    fn from(Rejection { id, at, source, status, code, detail }: Rejection) -> Self {
        Self { id, at, source, status, code, detail }
    }
}

impl Unserved {
    /// Each sort of work, with its counts by name.
    pub fn by_sort(&self) -> [(&'static str, &BTreeMap<String, u64>); 4] {
        [
            ("notifications", &self.notifications),
            ("requests", &self.requests),
            ("tasks", &self.tasks),
            ("catch-ups", &self.catch_ups),
        ]
    }
}
