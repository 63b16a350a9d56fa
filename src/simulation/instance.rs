//! The instances: their configs, their links to the store, their crashes, and calls to their routes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::Request;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tower_service::Service as _;

use super::faults::Fault;
use super::world::{SECOND, TaskNumber, World};
use super::{application, provider};
use crate::config::Config;
use crate::domain::End;
use crate::env::Env;
use crate::http::server::Port;
use crate::http::{HttpState, port_router};
use crate::outbound::{Call, Reply, Transport};
use crate::service::Services;
use crate::store::StoreError;
use crate::store::memory::{Link, Memory};

#[derive(Clone)]
pub struct Instance {
    pub services: Arc<Services>,
    pub process: Arc<Process>,
    /// Whether its config has every client and every call to the provider. The first instance's always has.
    pub knows_all: bool,
    router: Router,
}

/// Everything that an instance does goes through its link, its transport or an answer. Cutting those off
/// between two steps is therefore the same, to everyone else, as ending the process at that `await`.
pub struct Process {
    pub has_crashed: CancellationToken,
    /// It crashes when this many further calls to the store or a peer have begun or ended.
    pub steps_to_crash: AtomicU64,
}

#[derive(Clone)]
struct Network {
    world: Arc<World>,
    process: Arc<Process>,
}

/// Status 0 stands for no answer.
#[derive(Default)]
pub struct Answer {
    pub status: u16,
    pub json: Value,
}

/// `knows_all` is false for the config from before some clients and the calls to the provider were added.
pub fn config(knows_all: bool) -> Config {
    let notify = |name: &str| {
        let retry = "retry = { attempts = 8, base = '200ms', cap = '4s', budget = '1h' }";
        format!(
            "{{ url = 'http://{name}.test', secret = 'whsec_c2VjcmV0', timeout = '2s', concurrency = 8, {retry} }}"
        )
    };
    let source = "secrets = ['secret']\ndeadline = '2h'\nretention = '5d'\nremember = '20d'";
    let submit = "url = 'http://provider.test/tasks', timeout = '1s', retry = { attempts = 3, base = '200ms', budget = '20s' }";
    let words = if knows_all { "statuses.succeeded = ['paid']" } else { "" };
    let for_cases = format!(
        "[clients.tenant]\ntoken = 'tenant'\nsources = ['orders', 'jobs']\nowners.orders = 'acme'\nnotify = {}
        [clients.rival]\ntoken = 'rival'\nowners.orders = 'rival'\nsubscribe.orders = {{ tasks = true, events = ['*'] }}\nnotify = {}
        [sources.orders]\n{source}\n{words}
        unknown_task = 'adopt'\nclient = 'tenant'\non_deadline = 'dismiss'\nallow = ['succeeded->failed']
        forward = ['invoice.*']\nsplit = '/*'\nignore = {{ '/test' = true }}
        submit = {{ url = 'http://cases.test/orders', answer_fields = '/link' }}
        catch_up = {{ url = 'http://cases.test/events', items = '/events', time = '/at', next_cursor = '/next', cursor_query = 'page' }}
        [sources.jobs]\n{}\nconfirm = true\npark_for = '1s'
         cancel = {{ url = 'http://cases.test/jobs/{{taskId}}', method = 'DELETE', retry = {{ base = '300ms', cap = '2s' }} }}
        query = {{ url = 'http://cases.test/jobs/{{taskId}}', interval = '300ms', max_interval = '300ms', rate = 2000 }}\n",
        notify("tenant"),
        notify("rival"),
        source.replace("'2h'", "'never'")
    );
    let mut text = format!(
        "operators.ops.token = 'ops'
        [clients.shop]\ntoken = 'shop'\nsources = ['exports', 'payouts', 'debits']\nprogress = true\nnotify = {}
        [clients.worker]\ntoken = 'worker'\nsources = ['exports', 'payouts', 'debits']
        pull = {{ lease = '3s', retry = {{ attempts = 4, base = '200ms', cap = '2s' }} }}
        [sources.debits]\n{source}\ncompare = []\nallow = ['failed->succeeded', 'succeeded->failed']
        query = {{ url = 'http://provider.test/tasks/{{taskId}}', lag = '3s', interval = '2s', max_interval = '8s', timeout = '1s', rate = 2000 }}
        [sources.exports]\n{source}\n",
        notify("shop")
    );
    if knows_all {
        text += &format!(
            "submit = {{ {submit}, idempotency_header = 'Idempotency-Key', key_lifetime = '24h' }}
            query = {{ url = 'http://provider.test/tasks/{{taskId}}', interval = '2s', max_interval = '8s', timeout = '1s', rate = 2000 }}
            [clients.books]\ntoken = 'books'\nsources = ['exports', 'payouts', 'debits']\nnotify = {}
            [clients.audit]\ntoken = 'audit'\nsubscribe.exports.tasks = true\nnotify = {}
            [sources.payouts]\n{source}\nsubmit = {{ {submit} }}",
            notify("books"),
            notify("audit")
        );
    } else {
        text += &format!("[sources.payouts]\n{source}");
    }
    Config::parse(
        &format!(
            "alerts = {}\n{text}\n{for_cases}\n{}",
            notify("alerts"),
            super::merchants::config(knows_all)
        ),
        ".",
    )
    .unwrap()
}

impl Instance {
    pub fn start(world: &Arc<World>, knows_all: bool) -> Self {
        let process =
            Arc::new(Process { has_crashed: CancellationToken::new(), steps_to_crash: u64::MAX.into() });
        let network = Network { world: world.clone(), process: process.clone() };
        let mut memory =
            Memory::connect(world.store.clone(), Some(Box::new(network.clone())), world.true_time());
        memory.parallel_commits = world.pick(&[1, 4]);
        let env =
            Env::new(Box::new(memory), Box::new(network), StdRng::seed_from_u64(world.number(0..=u64::MAX)));
        let services = Arc::new(Services::start(env, config(knows_all)));
        tokio::spawn(
            process.has_crashed.clone().run_until_cancelled_owned(crate::workers::run(services.clone())),
        );
        Self {
            router: port_router(&HttpState::new(services.clone()), Port::Shared),
            services,
            process,
            knows_all,
        }
    }

    /// What is left of its tasks can do nothing, and ends by itself.
    pub fn crash(&self) {
        self.process.has_crashed.cancel();
        self.services.readiness.draining.cancel();
    }
}

impl Network {
    /// Says whether the process still runs.
    fn step(&self) -> bool {
        if self.process.steps_to_crash.fetch_sub(1, Relaxed) == 0 {
            self.process.has_crashed.cancel();
        }
        !self.process.has_crashed.is_cancelled()
    }
}

impl Link for Network {
    fn carry(
        &self,
        is_commit: bool,
        request: Box<dyn FnOnce() + Send>,
    ) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async move {
            let world = &self.world;
            let is_sent = self.step();
            let fail = async |millis| {
                sleep(world.millis(millis)).await;
                Err(StoreError::timeout())
            };
            if !is_sent || world.faults().is_under_way(Fault::StoreDown) || world.strikes(Fault::StoreRefuses)
            {
                return fail(1..=300).await;
            } else if is_commit && world.strikes(Fault::LateCommit) {
                let delay = world.millis(0..=8000);
                world.activities.spawn(async move {
                    sleep(delay).await;
                    request();
                });
                return fail(2000..=2000).await;
            }
            let latency = world.millis(1..=if is_commit { 6 } else { 2 });
            let is_slow_there = world.chance(0.5);
            if is_slow_there {
                sleep(latency).await;
            }
            request();
            if !is_slow_there {
                sleep(latency).await;
            }
            if !self.step() || (is_commit && world.strikes(Fault::LostReply)) {
                fail(1..=2000).await
            } else {
                Ok(())
            }
        })
    }
}

impl Transport for Network {
    fn send(&self, call: Call) -> BoxFuture<'_, Reply> {
        Box::pin(async move {
            let world = &self.world;
            let mut reply = Reply::unanswered(End::NotConnected, None);
            if self.step() {
                reply = match call.url.host().unwrap().trim_end_matches(".test") {
                    "provider" => provider::answer(world, &call),
                    "merchants" => self::reply(200, &serde_json::json!({ "status": "succeeded" })),
                    "cases" => super::case_peers::answer(world, &call),
                    client => application::answer(world, client, &call),
                };
            }
            sleep(if reply.end == End::Timeout { call.timeout } else { world.millis(1..=40) }).await;
            self.step();
            reply
        })
    }
}

pub fn reply(status: u16, body: &Value) -> Reply {
    Reply {
        status: Some(status),
        body: Some(body.to_string().into()),
        ..Reply::unanswered(End::Complete, None)
    }
}

impl World {
    /// Sends one request to an instance that is up. `line` is a method and a path.
    pub async fn call(&self, line: &str, header: (&str, &str), body: Bytes) -> Answer {
        // Only the provider calls an instance that may not know it yet.
        let is_fit = |instance: &&Instance| {
            !instance.services.readiness.draining.is_cancelled()
                && (instance.knows_all || line.contains("/hooks/"))
        };
        let chosen = {
            let instances = self.instances();
            let fit: Vec<_> = instances.iter().filter(is_fit).collect();
            (!fit.is_empty()).then(|| self.pick(&fit).clone())
        };
        let Some(Instance { mut router, process, .. }) = chosen else { return Answer::default() };
        let (method, path) = line.split_once(' ').unwrap();
        let request =
            Request::builder().method(method).uri(path).header(header.0, header.1).body(Body::from(body));
        let answered = process.has_crashed.run_until_cancelled(router.call(request.unwrap())).await;
        let Some(Ok(response)) =
            answered.filter(|_| !process.has_crashed.is_cancelled() && !self.strikes(Fault::LostAnswer))
        else {
            return Answer::default();
        };
        let status = response.status().as_u16();
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
        let answer = Answer { status, json: serde_json::from_slice(&body).unwrap_or_default() };
        for one in answer.items().iter().filter(|_| line.contains("/hooks/")).chain([&answer.json]) {
            let word = one["code"].as_str().or(one["outcome"].as_str());
            word.into_iter().for_each(|word| self.reach(&format!("answer: {word}")));
        }
        answer
    }

    /// Calls the API as a client or the operator, again and again until there is an answer that counts.
    pub async fn insist(&self, task: Option<TaskNumber>, who: &str, line: &str, body: Value) -> Answer {
        let (bearer, bytes) = (
            format!("Bearer {who}"),
            Bytes::from(if body.is_null() { String::new() } else { body.to_string() }),
        );
        loop {
            let answer = self.call(line, ("authorization", &bearer), bytes.clone()).await;
            if task.is_some() {
                self.note(
                    task,
                    format!("{who}: {line} {} -> {}", String::from_utf8_lossy(&bytes), answer.gist()),
                );
            }
            if !self.is_passing_failure(task, &answer) {
                return answer;
            }
            self.wait_to_retry(task, line).await;
        }
    }

    pub fn is_passing_failure(&self, task: Option<TaskNumber>, answer: &Answer) -> bool {
        match answer.status {
            0 | 503 => true,
            500 => task.is_some_and(|task| self.ledger(task, |ledger| ledger.was_damaged)),
            _ => false,
        }
    }

    /// Ends an instance, gracefully or wherever it happens to be, and starts another in its place.
    pub async fn restart(self: Arc<Self>, position: usize, is_crash: bool, knows_all: bool) {
        let old = self.instances()[position].clone();
        if old.services.readiness.draining.is_cancelled()
            || old.process.steps_to_crash.load(Relaxed) < u64::MAX / 2
        {
            return;
        } else if is_crash {
            old.process.steps_to_crash.store(self.number(0..=60), Relaxed);
            old.process.has_crashed.cancelled().await;
            self.counts().crashes += 1;
            old.crash();
        }
        old.services.readiness.draining.cancel();
        self.note(None, format!("instance {position} {}", if is_crash { "crashes" } else { "drains" }));
        sleep(self.millis(0..=2000)).await;
        let new = Instance::start(&self, knows_all);
        self.instances()[position] = new;
        sleep(3 * SECOND).await;
        old.crash();
    }
}

impl Answer {
    pub fn gist(&self) -> String {
        let words = ["outcome", "code", "state"].iter().filter_map(|name| self.json[name].as_str());
        words.fold(self.status.to_string(), |gist, word| gist + " " + word)
    }

    pub fn items(&self) -> &[Value] {
        self.json["items"].as_array().map_or(&[], Vec::as_slice)
    }
}
