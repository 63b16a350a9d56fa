//! Operators: they decide conflicts, retry what is dead, and replay.

use super::case_peers;
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::application::task_of;
use super::model::require;
use super::world::{TaskNumber, World};
use crate::domain::Time;

/// Decides a contradiction while the faults go on, perhaps at the same time as a colleague.
pub async fn decide_soon(world: Arc<World>, task: TaskNumber, id: String) {
    sleep(world.millis(0..=500)).await;
    let conflict = world.insist(Some(task), "ops", &format!("GET /admin/conflicts/{id}"), Value::Null).await;
    if conflict.json["state"] == "open" {
        decide(&world, &conflict.json).await;
    }
}

pub async fn open_conflicts(world: &World) -> Vec<Value> {
    let (mut all, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = world
            .insist(None, "ops", &format!("GET /admin/conflicts?limit=500&cursor={cursor}"), Value::Null)
            .await;
        let is_of_case =
            |conflict: &&Value| case_peers::SOURCES.iter().any(|source| conflict["source"] == *source);
        all.extend(page.items().iter().filter(|conflict| !is_of_case(conflict)).cloned());
        let Some(next) = page.json["next"].as_str() else { return all };
        cursor = next.into();
    }
}

pub async fn decide_all(world: &World, conflicts: &[Value]) {
    join_all(conflicts.iter().map(|conflict| decide(world, conflict))).await;
}

async fn decide(world: &World, conflict: &Value) {
    let task = task_of(conflict);
    let (is_created, has_lost_writes) =
        world.ledger(task, |ledger| (ledger.created > 0, ledger.has_lost_writes));
    let script = world.ledger(task, |ledger| ledger.script);
    let decision = match conflict["kind"].as_str().unwrap() {
        // A task that is late is left for its provider.
        "deadline" | "unknown_task" => return,
        "unknown_request" if is_created => json!({ "action": "bind", "taskId": format!("T-{task}") }),
        "unknown_request" => json!({ "action": "reject" }),
        "state_mismatch" | "unexpected_result" | "unconfirmed" if script.is_debit() => {
            world.ledger(task, |ledger| {
                ledger.has_been_queued = true;
                ledger.reported.insert(script.outcome.into());
            });
            json!({ "action": "set", "state": script.outcome, "result": script.result(script.outcome) })
        }
        "state_mismatch" => {
            json!({ "action": world.pick(&["keep", "accept"]), "etag": conflict["etag"] })
        }
        _ if has_lost_writes => json!({ "action": "keep" }),
        kind => {
            return world.fail(
                Some(task),
                &format!("nothing has happened that explains a conflict of the kind {kind}"),
            );
        }
    };
    let now = world.elapsed();
    world.ledger(task, |ledger| {
        ledger.corrections += u64::from(decision["action"] == "accept" || decision["action"] == "set");
        ledger.is_rejected_by_operator |= decision["action"] == "reject";
        ledger.touched = now;
    });
    let line = format!("POST /admin/conflicts/{}/resolve", conflict["id"].as_str().unwrap());
    let answer = world.insist(Some(task), "ops", &line, decision).await;
    world.judge(task, |ledger, _| {
        require(
            matches!(answer.status, 200 | 409) || ledger.has_lost_writes,
            "an open conflict can be resolved",
        )
    });
}

/// A failover that loses an attempt can leave a request rejected although it made a task. Nobody then registers
/// that task, and its outcome stays in the queue until a person decides.
pub async fn dismiss_tasks_of_lost_attempts(world: &World) {
    for conflict in open_conflicts(world).await {
        let task = task_of(&conflict);
        let is_explained =
            world.ledger(task, |ledger| ledger.has_lost_writes && ledger.script.is_submitted());
        if conflict["kind"] == "unknown_task" && is_explained {
            let line = format!("POST /admin/conflicts/{}/resolve", conflict["id"].as_str().unwrap());
            world.insist(Some(task), "ops", &line, json!({ "action": "keep" })).await;
        }
    }
}

/// Waits until no notification is pending, and gives the dead ones new attempts.
pub async fn drain(world: &World) {
    loop {
        let summary = world.insist(None, "ops", "GET /admin/summary", Value::Null).await.json;
        for pause in summary["pausedClients"].as_array().unwrap() {
            world
                .insist(
                    None,
                    "ops",
                    &format!("POST /admin/clients/{}/resume", pause["client"].as_str().unwrap()),
                    Value::Null,
                )
                .await;
        }
        if summary["notifications"]["dead"] != 0 {
            world.insist(None, "ops", "POST /admin/notifications/retry", Value::Null).await;
        } else if summary["notifications"]["pending"] == 0 {
            return;
        }
        let waiting = world.insist(None, "ops", "GET /admin/notifications?limit=1", Value::Null).await;
        let task = waiting
            .items()
            .first()
            .and_then(|first| first["subject"].as_str()?.strip_prefix("T-")?.parse().ok());
        world
            .wait_to_retry(task, &format!("the notifications to drain, such as {}", waiting.json["items"]))
            .await;
    }
}

/// Gives the subscriber what the instances that did not know it have left out.
pub async fn replay_for_subscriber(world: &World, since: Time) {
    let mut request = json!({ "filter": { "client": "audit", "since": since.to_string()}, "limit": 500 });
    loop {
        request["cursor"] =
            world.insist(None, "ops", "POST /admin/notifications/replay", request.clone()).await.json["next"]
                .take();
        if request["cursor"].is_null() {
            return;
        }
    }
}

pub async fn replay_settlement(world: &World, task: TaskNumber) {
    let script = world.ledger(task, |ledger| {
        let taken = ledger.told(ledger.script.client, "task.settled", 1).map_or(0, |told| told.times_taken);
        ledger.times_wanted = taken + 1;
        ledger.script
    });
    world.reach("feature: a replay");
    let filter = json!({ "client": script.client, "source": script.source, "taskId": format!("T-{task}"), "type": "task.settled" });
    world.insist(Some(task), "ops", "POST /admin/notifications/replay", json!({ "filter": filter })).await;
}
