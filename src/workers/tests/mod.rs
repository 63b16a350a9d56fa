//! The use cases and the workers together, on the store in memory and with time paused.
//!
//! Sleeping costs nothing here, and every duration is simulated, so these tests can say how late something is.

mod delivery;
mod providers;
mod use_cases;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::config::Config;
use crate::domain::{Arrival, End, Outcome, Time, sha256};
use crate::env::Env;
use crate::outbound::{Call, Reply, Transport};
use crate::service::Services;
use crate::service::calls::requests::Submission;
use crate::service::tasks::options::TaskOptions;
use crate::store::StoreError;
use crate::store::memory::{Contents, Link, Memory};
use crate::txn::Result;
use crate::view::Summary;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const ADOPT: &str = "unknown_task = 'adopt'\nclient = 'shop'\n";

/// The application and the provider.
#[derive(Clone)]
struct Peers(Arc<Mutex<PeerState>>);

struct PeerState {
    /// This gives the answer to a call, by its path and body.
    behaviour: Box<dyn Fn(&str) -> Answer + Send>,
    calls: Vec<SeenCall>,
    in_flight: usize,
    most_in_flight: usize,
    /// How long the store takes to answer a commit, which it has made at once.
    commit_takes: Duration,
    read_takes: Duration,
    /// For each of the coming commits, whether the store refuses it. After that, it makes them all.
    refused_commits: VecDeque<bool>,
}

#[derive(Clone, Default)]
struct Answer {
    status: u16,
    body: Value,
    takes: Duration,
    retry_after: Option<Duration>,
}

struct SeenCall {
    at: Instant,
    /// The path, a space, and the body.
    text: String,
    webhook_id: Option<String>,
    status: u16,
}

struct Instance {
    services: Arc<Services>,
    peers: Peers,
    contents: Arc<Mutex<Contents>>,
}

fn status(status: u16) -> Answer {
    Answer { status, ..Answer::default() }
}

fn ok(body: Value) -> Answer {
    Answer { body, ..status(200) }
}

impl Transport for Peers {
    fn send(&self, call: Call) -> BoxFuture<'_, Reply> {
        Box::pin(async move {
            let text = format!("{} {}", call.url.path(), String::from_utf8_lossy(&call.body));
            let webhook_id = call.headers.get("webhook-id").map(|id| id.to_str().unwrap().into());
            let answer = {
                let mut state = self.0.lock();
                let answer = (state.behaviour)(&text);
                state.calls.push(SeenCall { at: Instant::now(), text, webhook_id, status: answer.status });
                state.in_flight += 1;
                state.most_in_flight = state.most_in_flight.max(state.in_flight);
                answer
            };
            sleep(answer.takes).await;
            self.0.lock().in_flight -= 1;
            Reply {
                status: Some(answer.status),
                retry_after: answer.retry_after,
                body: Some(answer.body.to_string().into()),
                ..Reply::unanswered(End::Complete, None)
            }
        })
    }
}

impl Link for Peers {
    fn carry(
        &self,
        is_commit: bool,
        request: Box<dyn FnOnce() + Send>,
    ) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async move {
            if is_commit && self.0.lock().refused_commits.pop_front() == Some(true) {
                return Err(StoreError::timeout());
            }
            request();
            let takes = if is_commit { self.0.lock().commit_takes } else { self.0.lock().read_takes };
            if !takes.is_zero() {
                sleep(takes).await;
            }
            Ok(())
        })
    }
}

/// `notify` and `source` are further lines for those two tables.
fn config(notify: &str, source: &str) -> Config {
    let text = format!(
        "[clients.shop]\ntoken = 'shop'\nsources = ['exports']
        [clients.shop.notify]\nurl = 'http://app.test/events'\nsecret = 'whsec_c2VjcmV0'\n{notify}
        [sources.exports]\nsecrets = ['secret']\n{source}"
    );
    Config::parse(&text, ".").unwrap()
}

impl Instance {
    fn start(notify: &str, source: &str) -> Self {
        let state = PeerState {
            behaviour: Box::new(|_| status(200)),
            calls: Vec::new(),
            in_flight: 0,
            most_in_flight: 0,
            commit_takes: Duration::ZERO,
            read_takes: Duration::ZERO,
            refused_commits: VecDeque::new(),
        };
        let peers = Peers(Arc::new(state.into()));
        let now = Time::default() + 500_000 * HOUR;
        let contents = Arc::new(Mutex::new(Contents::starting_at(now)));
        let mut memory = Memory::connect(contents.clone(), Some(Box::new(peers.clone())), now);
        memory.parallel_commits = 2;
        let env = Env::new(Box::new(memory), Box::new(peers.clone()), StdRng::seed_from_u64(1));
        let services = Arc::new(Services::start(env, config(notify, source)));
        tokio::spawn(super::run(services.clone()));
        Self { services, peers, contents }
    }

    fn peers(&self) -> MutexGuard<'_, PeerState> {
        self.peers.0.lock()
    }

    fn answer(&self, behaviour: impl Fn(&str) -> Answer + Send + 'static) {
        self.peers().behaviour = Box::new(behaviour);
    }

    /// When each call that holds the text was made.
    fn calls(&self, text: &str) -> Vec<Instant> {
        self.peers().calls.iter().filter(|call| call.text.contains(text)).map(|call| call.at).collect()
    }

    /// The notifications that the application took.
    fn told(&self) -> Vec<Value> {
        let peers = self.peers();
        let taken = peers.calls.iter().filter(|call| call.status == 200);
        taken.filter_map(|call| serde_json::from_str(call.text.strip_prefix("/events ")?).ok()).collect()
    }

    fn store(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock()
    }

    async fn summary(&self) -> Summary {
        self.services.status.summary().await.unwrap()
    }

    async fn callback(&self, event_id: &str, task_id: &str, status: &str, result: Value) -> Result<Outcome> {
        self.ingest(json!({ "eventId": event_id, "taskId": task_id, "status": status, "result": result }))
            .await
    }

    async fn ingest(&self, event: Value) -> Result<Outcome> {
        let body = event.to_string();
        let source = self.services.config.get().sources["exports"].clone();
        let arrival =
            Arrival { size: body.len() as u64, sha256: sha256(body.as_bytes()), ..Arrival::default() };
        let event = source.read_again(&arrival, body.into()).into_only_event().unwrap();
        Ok(self.services.ingest.take(&source, event).await?.outcome)
    }

    async fn settle(&self, task_id: &str) {
        assert_eq!(self.callback("E-1", task_id, "succeeded", Value::Null).await.unwrap(), Outcome::Applied);
    }

    async fn register(&self, task_id: &str, deadline: Option<&str>) {
        let options =
            TaskOptions { deadline: deadline.map(|text| text.parse().unwrap()), ..TaskOptions::default() };
        let client = &self.services.config.get().clients["shop"];
        self.services.tasks.register(client, &"exports".into(), &task_id.into(), options).await.unwrap();
    }

    async fn submit(&self, request_id: &str) -> Result<()> {
        let submission = Submission { params: None, options: TaskOptions::default() };
        let client = &self.services.config.get().clients["shop"];
        self.services
            .requests
            .submit(client, &"exports".into(), &request_id.into(), submission)
            .await
            .map(drop)
    }

    /// Every test ends with this.
    async fn check(self) {
        self.services.readiness.draining.cancel();
        sleep(20 * SECOND).await;
        let report = crate::maintenance::check(&*self.services.env.store).await.unwrap();
        assert_eq!(report.faults(), Vec::<String>::new());
    }
}
