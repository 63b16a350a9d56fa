//! Starts and shows a source's catch-up, and leases its pages to the worker that reads them.

use std::sync::Arc;

use derive_new::new;

use crate::domain::catch_up::{CatchUp, PageResult, Run, RunRequest, RunState};
use crate::domain::shared::StateContext;
use crate::domain::{Refusal, SourceName, Time};
use crate::schema::keys;
use crate::schema::{Entry, Queue};
use crate::service::sources::lookup::Sources;
use crate::service::states::States;
use crate::txn::{Result, Update, WhenFull};
use crate::view::CatchUpView;

#[derive(new)]
pub struct CatchUps {
    states: Arc<States>,
    sources: Arc<Sources>,
}

impl CatchUps {
    pub async fn start(&self, source: &SourceName, request: RunRequest) -> Result<CatchUpView> {
        self.sources.get(source).await?;
        let by = request.by.clone();
        let started = self.change(update_of(source), move |catch_up, cx| {
            let settings = cx
                .policy
                .catching_up
                .ok_or_else(|| Refusal::invalid("this source has no `catch_up` table"))?;
            catch_up.start(&request, settings, cx.policy.retention, cx.now).map(|()| catch_up.run.clone())
        });
        let view = view_of(source, started.await?)?;
        tracing::info!(source = &**source, by, since = %view.since, until = %view.until, dry_run = view.dry_run, "catch-up asked for");
        Ok(view)
    }

    pub async fn stop(&self, source: &SourceName, by: &str) -> Result<CatchUpView> {
        self.sources.get(source).await?;
        let stopped = self.change(update_of(source), |catch_up, cx| {
            catch_up.stop(cx.now);
            Ok(catch_up.run.clone())
        });
        let view = view_of(source, stopped.await?)?;
        tracing::info!(source = &**source, by, state = %view.state, "catch-up asked to stop");
        Ok(view)
    }

    pub async fn latest(&self, source: &SourceName) -> Result<CatchUpView> {
        self.sources.get(source).await?;
        view_of(
            source,
            self.states.load::<CatchUp>(keys::catch_up(source)).await?.and_then(|catch_up| catch_up.run),
        )
    }

    /// The latest run of each source that has had one. That of a stored source is left out once it has ended well.
    pub async fn list(&self) -> Result<Vec<CatchUpView>> {
        let config = self.states.config.get();
        let names = self.sources.known_names(|policy| policy.catching_up.is_some());
        let keys: Vec<_> = names.iter().map(keys::catch_up).collect();
        let stored = self.states.load_reachable::<CatchUp>(&keys).await?;
        let runs = stored.into_iter().flat_map(|(source, catch_up)| {
            view_of(&source, catch_up.latest_real().or(catch_up.run.as_ref()).cloned())
        });
        Ok(runs
            .filter(|run| run.state != RunState::Done || config.sources.contains_key(run.source.as_str()))
            .collect())
    }

    /// Begins a scheduled run if one is due, and says when to ask again.
    pub async fn start_scheduled(&self, source: &SourceName) -> Result<Option<Time>> {
        let started = self.change(update_of(source), |catch_up, cx| {
            let schedule = cx.policy.catching_up.and_then(|settings| Some((settings, settings.every?)));
            Ok(schedule.map(|(settings, every)| {
                catch_up.start_scheduled(settings, every, cx.policy.retention, cx.now)
            }))
        });
        started.await
    }

    /// Begins the run of a stored source whose turn has come, unless another instance has just done so.
    pub async fn start_in_turn(&self, source: &SourceName) -> Result<()> {
        let started = self.change(update_of(source), |catch_up, cx| {
            if let Some((settings, every)) =
                cx.policy.catching_up.and_then(|settings| Some((settings, settings.every?)))
            {
                catch_up.start_scheduled(settings, every / 2, cx.policy.retention, cx.now);
            }
            Ok(())
        });
        started.await
    }

    pub async fn begin_page(&self, queue: &Queue, entry: Entry) -> Result<Option<Run>> {
        let leased = self.change(Update::queued(queue, entry, WhenFull::Allow), |catch_up, cx| {
            Ok(cx.policy.catching_up.and_then(|settings| catch_up.begin_page(settings, cx.now)))
        });
        leased.await
    }

    /// Records a page, and gives the run as it then stands.
    pub async fn end_page(
        &self,
        source: &SourceName,
        leased: Run,
        result: PageResult,
    ) -> Result<CatchUpView> {
        let ended = self.change(update_of(source), move |catch_up, cx| {
            let page_gap = cx.policy.catching_up.map(|settings| settings.page_gap).unwrap_or_default();
            catch_up.end_page(&leased, &result, page_gap, cx.jitter, cx.now);
            Ok(catch_up.run.clone())
        });
        view_of(source, ended.await?)
    }

    /// Nothing is stored for a source that has never had a run.
    async fn change<T: Send + 'static>(
        &self,
        update: Update,
        change: impl Fn(&mut CatchUp, &StateContext) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T> {
        let changed = self.states.update(update, move |stored, cx| {
            let catch_up = stored.get_or_insert_default();
            let output = change(catch_up, cx)?;
            catch_up.renew_expiry(cx.policy.remember, cx.policy.retention, cx.now);
            stored.take_if(|catch_up| catch_up.run.is_none());
            Ok(output)
        });
        changed.await
    }
}

fn update_of(source: &SourceName) -> Update {
    Update::new(keys::catch_up(source), WhenFull::Allow).belonging_to(source, None)
}

fn view_of(source: &str, run: Option<Run>) -> Result<CatchUpView> {
    Ok(CatchUpView::new(source, &run.ok_or(Refusal::NotFound("catch-up: this source has had none"))?))
}
