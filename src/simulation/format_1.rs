//! Writes tasks into the store as the release of format 1 left them.

use bytes::Bytes;
use serde::Serialize;
use serde_json::json;
use smallvec::smallvec;

use super::model::{DEADLINE, REMEMBER, RETENTION, Start};
use super::world::{TaskNumber, World};
use crate::domain::Fingerprint;
use crate::schema::v1::types::*;
use crate::schema::{footprint, keys};
use crate::store::{Commit, IndexChange, Key};

const NOTIFICATION_ID: [u8; 8] = *b"format 1";

pub fn store(world: &World, number: TaskNumber) {
    let script = world.ledger(number, |ledger| ledger.script);
    let (id, now) = (format!("T-{number}"), world.true_time());
    let key = keys::task(&script.source.into(), &id.as_str().into());
    world.reach("feature: a task of format 1");
    let is_open = script.start == Start::OpenInFormat1;
    let is_polled = is_open && script.source == "exports";
    let outcome = Observation {
        state: if script.outcome == "failed" { State::Failed } else { State::Succeeded },
        provider_status: Some(script.outcome.into()),
        result: Some(Payload::Inline(script.result(script.outcome).to_string())),
        error: None,
        content: [0; 8],
        via: Via::Query,
        event_id: None,
        owner: None,
        at: now.millis(),
    };
    let registration = TaskRegistration {
        client: script.client.into(),
        owner: None,
        request_id: None,
        metadata: None,
        deadline: None,
        status: RegistrationStatus::Registered,
    };
    let task = Task {
        source: script.source.into(),
        id: id.clone(),
        kind: None,
        registration: Some(registration),
        running: false,
        provider_status: None,
        settlement: (!is_open).then_some(Settlement {
            outcome,
            revision: 1,
            result_awaited_until: None,
            result_expired: false,
            lent_to: Some(NOTIFICATION_ID),
        }),
        tracking: Tracking {
            deadline: is_open.then(|| (now + DEADLINE).millis()),
            awaits_last_query: false,
            unknown: false,
            missed_deadlines: 0,
            polled: is_polled,
            query_at: is_polled.then(|| now.millis()),
            querying: false,
            queries: 0,
            backoff_step: 0,
        },
        seen: Vec::new(),
        parked: Vec::new(),
        conflicts: Conflicts { all: Vec::new(), opened: 0 },
        history: Vec::new(),
        created_at: now.millis(),
        shrink_at: (!is_open).then(|| (now + RETENTION).millis()),
        forget_at: (now + REMEMBER).millis(),
    };
    write(world, key, &task);
    if is_open {
        return;
    }
    world.ledger(number, |ledger| ledger.reported.insert(script.outcome.into()));
    // The notification borrows its result from the task.
    let body = json!({ "type": "task.settled", "data": { "taskId": id, "state": script.outcome, "revision": 1, "result": null } });
    let notification = Notification {
        recipient: Recipient::Client(script.client.into()),
        topic: Topic::TaskSettled,
        source: script.source.into(),
        subject: id,
        body: Some(Payload::Inline(body.to_string())),
        borrows: true,
        size: 0,
        created_at: now.millis(),
        due: Some((now + world.millis(0..=5000)).millis()),
        lease: None,
        attempts: 0,
        first_attempt: None,
        failures: Vec::new(),
    };
    write(world, key.child(keys::NOTIFICATION, Fingerprint(NOTIFICATION_ID)), &notification);
}

fn write(world: &World, key: Key, record: &impl Serialize) {
    let value = Bytes::from(postcard::to_io(record, vec![1]).unwrap());
    let entries = footprint(key, &value).unwrap().entries.into_iter();
    let index_changes = entries.map(|(index, entry)| (index, entry.member(), IndexChange::Add)).collect();
    world
        .contents()
        .commit([1; 8], Commit { writes: smallvec![(key, Some(value))], index_changes, ..Commit::default() })
        .unwrap();
}
