//! Holds back a recipient's deliveries on all instances.
//!
//! An instance goes by what it has read for [`FRESH_FOR`], and the call that pauses waits for as long.
//! So no instance begins an attempt once that call has returned.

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
/// While the pauses cannot be read, deliveries go by the last that were, and wait for the store only now and then.
const READ_TIMEOUT: Duration = Duration::from_millis(500);
const GAP_AFTER_FAILURE: Duration = Duration::from_secs(5);

#[derive(new)]
pub struct Pauses {
    states: Arc<States>,
    breakers: Arc<Breakers>,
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

    pub async fn is_paused(&self, recipient: &Recipient) -> bool {
        if self.known.load().fresh_until <= Some(Instant::now()) {
            // The future is boxed because it is large, and each push would otherwise carry it.
            Box::pin(self.read()).await;
        }
        self.known.load().pauses.of(recipient).is_some()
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

    async fn read(&self) {
        let _turn = self.reading.lock().await;
        let began = Instant::now();
        if self.known.load().fresh_until > Some(began) {
            return;
        }
        let (pauses, fresh_for) = match timeout(READ_TIMEOUT, self.states.load(keys::DELIVERY_PAUSES)).await {
            Ok(Ok(stored)) => (stored.unwrap_or_default(), FRESH_FOR),
            _ => (self.known.load().pauses.clone(), GAP_AFTER_FAILURE),
        };
        self.known.store(Arc::new(KnownPauses { pauses, fresh_until: Some(began + fresh_for) }));
    }

    fn known_recipient(&self, name: &str) -> Result<Recipient, Refusal> {
        let (config, recipient) = (self.states.config.get(), Recipient::from_name(name));
        let is_known = config.clients.contains_key(name) || config.recipients.receives(&recipient);
        if is_known { Ok(recipient) } else { Err(Refusal::NotFound("client")) }
    }
}
