//! Builds the use cases of one instance, and shows which of them depends on which.

use crate::service::calls::cancels::Cancels;
use crate::service::operators::backups::Backups;
use std::sync::Arc;

use super::breakers::Breakers;
use super::lists::Lists;
use super::live_config::LiveConfig;
use super::readiness::Readiness;
use super::records::Records;
use super::states::States;
use super::waiters::Waiters;
use crate::config::Config;
use crate::env::Env;
use crate::service::calls::catch_up::CatchUps;
use crate::service::calls::claims::Claims;
use crate::service::calls::client::ProviderClient;
use crate::service::calls::queries::Queries;
use crate::service::calls::requests::Requests;
use crate::service::calls::submissions::Submissions;
use crate::service::calls::throttles::Throttles;
use crate::service::ingest::intake::Ingest;
use crate::service::ingest::verifier::Verifier;
use crate::service::journal::callbacks::Callbacks;
use crate::service::journal::histories::Histories;
use crate::service::journal::search::Search;
use crate::service::operators::bulk::BulkRuns;
use crate::service::operators::bulk_items::BulkItems;
use crate::service::operators::conflicts::ConflictQueue;
use crate::service::operators::sessions::Sessions;
use crate::service::operators::status::Status;
use crate::service::outbox::hand_off::HandOff;
use crate::service::outbox::notifications::Notifications;
use crate::service::outbox::pauses::Pauses;
use crate::service::outbox::pull::Pulls;
use crate::service::outbox::push::Pushes;
use crate::service::sources::lookup::Sources;
use crate::service::sources::manage::SourceManager;
use crate::service::tasks::timers::Timers;
use crate::service::tasks::tracking::Tasks;
use crate::telemetry::Metrics;
use crate::txn::{Storage, Transactions};

/// None of their state is durable.
pub struct Services {
    pub env: Arc<Env>,
    pub metrics: Arc<Metrics>,
    pub storage: Arc<Storage>,
    pub config: Arc<LiveConfig>,
    pub sources: Arc<Sources>,
    pub source_manager: Arc<SourceManager>,
    pub readiness: Arc<Readiness>,
    pub breakers: Arc<Breakers>,
    pub verifier: Arc<Verifier>,
    pub ingest: Arc<Ingest>,
    pub tasks: Arc<Tasks>,
    pub timers: Arc<Timers>,
    pub hand_off: Arc<HandOff>,
    pub pushes: Arc<Pushes>,
    pub pulls: Arc<Pulls>,
    pub pauses: Arc<Pauses>,
    pub notifications: Arc<Notifications>,
    pub requests: Arc<Requests>,
    pub submissions: Arc<Submissions>,
    pub queries: Arc<Queries>,
    pub cancels: Arc<Cancels>,
    pub throttles: Arc<Throttles>,
    pub provider_client: Arc<ProviderClient>,
    pub catch_ups: Arc<CatchUps>,
    pub callbacks: Arc<Callbacks>,
    pub search: Arc<Search>,
    pub histories: Arc<Histories>,
    pub conflicts: Arc<ConflictQueue>,
    pub bulk_runs: Arc<BulkRuns>,
    pub sessions: Arc<Sessions>,
    pub status: Arc<Status>,
    pub backups: Arc<Backups>,
}

/// Builds each value in turn, from shared handles to those before it.
macro_rules! build {
    ($($name:ident = $type:ident($($part:ident),*);)+) => {
        $(let $name = Arc::new($type::new($($part.clone()),*));)+
    };
}

impl Services {
    pub fn start(env: Env, config: Config) -> Self {
        let (env, metrics) = (Arc::new(env), Arc::new(Metrics::default()));
        let config = Arc::new(LiveConfig::new(env.clone(), metrics.clone(), config));
        build! {
            storage = Storage(env, metrics);
            sources = Sources(storage, config);
            transactions = Transactions(storage, sources);
            readiness = Readiness(storage);
            breakers = Breakers(env, config);
            waiters = Waiters(storage, readiness);
            lists = Lists(storage, sources, readiness);
            states = States(env, storage, config, transactions, readiness);
            pauses = Pauses(states, breakers, readiness);
            hand_off = HandOff(env, pauses);
            records = Records(env, storage, config, sources, transactions, hand_off);

            claims = Claims(records);
            verifier = Verifier(env, metrics);
            ingest = Ingest(records, claims);
            tasks = Tasks(records, waiters, claims);
            timers = Timers(records, states);
            pushes = Pushes(records, hand_off, pauses);
            pulls = Pulls(records, pauses, waiters, readiness);
            notifications = Notifications(records, lists, hand_off, breakers);
            requests = Requests(records, waiters, breakers);
            submissions = Submissions(records, claims);
            queries = Queries(records);
            cancels = Cancels(records);
            throttles = Throttles(states, sources);
            provider_client = ProviderClient(env, metrics, throttles);
            catch_ups = CatchUps(states, sources);
            source_manager = SourceManager(states, sources);
            callbacks = Callbacks(records, lists, ingest);
            search = Search(records, lists, tasks, requests, callbacks);
            histories = Histories(records, lists, hand_off);
            conflicts = ConflictQueue(records, lists, claims, ingest);
            bulk_items = BulkItems(conflicts, notifications, callbacks);
            bulk_runs = BulkRuns(states, readiness, bulk_items);
            sessions = Sessions(states);
            backups = Backups(storage);
            status = Status(storage, sources, readiness, breakers, pauses, throttles, catch_ups);
        }
        Self {
            env,
            metrics,
            storage,
            config,
            sources,
            source_manager,
            readiness,
            breakers,
            verifier,
            ingest,
            tasks,
            timers,
            hand_off,
            pushes,
            pulls,
            pauses,
            notifications,
            requests,
            submissions,
            queries,
            cancels,
            throttles,
            provider_client,
            catch_ups,
            callbacks,
            search,
            histories,
            conflicts,
            bulk_runs,
            sessions,
            status,
            backups,
        }
    }
}
