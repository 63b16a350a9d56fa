//! The state that instances share through the store. It belongs to no task, so it has no journal and no notifications.

use super::bulk::BulkRun;
use super::catch_up::CatchUp;
use super::ids::SourceName;
use super::pause::DeliveryPauses;
use super::policy::Policy;
use super::rate_limit::RateLimitState;
use super::stored_source::{SourceMarks, StoredSource};
use super::time::Time;

/// One stored piece of shared state.
#[derive(Clone, Debug, PartialEq)]
pub struct StateRecord {
    /// This is empty for state that belongs to no source.
    pub source: SourceName,
    pub state: SharedState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SharedState {
    RateLimit(RateLimitState),
    CatchUp(CatchUp),
    DeliveryPauses(DeliveryPauses),
    BulkRun(BulkRun),
    EndedSession(EndedSession),
    Source(StoredSource),
    SourceMarks(SourceMarks),
}

/// An operator has signed out of a console session. This is kept until the session would have ended by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EndedSession {
    pub expires_at: Time,
}

/// What a change to shared state is given besides that state.
pub struct StateContext<'a> {
    pub now: Time,
    /// A random number in `0..1`.
    pub jitter: f64,
    /// The settings of the state's source.
    pub policy: &'a Policy,
}

/// One kind of shared state, or [`SharedState`] itself for any kind.
pub trait StateKind: Sized {
    fn from_state(state: SharedState) -> Option<Self>;
    fn into_state(self) -> SharedState;
}

macro_rules! state_kinds {
    ($($variant:ident($kind:ty)),+) => {$(
        impl StateKind for $kind {
            fn from_state(state: SharedState) -> Option<Self> {
                if let SharedState::$variant(own) = state { Some(own) } else { None }
            }

            fn into_state(self) -> SharedState {
                SharedState::$variant(self)
            }
        }
    )+};
}

state_kinds!(
    RateLimit(RateLimitState),
    CatchUp(CatchUp),
    DeliveryPauses(DeliveryPauses),
    BulkRun(BulkRun),
    EndedSession(EndedSession),
    Source(StoredSource),
    SourceMarks(SourceMarks)
);

impl StateKind for SharedState {
    fn from_state(state: Self) -> Option<Self> {
        Some(state)
    }

    fn into_state(self) -> Self {
        self
    }
}

impl SharedState {
    /// When it is deleted. A pause that is still in force never is.
    pub fn expires_at(&self) -> Option<Time> {
        match self {
            Self::RateLimit(limit) => Some(limit.expires_at()),
            Self::CatchUp(catch_up) => Some(catch_up.expires_at),
            Self::DeliveryPauses(pauses) => pauses.expires_at(),
            Self::BulkRun(run) => Some(run.expires_at()),
            Self::EndedSession(session) => Some(session.expires_at),
            Self::Source(_) | Self::SourceMarks(_) => None,
        }
    }
}
