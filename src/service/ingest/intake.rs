//! Takes in a verified callback.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;

use super::ignored::IgnoredBudget;
use crate::domain::record::IngestResult;
use crate::domain::{
    Callback, CallbackId, Named, Outcome, SourceName, TaskId, UnreadableCallback, WithBlobs,
};
use crate::provider::{Event, Source};
use crate::schema::Blobs;
use crate::schema::keys;
use crate::service::calls::claims::Claims;
use crate::service::records::Records;
use crate::service::registry::Registry;
use crate::store::StoreError;
use crate::telemetry::{Limit, Span, SpanName};
use crate::txn::{Mode, Result, Update, WhenFull};
use crate::view::ids;

/// Binding a request takes several commits, which together must not hold a 503 back.
const BINDING_TIMEOUT: Duration = Duration::from_millis(2200);
/// An ignored callback costs about this much besides its body and headers.
const IGNORED_OVERHEAD_BYTES: usize = 512;

#[derive(new)]
pub struct Ingest {
    pub(super) records: Arc<Records>,
    pub(super) claims: Arc<Claims>,
    #[new(default)]
    ignored: Registry<SourceName, IgnoredBudget>,
}

/// A callback, with the blobs that its payloads refer to.
pub(super) struct Incoming<'a> {
    pub source: &'a Source,
    pub callback: &'a Arc<Callback>,
    pub blobs: Blobs,
    /// For a stored callback that is run again within its own record, its journal entry.
    pub rerun_of: Option<CallbackId>,
}

impl Ingest {
    /// Applies an event, and stores it in the same commit. An event that cannot be read is kept with a conflict.
    pub async fn take(
        &self,
        source: &Source,
        WithBlobs { value, blobs }: WithBlobs<Event>,
    ) -> Result<IngestResult<String>> {
        let blobs = self.records.storage.pack(blobs).await;
        let (result, unreadable) = self.take_if_readable(source, value, &blobs).await?;
        let Some(unreadable) = unreadable else { return Ok(result) };
        let conflict = Box::pin(self.keep_unreadable(&source.name, *unreadable, Vec::new(), blobs)).await?;
        Ok(IngestResult { conflict: Some(conflict), ..result })
    }

    /// Like [`Ingest::take`], but an event that cannot be read is given back for the caller to keep.
    pub(super) async fn take_if_readable(
        &self,
        source: &Source,
        event: Event,
        blobs: &Blobs,
    ) -> Result<(IngestResult<String>, Option<Box<UnreadableCallback>>)> {
        let callback = match event {
            Event::Callback(callback) => callback,
            Event::Refused(unreadable) | Event::Queued(unreadable) => {
                return Ok((
                    IngestResult::new(Outcome::Unreadable, &unreadable.parse_error),
                    Some(unreadable),
                ));
            }
        };
        let incoming = Incoming { source, callback: &callback, blobs: blobs.clone(), rerun_of: None };
        let result = self.bind_and_apply(&incoming).await?;
        if let Some(related) = callback.task_to_query(result.outcome, &source.policy) {
            Box::pin(self.query_related(&source.name, related)).await;
        }
        if result.outcome == Outcome::Ignored {
            Box::pin(self.keep_ignored(&incoming, result.reason.clone())).await;
        }
        let unreadable = (result.outcome == Outcome::Unreadable)
            .then(|| callback.unreadable(result.reason.clone()).into());
        Ok((result, unreadable))
    }

    /// Keeps a callback that could not be read, and gives its conflict's id.
    pub(super) async fn keep_unreadable(
        &self,
        source: &SourceName,
        callback: UnreadableCallback,
        tasks_in_batch: Vec<TaskId>,
        blobs: Blobs,
    ) -> Result<String> {
        let key = keys::unreadable(source, &callback);
        let update = Update::new(key, WhenFull::Refuse)
            .belonging_to(source, callback.task_id.as_ref())
            .with_blobs(blobs);
        let kept = self
            .records
            .update(update, move |record, cx| Ok(record.keep_unreadable(&callback, &tasks_in_batch, cx)));
        Ok(ids::conflict(key, kept.await?.0))
    }

    /// Binds the request that the callback names, if it names one, and then applies the callback.
    pub(super) async fn bind_and_apply(&self, incoming: &Incoming<'_>) -> Result<IngestResult<String>> {
        if !incoming.callback.names_request(&incoming.source.policy) {
            return self.apply(incoming, Mode::Commit).await;
        }
        let both = async {
            let mismatch = self.bind_request(incoming).await?;
            let result = self.apply(incoming, Mode::Commit).await?;
            Ok(match mismatch {
                Some(conflict) => result.with_request_mismatch(conflict),
                None => result,
            })
        };
        // This future is boxed, so that other callbacks do not carry it around.
        Box::pin(tokio::time::timeout(BINDING_TIMEOUT, both))
            .await
            .unwrap_or_else(|_| Err(StoreError::timeout().into()))
    }

    pub(super) async fn apply(&self, incoming: &Incoming<'_>, mode: Mode) -> Result<IngestResult<String>> {
        let Incoming { source, callback, rerun_of, .. } = *incoming;
        if let Some(reason) = callback.ignored_outright(&source.policy) {
            return Ok(IngestResult::new(Outcome::Ignored, reason));
        }
        let update = incoming.update().in_mode(mode);
        let key = update.key();
        let span = self.records.env.begin_span(SpanName::Callback).filter(|_| mode == Mode::Commit);
        let (applied, context) = (callback.clone(), Span::context_of(&span));
        let updated = self.records.update(update, move |record, cx| {
            cx.span.clone_from(&context);
            let dedup_key = |source: &SourceName| keys::forwarded(key, source, &applied).bytes().to_vec();
            Ok(record.apply_callback(&applied, &dedup_key, rerun_of, cx))
        });
        let (result, loaded) = updated.await?;
        if let Some(span) = span {
            let task_id = callback.task_id().map(TaskId::as_str);
            let attributes = [
                ("source", Some(&*source.name)),
                ("task_id", task_id),
                ("event_id", Some(&*callback.event_id)),
            ];
            span.end(loaded.record.trace(), Ok(result.outcome.name()), &attributes);
        }
        Ok(result.map_conflict(|id| ids::conflict(key, id)))
    }

    /// This is best effort, because the related task's routine queries go on in any case.
    async fn query_related(&self, source: &SourceName, task_id: &TaskId) {
        let queried =
            self.records.update(Update::new(keys::task(source, task_id), WhenFull::Allow), |record, cx| {
                record.query_if_open(cx);
                Ok(())
            });
        _ = queried.await;
    }

    /// This is best effort: the provider gets its 200 whether or not the callback could be kept.
    async fn keep_ignored(&self, incoming: &Incoming<'_>, reason: String) {
        let (source, callback) = (incoming.source, incoming.callback.clone());
        let (window, metrics) = (source.policy.keep_ignored, &self.records.storage.metrics);
        if window.is_zero() || !source.policy.journal {
            return;
        }
        let header_bytes: usize =
            callback.arrival.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let bytes = callback.arrival.size as usize + header_bytes + IGNORED_OVERHEAD_BYTES;
        let budget = self.ignored.get(&source.name);
        if !budget.try_spend(bytes, window, self.records.now()) {
            return metrics.limit_reached(Limit::IgnoredCallbacks, &source.name);
        }
        let kept = self
            .records
            .update(incoming.update(), move |record, cx| Ok(record.keep_ignored(&callback, &reason, cx)));
        match kept.await {
            Ok((true, _)) => return,
            Ok((false, _)) => {}
            Err(_) => metrics.limit_reached(Limit::IgnoredCallbacks, &source.name),
        }
        budget.refund(bytes);
    }
}

impl Incoming<'_> {
    fn update(&self) -> Update {
        Update::new(keys::callback(&self.source.name, self.callback), WhenFull::Refuse)
            .belonging_to(&self.source.name, self.callback.mentioned_task_id())
            .with_blobs(self.blobs.clone())
    }
}
