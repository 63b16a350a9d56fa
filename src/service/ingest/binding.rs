//! Binds a request to its task, when a callback names both.

use super::intake::{Incoming, Ingest};
use crate::domain::Outcome;
use crate::schema::keys;
use crate::store::Key;
use crate::txn::{LoadedRecord, Mode, Result, unless_unusable};

impl Ingest {
    /// A callback names its request by a token or by an id. This gives the `request_mismatch` that it opens, if any.
    pub(super) async fn bind_request(&self, incoming: &Incoming<'_>) -> Result<Option<String>> {
        let (callback, blobs) = (incoming.callback.clone(), incoming.blobs.clone());
        if let Some(key) = self.request_named_by_token(incoming).await? {
            return self
                .claims
                .claim(key, blobs, move |request, cx| request.claim_by_token(&callback, cx))
                .await;
        }
        let Some(report) = callback.report().cloned() else { return Ok(None) };
        let Some(key) = report.request_id().map(|id| keys::request(&incoming.source.name, id)) else {
            return Ok(None);
        };
        self.claims.claim(key, blobs, move |request, cx| request.claim_by_callback(&report, cx)).await
    }

    /// A wrong token is passed over, and so is a token that comes with a duplicate.
    async fn request_named_by_token(&self, incoming: &Incoming<'_>) -> Result<Option<Key>> {
        let Incoming { source, callback, .. } = *incoming;
        let Some(key) = callback.request_token.map(keys::request_of_token) else { return Ok(None) };
        let is_named = |LoadedRecord { record, .. }: LoadedRecord| {
            *record.source() == source.name
                && record.request().is_some_and(|request| request.is_named_by_token(callback))
        };
        if !unless_unusable(self.records.storage.load_or_empty(key).await)?.is_some_and(is_named) {
            return Ok(None);
        }
        Ok((self.apply(incoming, Mode::DryRun).await?.outcome != Outcome::Duplicate).then_some(key))
    }
}
