//! A provider that repeats, reorders and contradicts its callbacks, limits calls, and forgets its keys.

use super::model::UNDERPAID;
use super::world::EPOCH;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hmac::{Hmac, KeyInit, Mac};
use hyper::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::faults::Fault;
use super::instance::{Answer, reply};
use super::model::{OutcomeChannel, Start, is_terminal, require};
use super::operator;
use super::world::{HOUR, TaskNumber, World};
use crate::domain::End;
use crate::outbound::{Call, Reply};

/// The instances trust a key for 24 hours. The rest is for a freeze or a wrong clock between a lease and its call.
const KEY_HOURS: u32 = 30;

/// Works on a task that exists, and tells of it.
pub async fn work(world: Arc<World>, task: TaskNumber) {
    let script = world.ledger(task, |ledger| ledger.script);
    if script.news == OutcomeChannel::AfterDeadline {
        return;
    }
    if script.is_debit() {
        return super::debits::work(world, task).await;
    }
    let mut events = vec![("E-end", script.outcome)];
    for (event, probability) in [
        (("E-1", "queued"), 0.5),
        (("E-2", "running"), 0.7),
        (("E-again", script.outcome), 0.3),
        (("E-wrong", if script.outcome == "failed" { "succeeded" } else { "failed" }), 0.15),
        (("E-forged", "canceled"), 0.1),
    ] {
        events.extend(world.chance(probability).then_some(event));
    }
    let takes = world.millis(0..=3000);
    let send = async |(event_id, status)| {
        // Copies that are sent in the same millisecond race with each other on different instances.
        sleep(
            if is_terminal(status) { takes } else { takes / 2 }
                + world.pick(&[0, 0, 1, 1000]) * world.millis(0..=3),
        )
        .await;
        call_back(&world, task, event_id, status).await;
    };
    let finish = async {
        sleep(takes).await;
        let now = world.elapsed();
        world.ledger(task, |ledger| {
            ledger.is_finished = true;
            if script.news == OutcomeChannel::QueriesOnly {
                ledger.known_since = Some(now);
            }
        });
    };
    events.retain(|_| script.news == OutcomeChannel::Callbacks);
    let copies: Vec<_> =
        events.into_iter().flat_map(|event| vec![event; world.number(1..=6) as usize]).map(send).collect();
    futures_util::future::join(finish, join_all(copies)).await;
}

/// Sends one event until it is answered.
pub async fn call_back(world: &Arc<World>, task: TaskNumber, event_id: &str, status: &str) -> Answer {
    call_back_at(world, task, event_id, status, None).await
}

/// `occurred` is the time of the event, since the run began.
pub async fn call_back_at(
    world: &Arc<World>,
    task: TaskNumber,
    event_id: &str,
    status: &str,
    occurred: Option<Duration>,
) -> Answer {
    let script = world.ledger(task, |ledger| ledger.script);
    let is_forged = event_id == "E-forged";
    let mut event = json!({ "eventId": event_id, "taskId": format!("T-{task}"), "status": word_for(status) });
    if let Some(occurred) = occurred {
        event["occurredAt"] = (EPOCH + occurred).millis().into();
    }
    if is_terminal(word_for(status)) && !is_forged {
        event["result"] = script.result(status);
        world.ledger(task, |ledger| ledger.reported.insert(status.into()));
    }
    if script.is_submitted() {
        event["requestId"] = format!("R-{task}").into();
    }
    let body = event.to_string();
    loop {
        let answer = post(world, script.source, &body, if is_forged { b"guess!" } else { b"secret" }).await;
        world.note(Some(task), format!("provider: {event_id} says {status} -> {}", answer.gist()));
        if world.is_passing_failure(Some(task), &answer) {
            world.wait_to_retry(Some(task), "a callback to be taken").await;
            continue;
        } else if is_forged {
            world
                .judge(task, |_, _| require(answer.status == 401, "promise 5: a forged callback is refused"));
            return answer;
        }
        world.judge(task, |ledger, clock| {
            ledger.on_answer(event_id, &body, answer.status, &answer.json, clock)
        });
        if let Some(id) =
            answer.json["conflictId"].as_str().filter(|_| event_id == "E-wrong" && world.chance(0.5))
        {
            world.activities.spawn(operator::decide_soon(world.clone(), task, id.into()));
        }
        return answer;
    }
}

/// Sends a body that is about no task of the model, until it is answered.
pub async fn send(world: &World, source: &str, body: &str) -> Answer {
    loop {
        let answer = post(world, source, body, b"secret").await;
        if !world.is_passing_failure(None, &answer) {
            return answer;
        }
        world.wait_to_retry(None, "a callback to be taken").await;
    }
}

pub async fn post(world: &World, source: &str, body: &str, secret: &[u8]) -> Answer {
    let at = world.true_time().millis() / 1000;
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret)
        .unwrap()
        .chain_update(format!("{at}."))
        .chain_update(body);
    let signature = format!("t={at},v1={}", hex::encode(mac.finalize().into_bytes()));
    world.counts().callbacks += 1;
    world.call(&format!("POST /hooks/{source}"), ("x-signature", &signature), body.to_owned().into()).await
}

pub fn answer(world: &Arc<World>, call: &Call) -> Reply {
    let is_query = call.method == Method::GET;
    let task = match call.url.path().strip_prefix("/tasks/T-") {
        Some(number) => number.parse().unwrap(),
        None => serde_json::from_slice::<Value>(&call.body).unwrap()["task"].as_u64().unwrap() as usize,
    };
    let reply = if world.faults().is_under_way(Fault::ProviderDown) {
        Reply::unanswered(End::NotConnected, None)
    } else if world.strikes(Fault::RateLimit) {
        Reply { retry_after: world.chance(0.5).then(|| world.millis(0..=3000)), ..reply(429, &json!({})) }
    } else if is_query {
        answer_query(world, task)
    } else {
        create(world, task, call.headers.contains_key("idempotency-key"))
    };
    world.note(
        Some(task),
        format!(
            "provider is {}: {}",
            if is_query { "queried" } else { "sent the request" },
            reply.describe()
        ),
    );
    reply
}

/// The provider calls a debit that has collected too little a success. Only its result shows the difference.
fn word_for(status: &str) -> &str {
    if status == UNDERPAID { "succeeded" } else { status }
}

fn failure(world: &World) -> Reply {
    match world.pick(&[End::Timeout, End::ClosedEarly, End::Complete]) {
        End::Complete => reply(500, &json!({})),
        end => Reply::unanswered(end, None),
    }
}

fn answer_query(world: &World, task: TaskNumber) -> Reply {
    let (script, is_finished) = world.ledger(task, |ledger| (ledger.script, ledger.is_finished));
    if script.has_failing_queries && world.faults().are_on {
        reply(500, &json!({}))
    } else if world.strikes(Fault::ProviderFails) {
        failure(world)
    } else {
        let status = match (script.is_debit(), is_finished) {
            (true, _) => super::debits::status(world, task),
            (_, true) => script.outcome,
            _ => "running",
        };
        world.ledger(task, |ledger| ledger.reported.insert(status.into()));
        reply(
            200,
            &json!({ "status": word_for(status), "result": (status != "running").then(|| script.result(status)) }),
        )
    }
}

fn create(world: &Arc<World>, task: TaskNumber, has_key: bool) -> Reply {
    let now = world.elapsed();
    let (start, key_seen_at) = world.ledger(task, |ledger| (ledger.script.start, ledger.key_seen_at));
    let fails = world.strikes(Fault::ProviderFails);
    if fails && world.chance(0.3) {
        return failure(world);
    } else if start == Start::Refused {
        return reply(422, &json!({}));
    }
    if !has_key || key_seen_at.is_none_or(|seen_at| now - seen_at > KEY_HOURS * HOUR) {
        world.judge(task, |ledger, _| {
            ledger.key_seen_at = Some(now);
            ledger.on_creation()
        });
        world.activities.spawn(work(world.clone(), task));
    }
    if fails { failure(world) } else { reply(201, &json!({ "taskId": format!("T-{task}") })) }
}
