//! What clients and operators do with a task by its id.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::record::task_key;
use super::tx::{Held, Tx};
use super::view::{Ack, TaskView};
use super::{Engine, Mode, Order, Result, ids};
use crate::config::Client;
use crate::domain::task::Registration;
use crate::domain::{Deadline, Json, MAX_ID, Named, Observation, Payload, Refusal, State, Step, Task, Via};
use crate::source::Source;
use crate::store::Key;

/// How often a waiting reader looks for a change that another instance made.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// What a client may say about a task, when it registers or submits it.
#[derive(Default)]
pub struct Terms {
    pub owner: Option<String>,
    pub request_id: Option<String>,
    pub kind: Option<String>,
    pub metadata: Option<Json>,
    pub deadline: Option<Deadline>,
}

impl Terms {
    /// Checks the terms against what `client` may do on `source`.
    pub(super) fn admit(
        self,
        client: &Client,
        source: &Source,
        task_id: Option<&str>,
    ) -> Result<Registration, Refusal> {
        let fixed = client.on(&source.name)?.owner;
        let texts = [
            ("taskId", task_id),
            ("owner", self.owner.as_deref()),
            ("requestId", self.request_id.as_deref()),
        ];
        if let Some((field, _)) =
            texts.iter().find(|(_, text)| text.is_some_and(|text| !(1..=MAX_ID).contains(&text.len())))
        {
            return Err(Refusal::Invalid(format!("`{field}` must be 1 to {MAX_ID} bytes long")));
        } else if self.owner.is_some() && !source.reports_owner() {
            return Err(Refusal::Invalid(
                "`owner` must be left out: this source's callbacks name none".into(),
            ));
        } else if fixed.is_some() && self.owner.is_some() && fixed != self.owner {
            return Err(Refusal::Forbidden("`owner` is not this client's fixed owner on this source".into()));
        }
        Ok(Registration {
            client: client.name.clone(),
            owner: fixed.or(self.owner),
            request_id: self.request_id,
            kind: source.kind_of(self.kind.as_deref(), task_id)?,
            metadata: self.metadata.map(Payload::Inline),
            deadline: self.deadline,
        })
    }
}

impl Engine {
    /// Also says whether the task is new.
    pub async fn register(
        &self,
        client: &Client,
        source: &str,
        task_id: &str,
        terms: Terms,
    ) -> Result<(bool, TaskView)> {
        client.on(source)?;
        let registration = terms.admit(client, &*self.source(source)?, Some(task_id))?;
        let (key, source, task_id) = (task_key(source, task_id), source.to_owned(), task_id.to_owned());
        self.run(Mode::Intake, key, move |tx| {
            let task = tx.load_or(key, || Task::new(&source, &task_id, tx.now))?;
            tx.update(task, |task, cx| {
                Ok((task.register(&registration, cx)?, TaskView::whole(key, task, cx.shelf)?))
            })
        })
        .await
    }

    pub async fn untrack(&self, client: &Client, source: &str, task_id: &str) -> Result<()> {
        let (key, client) = (task_key(source, task_id), Some(client.on(source)?.client));
        self.run(Mode::Upkeep, key, move |tx| {
            tx.update(owned(tx, key, &client)?, |task, cx| {
                task.untrack(cx);
                Ok(())
            })
        })
        .await
    }

    /// A task of `client`, or of anyone, once it has settled or `wait` is over.
    pub async fn task(
        &self,
        client: Option<&Client>,
        source: &str,
        task_id: &str,
        wait: Duration,
    ) -> Result<TaskView> {
        let (key, client) = (task_key(source, task_id), client.map(|client| client.on(source)).transpose()?);
        let client = client.map(|client| client.client);
        self.wait_for(key, wait, move |tx, last| {
            let task = owned(tx, key, &client)?.record;
            (last || task.settlement.is_some())
                .then(|| TaskView::whole(key, &task, &tx.shelf(key)))
                .transpose()
        })
        .await
    }

    /// The query path, for a client that polls by itself.
    pub async fn report(
        &self,
        client: &Client,
        source: &str,
        task_id: &str,
        word: String,
        values: [Option<Json>; 2],
    ) -> Result<Ack> {
        let (key, client) = (task_key(source, task_id), Some(client.on(source)?.client));
        let (source, reader) = (self.source(source)?, client.clone());
        let kind = self.run(Mode::Read, key, move |tx| Ok(owned(tx, key, &reader)?.record.kind)).await?;

        let named = State::from_name(&word.trim().to_lowercase());
        let state = named.or_else(|| source.shape(kind.as_deref()).statuses.state(&word));
        let unmapped =
            || Refusal::Invalid("`status` is neither a state's name nor one of the source's words".into());
        let state = state.filter(|_| word.len() <= MAX_ID).ok_or_else(unmapped)?;
        let [result, error] =
            values.map(|value| value.map(|value| source.redaction.apply(value.raw()).unwrap_or(value)));
        let observation = source.observation(Via::Query, kind.as_deref(), (word, state), result, error);

        self.run(Mode::Intake, key, move |tx| {
            tx.update(owned(tx, key, &client)?, |task, cx| {
                let receipt = task.observe(Observation { at: cx.now, ..observation.clone() }, cx)?;
                let (task_id, conflict_id) =
                    (Some(task.id.clone()), receipt.conflict.map(|id| ids::conflict(key, id)));
                Ok(Ack {
                    outcome: receipt.outcome,
                    event_id: None,
                    task_id,
                    state: receipt.state,
                    conflict_id,
                })
            })
        })
        .await
    }

    /// An operator's `set`, without a conflict.
    pub async fn set(&self, source: &str, task_id: &str, order: Order) -> Result<TaskView> {
        let (key, by, decision) =
            (task_key(source, task_id), order.by.clone(), self.decision(order, source)?);
        let set = self.run(Mode::Upkeep, key, move |tx| {
            tx.update(owned(tx, key, &None)?, |task, cx| {
                task.set(&decision, cx)?;
                TaskView::whole(key, task, cx.shelf)
            })
        });
        set.await.inspect(|task| tracing::info!(source, task_id, by, state = task.state.name(), "task set"))
    }

    /// Reads until `look` finds something, which it must when told that the look is the last.
    pub(super) async fn wait_for<T: Send + 'static>(
        &self,
        key: Key,
        wait: Duration,
        look: impl Fn(&mut Tx, bool) -> Step<Option<T>> + Clone + Send + 'static,
    ) -> Result<T> {
        let end = Instant::now() + wait;
        loop {
            let changed = self.hub.changes(key.partition()).notified();
            let (look, began) = (look.clone(), Instant::now());
            let last = began >= end || self.hub.draining.is_cancelled();
            if let Some(found) = self.run(Mode::Read, key, move |tx| look(tx, last)).await? {
                return Ok(found);
            }
            // Waiters look on the same beat, so that their reads share a group.
            let beat =
                LOOK_EVERY - Duration::from_millis(self.now().millis() % LOOK_EVERY.as_millis() as u64);
            tokio::select! {
                () = sleep_until(end.min(Instant::now() + beat)) => {}
                // A busy partition changes all the time, and must not set its waiters spinning.
                () = changed => sleep_until(began + LOOK_EVERY / 10).await,
            }
        }
    }
}

/// A registered task. Another client's is not found, so that its existence stays private.
fn owned(tx: &Tx, key: Key, client: &Option<String>) -> Step<Held<Task>> {
    let visible = |task: &Held<Task>| {
        task.record.client().is_some_and(|own| client.as_ref().is_none_or(|name| name == own))
    };
    tx.load(key)?.filter(visible).ok_or(Refusal::NotFound("task").into())
}
