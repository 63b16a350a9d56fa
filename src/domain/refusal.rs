//! The reasons why a caller's request is not carried out.

/// After a refusal the record is thrown away unsaved, so a mutation needs no undo.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such {0}")]
    NotFound(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Taken(&'static str),
    #[error("this id is already in use with other values for: {}", .0.join(", "))]
    ParametersDiffer(Vec<String>),
    #[error("the conflict was already resolved in another way")]
    AlreadyResolved,
    #[error("the task has moved on to revision {0}; look at it again before deciding")]
    TaskChanged(u32),
    #[error("something that the decision rests on has changed; look at it again before deciding")]
    StaleEtag,
    #[error("{0}")]
    NotRetryable(&'static str),
    #[error("the provider is failing and its circuit breaker is open; the request was not stored")]
    ProviderUnavailable,
    #[error("{0}")]
    InUse(&'static str),
    #[error("this client has no `pull` table in the config")]
    NotPulling,
    #[error("the task has already settled")]
    AlreadySettled,
    #[error("this source has no `cancel` table for this kind of task")]
    NotCancelable,
}

impl Refusal {
    pub fn invalid(why: impl Into<String>) -> Self {
        Self::Invalid(why.into())
    }
}
