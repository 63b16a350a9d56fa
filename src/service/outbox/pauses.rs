//! Holds back a recipient's deliveries on all instances.
//!
//! An instance goes by what it has read for [`FRESH_FOR`], and the call that pauses waits for as long.
//! So no instance begins an attempt once that call has returned, unless the one read that it waited for was slower
//! than that. While the pauses cannot be read, all deliveries wait.

use crate::service::readiness::Readiness;
use crate::store::StoreError;
use crate::txn::Error;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use derive_new::new;
use tokio::time::{Instant, sleep, timeout};

use crate::domain::pause::DeliveryPauses;
use crate::domain::{Recipient, Refusal};
use crate::schema::keys;
use crate::service::breakers::Breakers;
use crate::service::states::States;
use crate::txn::{Result, Update, WhenFull};
use crate::view::PauseView;

const FRESH_FOR: Duration = Duration::from_millis(250);
/// While a part of a Cluster is absent, a read that takes longer than this is taken to be for that part.
const SHARD_TIMEOUT: Duration = Duration::from_millis(500);
const GAP_WHILE_ABSENT: Duration = Duration::from_secs(5);

#[derive(new)]
pub struct Pauses {
    states: Arc<States>,
    breakers: Arc<Breakers>,
    readiness: Arc<Readiness>,
    #[new(default)]
    known: ArcSwap<KnownPauses>,
    /// One caller reads the pauses, while the others wait for its result.
    #[new(default)]
    reading: tokio::sync::Mutex<()>,
}

/// The pauses, as this instance last read them.
#[derive(Default)]
pub(super) struct KnownPauses {
    pub pauses: DeliveryPauses,
    fresh_until: Option<Instant>,
    /// Whether `pauses` has ever been read.
    was_read: bool,
    /// Why the latest read failed, if it did.
    failure: Option<String>,
}

impl KnownPauses {
    pub fn holds(&self, recipient: &Recipient) -> bool {
        self.failure.is_some() || self.pauses.of(recipient).is_some()
    }
}

impl Pauses {
    pub async fn pause(&self, name: &str, by: &str) -> Result<PauseView> {
        let recipient = self.known_recipient(name)?;
        let (paused, operator) = (recipient.clone(), by.to_owned());
        let update =
            self.states.update(Update::new(keys::DELIVERY_PAUSES, WhenFull::Allow), move |stored, cx| {
                let pauses: &mut DeliveryPauses = stored.get_or_insert_default();
                pauses.pause(&paused, &operator, cx.now);
                Ok(pauses.clone())
            });
        let pauses = update.await?;
        sleep(FRESH_FOR).await;
        tracing::info!(client = name, by, "deliveries paused");
        Ok(PauseView::new(&recipient, pauses.of(&recipient)))
    }

    /// A client that the config no longer has can be resumed too.
    pub async fn resume(&self, name: &str, by: &str) -> Result<PauseView> {
        let recipient = Recipient::from_name(name);
        let (resumed, known) = (recipient.clone(), self.known_recipient(name));
        let update = self.states.update(
            Update::new(keys::DELIVERY_PAUSES, WhenFull::Allow),
            move |stored: &mut Option<DeliveryPauses>, cx| {
                match stored.as_mut().filter(|pauses| pauses.of(&resumed).is_some()) {
                    Some(pauses) => pauses.resume(&resumed, cx.now),
                    None => _ = known.clone()?,
                }
                Ok(())
            },
        );
        update.await?;
        sleep(FRESH_FOR).await;
        self.breakers.probe_now(recipient.clone());
        tracing::info!(client = name, by, "deliveries resumed");
        Ok(PauseView::new(&recipient, None))
    }

    /// Whether a recipient is paused, or may be.
    pub async fn is_paused(&self, recipient: &Recipient) -> bool {
        if self.known.load().fresh_until <= Some(Instant::now()) {
            // The future is boxed because it is large, and each push would otherwise carry it.
            Box::pin(self.refresh()).await;
        }
        self.known.load().holds(recipient)
    }

    /// Why all deliveries wait, if they do.
    pub async fn why_unknown(&self) -> Option<String> {
        self.refresh().await;
        self.known.load().failure.clone()
    }

    pub async fn wait_until_resumed(&self, recipient: &Recipient) {
        while self.is_paused(recipient).await {
            sleep(FRESH_FOR).await;
        }
    }

    pub async fn list(&self) -> Result<Vec<PauseView>> {
        let stored = self.states.load_reachable::<DeliveryPauses>(&[keys::DELIVERY_PAUSES]).await?;
        let current = stored.iter().flat_map(|(_, pauses)| pauses.current());
        Ok(current.map(|pause| PauseView::new(&pause.recipient, Some(pause))).collect())
    }

    pub(super) fn last_known(&self) -> Arc<KnownPauses> {
        self.known.load_full()
    }

    /// Reads the pauses, unless that has been done a moment ago.
    pub async fn refresh(&self) {
        let asked_at = Instant::now();
        let _turn = self.reading.lock().await;
        let (began, last) = (Instant::now(), self.known.load_full());
        if last.fresh_until > Some(asked_at) {
            return;
        }
        // Nobody can pause while the shard that holds the pauses is absent, so the last that were read still hold.
        let may_keep_last =
            last.was_read && self.readiness.health().is_some_and(|health| health.failing_shards > 0);
        let read = self.states.load::<DeliveryPauses>(keys::DELIVERY_PAUSES);
        let read = if may_keep_last {
            timeout(SHARD_TIMEOUT, read).await.unwrap_or(Err(StoreError::timeout().into()))
        } else {
            read.await
        };
        let (pauses, failure, fresh_until) = match read {
            Ok(stored) => (stored.unwrap_or_default(), None, began + FRESH_FOR),
            Err(Error::Store(_)) if may_keep_last => (last.pauses.clone(), None, began + GAP_WHILE_ABSENT),
            Err(error) => (last.pauses.clone(), Some(error.to_string()), Instant::now() + FRESH_FOR),
        };
        let was_read = last.was_read || failure.is_none();
        self.known.store(Arc::new(KnownPauses { pauses, fresh_until: Some(fresh_until), was_read, failure }));
    }

    fn known_recipient(&self, name: &str) -> Result<Recipient, Refusal> {
        let (config, recipient) = (self.states.config.get(), Recipient::from_name(name));
        let is_known = config.clients.contains_key(name) || config.recipients.receives(&recipient);
        if is_known { Ok(recipient) } else { Err(Refusal::NotFound("client")) }
    }
}
