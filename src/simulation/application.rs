//! The applications: they register and submit tasks, and take or refuse what is pushed and pulled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::faults::Fault;
use super::instance::reply;
use super::model::{Start, require};
use super::provider;
use super::world::{SECOND, TaskNumber, World};
use crate::domain::End;
use crate::outbound::{Call, Reply};

const LEASE: Duration = Duration::from_secs(3);

/// Until when some worker certainly holds each notification.
pub type Leases = Arc<Mutex<BTreeMap<String, Duration>>>;

pub async fn begin(world: Arc<World>, task: TaskNumber, delay: Duration) {
    sleep(delay).await;
    let script = world.ledger(task, |ledger| ledger.script);
    if script.start == Start::RegisteredLate {
        world.activities.spawn(provider::work(world.clone(), task));
        sleep(world.millis(0..=4000)).await;
    }
    if !matches!(script.start, Start::OpenInFormat1 | Start::SettledInFormat1) {
        hand_over(&world, task).await;
    }
    if script.start != Start::RegisteredLate && !script.is_submitted() {
        provider::work(world, task).await;
    }
}

/// Registers or submits a task. Doing so again is safe.
pub async fn hand_over(world: &World, task: TaskNumber) {
    let script = world.ledger(task, |ledger| ledger.script);
    let (line, body) = match script.is_submitted() {
        true => {
            (format!("PUT /v1/requests/{}/R-{task}", script.source), json!({ "params": { "task": task } }))
        }
        false => (
            format!("PUT /v1/tasks/{}/T-{task}", script.source),
            json!({ "expect": script.is_debit().then(|| json!({ "/amount": 1900 })) }),
        ),
    };
    let answer = world.insist(Some(task), script.client, &line, body).await;
    world.judge(task, |ledger, clock| {
        ledger.touched = clock.now;
        require((200..300).contains(&answer.status), "a client's task is taken")
    });
}

/// A failover can lose the commit that registered a task, and let the next one accept its request.
/// The application then has to register the task itself.
pub async fn register_if_lost(world: &World, task: TaskNumber) {
    let (script, has_lost_writes) = world.ledger(task, |ledger| (ledger.script, ledger.has_lost_writes));
    let call = async |method: &str, body: Value| {
        let line = format!("{method} /v1/tasks/{}/T-{task}", script.source);
        world.insist(Some(task), script.client, &line, body).await.status
    };
    if has_lost_writes && call("GET", Value::Null).await == 404 {
        call("PUT", json!({})).await;
        world.ledger(task, |ledger| ledger.touched = world.elapsed());
    }
}

pub fn answer(world: &Arc<World>, client: &str, call: &Call) -> Reply {
    check_pause(world, client, world.elapsed());
    let body: Value = serde_json::from_slice(&call.body).unwrap();
    if world.faults().is_under_way(Fault::ApplicationDown) && world.chance(0.7) {
        return Reply::unanswered(End::NotConnected, None);
    }
    let fails = world.faults().is_under_way(Fault::ApplicationDown) || world.strikes(Fault::ApplicationFails);
    let status = take(
        world,
        client,
        call.headers["webhook-id"].to_str().unwrap(),
        body,
        fails.then(|| world.pick(&[204, 401, 429, 503])),
    );
    if fails && status == 204 { Reply::unanswered(End::Timeout, None) } else { reply(status, &Value::Null) }
}

/// Gives the status that the application has for a notification.
fn take(world: &Arc<World>, client: &str, id: &str, body: Value, failure: Option<u16>) -> u16 {
    if client == "alerts" {
        world.reach(&format!("conflict: {}", body["data"]["kind"].as_str().unwrap()));
    }
    if matches!(client, "alerts" | "tenant" | "rival") {
        return super::case_peers::take(world, client, id, body, failure);
    }
    let task = task_of(&body["data"]);
    let refusal = world.ledger(task, |ledger| ledger.script.refused_with).filter(|_| world.faults().are_on);
    let status = refusal.or(failure).unwrap_or(204);
    world.counts().notifications += 1;
    world.note(
        Some(task),
        format!("{client} gets {} {} as {id} -> {status}", body["type"], body["data"]["state"]),
    );
    if body["type"] == "request.rejected" {
        super::audit::judge_request(world, task, &body["data"]);
    }
    world.judge(task, |ledger, clock| ledger.on_notification(client, id, body, status == 204, clock));
    status
}

/// `began` is when the push, or the call that pulled, began.
fn check_pause(world: &World, client: &str, began: Duration) {
    let since = world.faults().paused_since.get(client).copied().flatten();
    if since.is_some_and(|since| since.1 < began && world.faults().has_kept_writes_since(since.0)) {
        world.fail(None, &format!("nothing reaches a paused client, but {client} is given a notification"));
    }
}

/// The task that a task, a request or a conflict is about.
pub fn task_of(thing: &Value) -> TaskNumber {
    thing["taskId"].as_str().or(thing["requestId"].as_str()).unwrap()[2..].parse().unwrap()
}

/// One of the workers of the client that pulls. It never ends.
pub async fn pull(world: Arc<World>, leases: Leases) {
    let post = async |action: &str, body: Value| {
        world
            .call(
                &format!("POST /v1/notifications/{action}"),
                ("authorization", "Bearer worker"),
                body.to_string().into(),
            )
            .await
    };
    loop {
        // A lease cannot have begun before it was asked for.
        let held_until = world.elapsed() + LEASE;
        let received = post("receive", json!({ "max": 20, "wait": "2s" })).await;
        let mut answers = BTreeMap::<_, Vec<_>>::new();
        for item in received.items() {
            check_pause(&world, "worker", held_until - LEASE);
            let (id, now) = (item["id"].as_str().unwrap(), world.elapsed());
            if now < held_until {
                let is_free = leases.lock().insert(id.into(), held_until).is_none_or(|until| until <= now);
                world.judge(task_of(&item["body"]["data"]), |ledger, clock| {
                    require(
                        is_free || ledger.has_lost_writes || !clock.error.is_zero(),
                        "two workers never hold one notification",
                    )
                });
            }
            // With 503 the worker dies, and leaves the lease to run out.
            let status = take(
                &world,
                "worker",
                id,
                item["body"].clone(),
                world.strikes(Fault::ApplicationFails).then_some(503),
            );
            if status != 503 {
                answers.entry(if status == 204 { "ack" } else { "nack" }).or_default().push(item);
            }
        }
        for (action, items) in answers {
            sleep(world.millis(1..=50)).await;
            items.iter().for_each(|item| _ = leases.lock().remove(item["id"].as_str().unwrap()));
            post(
                action,
                json!({ "receipts": items.iter().map(|item| &item["receipt"]).collect::<Vec<_>>() }),
            )
            .await;
        }
        if received.status != 200 {
            sleep(SECOND / 2).await;
        }
    }
}
