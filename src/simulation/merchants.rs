//! The life of a source that is made at run time: it is made, its secret is rotated, and it is deleted.
//!
//! The invariant is that a callback is never refused under the source's current secret, on any instance, and that an
//! old secret or a deleted source is refused everywhere after two seconds.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::instance::Answer;
use super::provider;
use super::world::{SECOND, World};

pub const FEATURE: &str = "feature: a source that is made at run time";

/// An instance without the template has to answer 503.
pub fn config(knows_all: bool) -> &'static str {
    if !knows_all {
        return "";
    }
    "[encryption]\nkeys = 'MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY='
    [clients.platform]\ntoken = 'platform'\nsources = 'merchant.*'\nmanages = 'merchant'
    notify = { url = 'http://merchants.test', secret = 'whsec_c2VjcmV0' }
    [templates.merchant]\nsecrets = { value = 'secret' }\ndeadline = 'never'\nretention = '5d'\nremember = '20d'
    query = { url = 'http://merchants.test/{taskId}', interval = '300ms', max_interval = '1s' }"
}

struct Merchant {
    world: Arc<World>,
    name: String,
    began: Duration,
}

/// The story is told again if the store has lost any of it, so that it leaves nothing behind.
pub async fn play(world: Arc<World>, name: String) {
    sleep(world.millis(0..=8000)).await;
    for is_first_telling in std::iter::once(true).chain(std::iter::repeat(false)) {
        let merchant = Merchant { world: world.clone(), name: name.clone(), began: world.elapsed() };
        merchant.live(is_first_telling).await;
        if merchant.has_lost_nothing() {
            return world.reach(FEATURE);
        }
    }
}

impl Merchant {
    async fn live(&self, is_new: bool) {
        self.put("first").await;
        if !is_new {
            sleep(2 * SECOND).await;
        }
        self.call("PUT /v1/tasks/SOURCE/polled", Value::Null).await;
        self.call("PUT /v1/tasks/SOURCE/called", Value::Null).await;
        self.call_back("first", 200).await;
        self.put("second").await;
        sleep(2 * SECOND).await;
        self.call_back("first", 401).await;
        self.call_back("second", 200).await;
        while self.call("GET /v1/tasks/SOURCE/polled?wait=5s", Value::Null).await.json["revision"] == 0
            && self.has_lost_nothing()
        {
            self.world.wait_to_retry(None, "a stored source's task to be polled").await;
        }
        self.call("DELETE /v1/sources/SOURCE", Value::Null).await;
        sleep(2 * SECOND).await;
        self.call_back("second", 404).await;
        let task = self.call("GET /v1/tasks/SOURCE/called", Value::Null).await;
        self.require(task.json["state"] == "succeeded", "a deleted source's tasks stay");
    }

    async fn put(&self, secret: &str) {
        self.call("PUT /v1/sources/SOURCE", json!({ "values": { "secret": secret } })).await;
    }

    async fn call(&self, line: &str, body: Value) -> Answer {
        let answer = self.world.insist(None, "platform", &line.replace("SOURCE", &self.name), body).await;
        self.require(answer.status < 300, &format!("{line} is taken, but got {}", answer.gist()));
        answer
    }

    async fn call_back(&self, secret: &str, expected: u16) {
        let event = json!({ "eventId": "E-1", "taskId": "called", "status": "succeeded" }).to_string();
        loop {
            let answer = provider::post(&self.world, &self.name, &event, secret.as_bytes()).await;
            if !self.world.is_passing_failure(None, &answer) {
                let promise = format!(
                    "a callback under the {secret} secret gets {expected}, but got {}",
                    answer.gist()
                );
                return self.require(
                    answer.status == expected || answer.json["code"] == "stale_timestamp",
                    &promise,
                );
            }
            self.world.wait_to_retry(None, "a stored source's callback").await;
        }
    }

    fn has_lost_nothing(&self) -> bool {
        self.world.faults().has_kept_writes_since(self.began)
    }

    fn require(&self, holds: bool, promise: &str) {
        if !holds && self.has_lost_nothing() {
            self.world.fail(None, &format!("{}: {promise}", self.name));
        }
    }
}
