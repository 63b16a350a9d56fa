//! The promises that can be checked only once the faults have stopped and the work has drained.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::faults::Fault;
use super::instance::Answer;
use super::model::{
    Clock, DEADLINE, Ledger, OutcomeChannel, RETENTION, Start, Verdict, is_terminal, require,
};
use super::provider;
use super::world::{DAY, SECOND, TaskNumber, World};

/// While only other items are in trouble, a notification is at most this late.
const LATE: Duration = Duration::from_secs(3);
const LONGEST_QUERY_GAP: Duration = Duration::from_secs(8);

async fn get(world: &World, task: TaskNumber, section: &str, rest: &str) -> Answer {
    let script = world.ledger(task, |ledger| ledger.script);
    let (who, letter) = (
        if section.starts_with("admin") { "ops" } else { script.client },
        if section.ends_with("requests") { 'R' } else { 'T' },
    );
    world
        .insist(
            Some(task),
            who,
            &format!("GET /{section}/{}/{letter}-{task}{rest}", script.source),
            Value::Null,
        )
        .await
}

pub fn judge_request(world: &World, task: TaskNumber, request: &Value) {
    let may_be_blocked = [Fault::ProviderDown, Fault::RateLimit, Fault::ProviderFails]
        .iter()
        .any(|fault| world.faults().has(*fault));
    world.judge(task, |ledger, _| ledger.on_request(request, may_be_blocked));
}

/// Waits until a request has left `submitting`, and gives its state.
pub async fn request_ends(world: &World, task: TaskNumber) -> String {
    loop {
        let request = get(world, task, "v1/requests", "?wait=5s").await;
        world.judge(task, |_, _| require(request.status == 200, "a request that was taken is stored"));
        judge_request(world, task, &request.json);
        match request.json["state"].as_str().unwrap_or_default() {
            "submitting" => world.wait_to_retry(Some(task), "its request to end").await,
            state => return state.into(),
        }
    }
}

/// Waits for the query that settles a task. Nothing is waited for where a callback has been acknowledged.
pub async fn query_settles(world: &Arc<World>, task: TaskNumber) {
    let script = world.ledger(task, |ledger| ledger.script);
    if script.news != OutcomeChannel::QueriesOnly {
        return;
    }
    loop {
        let shown = get(world, task, "v1/tasks", "?wait=5s").await.json;
        world.judge(task, |ledger, clock| ledger.on_task(&shown, clock));
        if shown["revision"] != 0 {
            return;
        } else if shown["state"] == "unknown" {
            // Its queries have ended with its deadline, so only a callback can settle it.
            provider::call_back(world, task, "E-end", script.outcome).await;
        }
        world.wait_to_retry(Some(task), "a query to settle it").await;
    }
}

/// Checks a task that exists, and is still remembered.
pub async fn check_task(world: &Arc<World>, task: TaskNumber) {
    let mut answer = get(world, task, "v1/tasks", "").await;
    // Workers pass over a damaged record for a while, even if it has been restored since.
    let began = world.clock();
    while world.ledger(task, |ledger| ledger.was_damaged && has_missed_deadline(ledger, &answer.json, began))
    {
        world.wait_to_retry(Some(task), "its deadline to be acted on").await;
        answer = get(world, task, "v1/tasks", "").await;
    }
    world.judge(task, |ledger, clock| {
        require(answer.status == 200, "promise 1: a registered task is remembered")?;
        ledger.on_task(&answer.json, clock)?;
        check_told(ledger, &answer.json, clock)
    });
    let has_only_item_faults = world.faults().are_of_items_only();
    if has_only_item_faults {
        check_on_time(world, task);
    }
    let clock = world.clock();
    let (events, conflicts) = match world
        .ledger(task, |ledger| ledger.has_lost_writes || ledger.may_be_older_than(RETENTION, clock))
    {
        true => return,
        false => world.ledger(task, |ledger| (ledger.acknowledged.clone(), ledger.conflicts.clone())),
    };

    world.reach(super::coverage::CHECKED_IN_FULL);
    let timeline = get(world, task, "admin/tasks", "/timeline?limit=500").await;
    let find = |name: &str, value: &str| timeline.items().iter().find(|item| item[name] == value);
    world.judge(task, |_, _| {
        require(
            events.keys().all(|id| find("eventId", id).is_some()),
            "promises 1 and 6: each acknowledged event is in the timeline",
        )?;
        require(
            conflicts.iter().all(|id| find("conflictId", id).is_some())
                || answer.json["requestId"].is_string(),
            "promise 1: each acknowledged conflict is stored",
        )?;
        require(find("eventId", "E-forged").is_none(), "promise 5: nothing unsigned is stored")?;
        require(
            answer.json["revision"] == 0
                || find("type", "task.settled").is_some_and(|told| told["state"] == "delivered"),
            "promise 6: the timeline shows who was told",
        )
    });
    if let Some((event_id, body)) = events.get_key_value("E-end").filter(|_| world.chance(0.3)) {
        let id = find("eventId", event_id).and_then(|item| item["callbackId"].as_str()).unwrap_or_default();
        let stored =
            world.insist(Some(task), "ops", &format!("GET /admin/callbacks/{id}"), Value::Null).await;
        world.judge(task, |_, _| {
            require(stored.json["body"] == **body, "promise 6: the journal has the body that arrived")
        });
        let outcome = world.ledger(task, |ledger| ledger.script.outcome);
        let resent = provider::call_back(world, task, event_id, outcome).await;
        world.judge(task, |_, _| {
            require(resent.json["outcome"] == "duplicate", "promise 1: an acknowledged event is a duplicate")
        });
    }
}

fn has_missed_deadline(ledger: &Ledger, task: &Value, clock: Clock) -> bool {
    let is_overdue = ledger.script.news == OutcomeChannel::AfterDeadline
        && clock.now > ledger.touched + DEADLINE + clock.error;
    let is_queued =
        task["conflicts"][0].is_string() && ledger.has_taken(ledger.script.client, "task.unknown", 0);
    is_overdue && !ledger.has_lost_writes && !(task["state"] == "unknown" && is_queued)
}

/// No notification is pending or dead, so one that has not been taken by now never will be.
fn check_told(ledger: &Ledger, task: &Value, clock: Clock) -> Verdict {
    let script = ledger.script;
    let (state, revision) =
        (task["state"].as_str().unwrap_or_default(), task["revision"].as_u64().unwrap_or_default());
    if script.news == OutcomeChannel::AfterDeadline {
        return require(
            !has_missed_deadline(ledger, task, clock),
            "promise 4: an overdue task is unknown, told of and queued",
        );
    }
    if script.is_debit() && !ledger.has_lost_writes {
        ledger.on_end_of_debit(task, clock)?;
    }
    require(is_terminal(state), "promise 1: a task whose outcome was acknowledged is settled")?;
    let times_taken = ledger.told(script.client, "task.settled", 1).map_or(0, |told| told.times_taken);
    require(times_taken > 0, "promises 2 and 8: a settled task's client is told")?;
    require(times_taken >= ledger.times_wanted, "promise 6: a replay tells it again")?;
    require(
        (2..=revision).all(|revision| ledger.has_taken(script.client, "task.corrected", revision)),
        "promise 3: each correction is told",
    )?;
    let has_subscriber = script.source == "exports" && script.start != Start::SettledInFormat1;
    require(
        !has_subscriber || ledger.has_taken("audit", "task.settled", 1),
        "promise 8: a subscriber is told, at least by a replay",
    )?;
    let has_shrunk = task["result"].is_null() && task["history"].as_array().is_none_or(Vec::is_empty);
    require(
        has_shrunk || clock.now - ledger.touched < RETENTION + DAY || ledger.has_lost_writes,
        "a task's details expire after `retention`",
    )
}

fn check_on_time(world: &World, task: TaskNumber) {
    let (script, was_damaged, known_since, taken_at) = world.ledger(task, |ledger| {
        let taken_at = ledger.told(ledger.script.client, "task.settled", 1).and_then(|told| told.taken_at);
        (ledger.script, ledger.was_damaged, ledger.known_since, taken_at)
    });
    let is_polled = script.news == OutcomeChannel::QueriesOnly;
    let is_in_trouble =
        script.refused_with.is_some() || was_damaged || (is_polled && script.has_failing_queries);
    let (Some(known), Some(taken), false) = (known_since, taken_at, is_in_trouble) else { return };
    let bound = if is_polled { LATE + LONGEST_QUERY_GAP } else { LATE };
    if taken > known + bound && taken > looks_down_until(world, script.client, known) + bound {
        let why = "promise 7: others' trouble does not hold a task up";
        world.fail(Some(task), &format!("{why}, but it was told after {:?}", taken - known));
    }
}

/// An application that fails a new notification every second, and takes none, cannot be told from one that is down.
/// This gives the end of such a run of failures that goes on at `since`.
fn looks_down_until(world: &World, client: &str, since: Duration) -> Duration {
    let offers_of =
        |task| world.ledger(task, |ledger| ledger.first_offers.values().cloned().collect::<Vec<_>>());
    let mut offers: Vec<_> = (0..world.task_count()).flat_map(offers_of).collect();
    offers.retain(|offer| offer.client == client && offer.at >= since);
    offers.sort_by_key(|offer| offer.at);
    let mut until = since;
    for offer in offers {
        if offer.was_taken || offer.at > until + SECOND {
            break;
        }
        until = offer.at;
    }
    until
}
