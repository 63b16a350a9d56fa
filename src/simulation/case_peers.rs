//! What all cases share: the provider's answers, the applications, and the operator's work at the end of a round.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::case_model::{Case, Plot};
use super::cases::Actors;
use super::faults::Fault;
use super::instance::reply;
use super::world::World;
use crate::domain::Time;
use crate::outbound::{Call, Reply};
use hyper::Method;
use std::time::Duration;

pub const SOURCES: [&str; 2] = ["orders", "jobs"];
const PAGE: usize = 3;
const CALL_DELAY: Duration = Duration::from_millis(50);

/// The case that a task, request, event or conflict belongs to.
pub fn case_of(thing: &Value) -> Option<usize> {
    let id = ["taskId", "requestId", "eventId"].iter().find_map(|name| thing[name].as_str())?;
    id.strip_prefix("O-")?.split('-').next()?.parse().ok()
}

fn answer_cancel(world: &Arc<World>, number: usize) -> Reply {
    let actors = Actors { world: world.clone(), number };
    actors.note("provider is asked to cancel".into());
    // A call that was leased just before the settlement is still on its way, and a freeze can hold it up for hours.
    let is_late = actors.case(|case| case.settled_at).is_some_and(|at| at + CALL_DELAY < world.elapsed());
    actors.require(
        !is_late || world.faults().has(Fault::Freeze),
        "no cancel is begun for a task that has settled",
    );
    match world.pick(&[200, 200, 429, 500]) {
        200 if actors.case(|case| case.provider_state) == "succeeded" => {
            world.reach("feature: a cancel that is too late");
            reply(409, &json!({}))
        }
        200 => {
            actors.case(|case| case.provider_state = "canceled");
            reply(200, &json!({}))
        }
        status => reply(status, &json!({})),
    }
}

pub fn answer(world: &Arc<World>, call: &Call) -> Reply {
    if let Some(id) = call.url.path().strip_prefix("/jobs/") {
        let number = case_of(&json!({ "taskId": id })).unwrap();
        let case = |case: &Case| (case.is_answered, case.provider_state);
        let (is_answered, state) = case(&world.cases()[number]);
        return match (call.method == Method::DELETE, is_answered) {
            (true, _) => answer_cancel(world, number),
            (_, true) => reply(200, &json!({ "status": state })),
            _ => reply(404, &json!({})),
        };
    } else if call.url.path() == "/orders" {
        return reply(201, &serde_json::from_slice(&call.body).unwrap());
    }
    let page: usize = call
        .url
        .query()
        .and_then(|query| query.strip_prefix("page="))
        .map_or(0, |page| page.parse().unwrap());
    let listed: Vec<_> = world.cases().iter().filter_map(|case| case.listed.clone()).collect();
    let events: Vec<_> = listed.iter().skip(page * PAGE).take(PAGE).collect();
    let next = if world.faults().does_list_loop {
        Some(page % 2 + 1)
    } else {
        (!events.is_empty()).then_some(page + 1)
    };
    reply(200, &json!({ "events": events, "next": next }))
}

/// Gives the status with which an application answers. It refuses what an operator is about to discard.
pub fn take(world: &Arc<World>, client: &str, id: &str, body: Value, failure: Option<u16>) -> u16 {
    let Some(number) = case_of(&body["data"]) else { return failure.unwrap_or(204) };
    let actors = Actors { world: world.clone(), number };
    let status = actors
        .case(|case| (case.plot == Plot::Discard && case.silenced_at.is_none()).then_some(500))
        .or(failure)
        .unwrap_or(204);
    if body["type"] == "task.settled" {
        actors.case(|case| _ = case.settled_at.get_or_insert(world.elapsed()));
    }
    actors.note(format!("{client} gets {} {} -> {status}", body["type"], body["data"]["state"]));
    if let Err(promise) = actors.case(|case| case.on_notification(number, client, id, body, status == 204)) {
        actors.require(false, &promise);
    }
    status
}

/// Recovers what the cases of a round have left: events that never came, and callbacks that could not be read.
pub async fn recover(world: &Arc<World>, cases: Range<usize>, since: Time) {
    if world.chance(0.3) {
        world.faults().does_list_loop = true;
        world.insist(None, "ops", "POST /admin/sources/orders/catch-up", json!({})).await;
        world.insist(None, "ops", "DELETE /admin/sources/orders/catch-up", Value::Null).await;
        if catch_up(world, since).await != "failed" {
            world.fail(None, "a catch-up whose pages go in a circle fails");
        }
        world.reach("feature: a list that goes in a circle");
        world.faults().does_list_loop = false;
    }
    catch_up(world, since).await;
    let rerun = async |number| {
        let actors = Actors { world: world.clone(), number };
        let plot = actors.case(|case| {
            case.listed = None;
            case.plot
        });
        if plot == Plot::Rerun {
            let answer = actors
                .ops(
                    "POST /admin/callbacks/rerun",
                    json!({ "filter": { "source": "orders", "taskId": actors.id() } }),
                )
                .await;
            answer
                .items()
                .iter()
                .filter(|item| item["outcome"] == "applied")
                .for_each(|_| world.reach("feature: a rerun that settles"));
        }
    };
    join_all(cases.map(rerun)).await;
    dismiss_conflicts(world).await;
}

/// Runs a catch-up to its end, and gives its state.
async fn catch_up(world: &World, since: Time) -> Value {
    let path = "/admin/sources/orders/catch-up";
    let mut run =
        world.insist(None, "ops", &format!("POST {path}"), json!({ "since": since.to_string() })).await;
    while run.json["state"] == "running" {
        world.wait_to_retry(None, "a catch-up to end").await;
        run = world.insist(None, "ops", &format!("GET {path}"), Value::Null).await;
    }
    run.json["state"].take()
}

pub async fn dismiss_conflicts(world: &World) {
    for source in SOURCES {
        let request = json!({ "filter": { "source": source }, "action": "keep", "limit": 500 });
        while world.insist(None, "ops", "POST /admin/conflicts/resolve", request.clone()).await.json["resolved"]
            != 0
        {}
    }
}

pub fn check(world: &Arc<World>, cases: Range<usize>) {
    for actors in cases.map(|number| Actors { world: world.clone(), number }).filter(Actors::is_intact) {
        match actors.case(|case| case.on_end().map(|()| case.plot)) {
            Ok(plot) => world.reach(&format!("feature: {plot:?}")),
            Err(promise) => actors.require(false, &promise),
        }
    }
}
