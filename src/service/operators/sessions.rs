//! Remembers, for all instances, the console's sessions that were ended before their time.

use std::sync::Arc;

use derive_new::new;

use crate::domain::Time;
use crate::domain::shared::EndedSession;
use crate::schema::keys;
use crate::service::states::States;
use crate::txn::{Error, Result, Update, WhenFull};

#[derive(new)]
pub struct Sessions {
    states: Arc<States>,
}

impl Sessions {
    pub async fn end(&self, id: &str, expires_at: Time) -> Result<()> {
        let ended =
            self.states.update(Update::new(keys::ended_session(id), WhenFull::Allow), move |stored, _| {
                *stored = Some(EndedSession { expires_at });
                Ok(())
            });
        ended.await
    }

    /// A sign-out that is stored but cannot be read still counts.
    pub async fn has_ended(&self, id: &str) -> Result<bool> {
        match self.states.load::<EndedSession>(keys::ended_session(id)).await {
            Err(Error::BadRecord(_)) => Ok(true),
            loaded => Ok(loaded?.is_some()),
        }
    }
}
