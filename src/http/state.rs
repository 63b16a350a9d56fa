//! The state of the routers, from which each handler takes the use cases that it needs.

use crate::service::operators::backups::Backups;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use axum::extract::FromRef;

use super::body::Admission;
use crate::env::Env;
use crate::service::Services;
use crate::service::calls::catch_up::CatchUps;
use crate::service::calls::requests::Requests;
use crate::service::journal::callbacks::Callbacks;
use crate::service::journal::histories::Histories;
use crate::service::journal::search::Search;
use crate::service::operators::conflicts::ConflictQueue;
use crate::service::operators::status::Status;
use crate::service::outbox::notifications::Notifications;
use crate::service::outbox::pauses::Pauses;
use crate::service::outbox::pull::Pulls;
use crate::service::sources::manage::SourceManager;
use crate::service::tasks::tracking::Tasks;

#[derive(Clone)]
pub struct HttpState {
    pub services: Arc<Services>,
    pub(super) admission: Arc<Admission>,
    /// This is set during `drain_delay`, while requests are still served but should go elsewhere.
    pub is_leaving: Arc<AtomicBool>,
}

impl HttpState {
    pub fn new(services: Arc<Services>) -> Self {
        Self {
            admission: Arc::new(Admission::new(services.metrics.clone())),
            services,
            is_leaving: Arc::default(),
        }
    }
}

/// The console's pages each combine several use cases, so they take the whole state.
impl Deref for HttpState {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

/// Lets a handler ask for `State<Arc<T>>`.
macro_rules! parts {
    ($($field:ident: $type:ty),+) => {$(
        impl FromRef<HttpState> for Arc<$type> {
            fn from_ref(state: &HttpState) -> Self {
                state.services.$field.clone()
            }
        }
    )+};
}

parts! {
    env: Env, tasks: Tasks, requests: Requests, pulls: Pulls, pauses: Pauses, notifications: Notifications,
    catch_ups: CatchUps, callbacks: Callbacks, search: Search, histories: Histories, conflicts: ConflictQueue, status: Status,
    backups: Backups, source_manager: SourceManager
}
