//! Stores the result of a call to a peer, even if the store is away for a moment.

use std::time::Duration;

use super::error::Error;

/// The gaps, in milliseconds, between the tries to store what a call brought.
const GAPS: [u64; 6] = [50, 200, 500, 1000, 2000, 0];

/// Records what a call to a peer brought. It tries again for a while if the store is away, because giving
/// up means making the call again.
pub async fn retry_store<T, F: Future<Output = Result<T, Error>>>(record: impl Fn() -> F) -> Option<T> {
    for gap in GAPS {
        match record().await {
            Ok(recorded) => return Some(recorded),
            Err(Error::Refused(_) | Error::BadRecord(_)) => break,
            Err(_) => tokio::time::sleep(Duration::from_millis(gap)).await,
        }
    }
    None
}
