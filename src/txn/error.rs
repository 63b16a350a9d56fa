//! Why a use case did not succeed.

use crate::domain::Refusal;
use crate::schema::BadRecord;
use crate::store::StoreError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The change may or may not have been made. Trying again is safe.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// This one record cannot be used. The store is in order.
    #[error(transparent)]
    BadRecord(#[from] BadRecord),
    /// A blob has gone because its record has let go of it. Reading the record again helps.
    #[error("the record changed while it was being read; try again")]
    Changed,
    /// This instance has no room for the request just now.
    #[error("{0}; try again shortly")]
    Busy(&'static str),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Gives `None` for an item whose record has gone, changed or cannot be read, so that the rest of its list stands.
pub fn unless_unusable<T>(item: Result<T>) -> Result<Option<T>> {
    match item {
        Err(Error::BadRecord(_) | Error::Changed | Error::Refused(Refusal::NotFound(_))) => Ok(None),
        item => item.map(Some),
    }
}
