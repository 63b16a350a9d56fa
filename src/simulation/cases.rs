//! Short stories that each use one feature, on the sources `orders` and `jobs`, while the faults go on.
//!
//! [`super::case_model`] has what is known of a case, and the invariants that notifications are held against.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::case_model::{Case, Plot};
use super::instance::Answer;
use super::provider;
use super::world::{HOUR, World};

/// The application, the provider and the operator of one case.
pub struct Actors {
    pub world: Arc<World>,
    pub number: usize,
}

impl Actors {
    pub fn begin(world: &Arc<World>) -> Self {
        let case = Case::new(world.pick(&Plot::ALL), world.elapsed());
        let mut cases = world.cases();
        cases.push(case);
        Self { world: world.clone(), number: cases.len() - 1 }
    }

    pub async fn play(self, delay: Duration) {
        sleep(delay).await;
        let plot = self.case(|case| case.plot);
        match plot {
            Plot::ForeignOwner => self.foreign_owner().await,
            Plot::Forward => self.forward().await,
            Plot::Contradiction => self.contradiction().await,
            Plot::Confirmation => self.confirmation().await,
            Plot::Batch => _ = self.send(json!([self.event("succeeded"), self.event("failed")])).await,
            Plot::Erasure => self.erasure().await,
            Plot::Discard => self.discard().await,
            Plot::Hint | Plot::UnansweredHint => self.hint(plot).await,
            Plot::CatchUp => self.list(self.event("succeeded")),
            Plot::Rerun => _ = self.send(self.event("paid")).await,
            Plot::Overflow => self.overflow().await,
            Plot::SecondTask => self.second_task().await,
            Plot::Cancel => self.cancel().await,
        }
    }

    async fn foreign_owner(&self) {
        self.send(self.event("running")).await;
        let foreign = self.send(with(self.event("succeeded"), "owner", "rival")).await;
        self.require(
            foreign.items()[0]["conflictId"].is_string(),
            "a callback that names another owner has its conflict",
        );
        self.send(self.event("failed")).await;
    }

    async fn forward(&self) {
        let event = json!({ "eventId": self.id(), "type": "invoice.paid", "owner": "acme" });
        self.list(event.clone());
        let answers =
            join_all([event.clone(), event.clone(), json!([event])].map(|body| self.send(body))).await;
        let acks = answers.iter().flat_map(|answer| answer.items().iter().chain([&answer.json]));
        self.require(
            acks.filter(|ack| ack["outcome"] == "forwarded").count() <= 1,
            "each forwarded event is told once",
        );
    }

    /// Gives the conflict that the second of two outcomes opens.
    async fn contradict(&self) -> Value {
        self.send(self.event("succeeded")).await;
        self.send(self.event("canceled")).await;
        let conflict = self.open_conflict("state_mismatch").await;
        self.require(conflict.is_some(), "each contradiction has its conflict");
        conflict.unwrap_or_default()
    }

    async fn contradiction(&self) {
        self.contradict().await;
        self.accept_in_bulk().await;
    }

    async fn confirmation(&self) {
        let seen = self.contradict().await;
        self.ops(&format!("POST /admin/tasks/orders/{}/set", self.id()), json!({ "state": "succeeded" }))
            .await;
        let line = format!("POST /admin/conflicts/{}/resolve", seen["id"].as_str().unwrap_or("none"));
        self.ops(&line, json!({ "action": "accept", "etag": seen["etag"] })).await;
        self.accept_in_bulk().await;
        self.send(self.event("failed")).await;
        let task = self.ops(&format!("GET /admin/tasks/orders/{}", self.id()), Value::Null).await;
        self.require(task.json["state"] == "succeeded", "an operator's outcome stays");
    }

    async fn erasure(&self) {
        let secret = self.case(|case| case.secret(self.number));
        let holding = |status: &str| with(self.event(status), "result", secret.as_str());
        let unreadable =
            (0..17).map(|n| with(holding(&format!("odd-{n}")), "taskId", format!("{}-{n}", self.id())));
        let unreadable = unreadable.map(|item| with(item, "result", Value::Null));
        let first =
            [holding("succeeded"), holding("odd"), unreadable.chain([holding("succeeded")]).collect()];
        self.send(self.world.pick(&first)).await;
        let erase = async {
            sleep(self.world.millis(0..=10)).await;
            self.ops(&format!("POST /admin/tasks/orders/{}/erase", self.id()), json!({ "force": true }))
                .await;
            self.case(|case| case.silenced_at = Some(self.world.elapsed()));
            self.require(!self.world.stores(&secret), "no content outlives its erasure");
        };
        let racing = [holding("odder"), with(holding("failed"), "test", true)].map(async |body| {
            sleep(self.world.millis(0..=25)).await;
            self.send(body).await
        });
        join(erase, join_all(racing)).await;
        self.send(holding("oddest")).await;
        self.require(!self.world.stores(&secret), "no content outlives its erasure");
    }

    async fn discard(&self) {
        self.send(self.event("succeeded")).await;
        sleep(self.world.pick(&[0, 1, 50]) * self.world.millis(0..=10)).await;
        let line =
            format!("GET /admin/notifications?state=all&client=tenant&source=orders&taskId={}", self.id());
        for notification in self.ops(&line, Value::Null).await.items() {
            self.ops(
                &format!("DELETE /admin/notifications/{}?force=true", notification["id"].as_str().unwrap()),
                Value::Null,
            )
            .await;
        }
        self.case(|case| case.silenced_at = Some(self.world.elapsed()));
    }

    async fn hint(&self, plot: Plot) {
        self.case(|case| case.is_answered = plot == Plot::Hint);
        let register =
            async || self.call("tenant", &format!("PUT /v1/tasks/jobs/{}", self.id()), json!({})).await;
        if plot == Plot::UnansweredHint {
            register().await;
        }
        provider::send(&self.world, "jobs", &self.event("succeeded").to_string()).await;
        let kind = if plot == Plot::Hint { "unknown_task" } else { "unconfirmed" };
        while self.is_intact() && self.open_conflict(kind).await.is_none() {
            self.world.wait_to_retry(None, &format!("the {kind} conflict of {}", self.id())).await;
        }
        self.case(|case| case.is_answered = true);
        let filter = json!({ "source": "jobs", "taskId": self.id() });
        self.ops(
            "POST /admin/conflicts/resolve",
            json!({ "filter": filter, "action": "adopt", "client": "tenant" }),
        )
        .await;
        let line = format!("GET /v1/tasks/jobs/{}?wait=5s", self.id());
        while self.is_intact() && self.call("tenant", &line, Value::Null).await.json["revision"] != 1 {
            self.world.wait_to_retry(None, &format!("a query to settle {}", self.id())).await;
        }
    }

    async fn cancel(&self) {
        let path = format!("/v1/tasks/jobs/{}", self.id());
        self.call("tenant", &format!("PUT {path}"), json!({})).await;
        let finish = async {
            sleep(self.world.millis(0..=1500)).await;
            self.case(|case| {
                if case.provider_state == "running" {
                    case.provider_state = "succeeded"
                }
            });
        };
        let wishes = [0, 1].map(async |_| {
            sleep(self.world.millis(0..=1000)).await;
            self.call("tenant", &format!("POST {path}/cancel"), Value::Null).await
        });
        join(finish, join_all(wishes)).await;
        while self.is_intact()
            && self.call("tenant", &format!("GET {path}?wait=5s"), Value::Null).await.json["revision"] != 1
        {
            self.world.wait_to_retry(None, &format!("a query to settle {}", self.id())).await;
        }
    }

    async fn overflow(&self) {
        join_all((0..18).map(|n| self.send(with(self.event("succeeded"), "result", n)))).await;
        self.require(
            self.open_conflict("overflow").await.is_some(),
            "each contradiction is counted, also beyond the cap",
        );
    }

    async fn second_task(&self) {
        let line = format!("PUT /v1/requests/orders/{}?wait=20s", self.id());
        let params = json!({ "taskId": self.id(), "link": "for the client alone" });
        let request = self.call("tenant", &line, json!({ "params": params })).await.json;
        if request["state"] == "accepted" {
            self.require(
                request["answer"]["link"] == params["link"],
                "the client gets the provider's answer",
            );
            let second = with(self.event("running"), "taskId", format!("{}-b", self.id()));
            let answer = self.send(with(second, "requestId", self.id())).await;
            self.require(
                answer.items()[0]["conflictId"].is_string(),
                "a second task for one request has its conflict",
            );
        }
        self.send(self.event("succeeded")).await;
    }

    async fn accept_in_bulk(&self) {
        let filter = json!({ "source": "orders", "taskId": self.id() });
        self.ops("POST /admin/conflicts/resolve", json!({ "filter": filter, "action": "accept" })).await;
    }

    async fn open_conflict(&self, kind: &str) -> Option<Value> {
        self.ops(&format!("GET /admin/conflicts?kind={kind}&taskId={}", self.id()), Value::Null)
            .await
            .items()
            .first()
            .cloned()
    }

    pub fn id(&self) -> String {
        format!("O-{}", self.number)
    }

    fn event(&self, status: &str) -> Value {
        json!({ "eventId": format!("{}-{status}", self.id()), "taskId": self.id(), "status": status, "owner": "acme" })
    }

    /// Puts an event into the provider's list. It is dated back, so that it lies in the past on any store's clock.
    fn list(&self, event: Value) {
        let at = self.world.true_time().minus(2 * HOUR).millis();
        self.case(|case| case.listed = Some(with(event, "at", at)));
    }

    async fn send(&self, body: Value) -> Answer {
        let answer = provider::send(&self.world, "orders", &body.to_string()).await;
        self.note(format!("provider: {:.150} -> {}", body.to_string(), answer.gist()));
        answer
    }

    pub async fn ops(&self, line: &str, body: Value) -> Answer {
        self.call("ops", line, body).await
    }

    pub async fn call(&self, who: &str, line: &str, body: Value) -> Answer {
        let answer = self.world.insist(None, who, line, body).await;
        self.note(format!("{who}: {line} -> {}", answer.gist()));
        answer
    }

    pub fn note(&self, line: String) {
        self.case(|case| case.story.push((self.world.elapsed(), line)));
    }

    pub fn case<T>(&self, action: impl FnOnce(&mut Case) -> T) -> T {
        action(&mut self.world.cases()[self.number])
    }

    /// Whether the store has kept all that it acknowledged since the case began.
    pub fn is_intact(&self) -> bool {
        let began = self.case(|case| case.began);
        self.world.faults().has_kept_writes_since(began)
    }

    pub fn require(&self, holds: bool, promise: &str) {
        if !holds && self.is_intact() {
            let line = |(at, line): &(Duration, String)| format!("\n{:>12.3} s  {line}", at.as_secs_f64());
            let (plot, story) =
                self.case(|case| (case.plot, case.story.iter().map(line).collect::<String>()));
            self.world.fail(None, &format!("{promise}; {} is a case of {plot:?}:{story}", self.id()));
        }
    }
}

fn with(mut object: Value, name: &str, value: impl Into<Value>) -> Value {
    object[name] = value.into();
    object
}
