//! The demo's scripted provider and application.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::watch;

#[derive(Default)]
pub struct Seen {
    /// The attempts that reached the provider, by their key. It creates one task for each key.
    pub attempts: BTreeMap<String, u32>,
    /// The type and subject of each notification that the application got, by its id.
    pub notifications: BTreeMap<String, (String, String)>,
}

pub type Stage = Arc<watch::Sender<Seen>>;

pub fn router(stage: Stage) -> Router {
    Router::new().route("/exports", post(create)).route("/task-events", post(notify)).with_state(stage)
}

fn header(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().into()
}

/// Creates the task at once, but loses as many answers as the params say.
async fn create(State(stage): State<Stage>, headers: HeaderMap, Json(params): Json<Value>) -> Json<Value> {
    let (key, mut attempt) = (header(&headers, "idempotency-key"), 0);
    stage.send_modify(|seen| {
        attempt = *seen.attempts.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1)
    });
    if u64::from(attempt) <= params["lose"].as_u64().unwrap_or(0) {
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    }
    Json(json!({ "taskId": key.replace('R', "T") }))
}

async fn notify(State(stage): State<Stage>, headers: HeaderMap, Json(body): Json<Value>) -> StatusCode {
    let subject = body["data"]["taskId"].as_str().or(body["data"]["requestId"].as_str()).unwrap_or_default();
    let gist = (body["type"].as_str().unwrap_or_default().to_owned(), subject.to_owned());
    stage.send_modify(|seen| _ = seen.notifications.insert(header(&headers, "webhook-id"), gist));
    StatusCode::NO_CONTENT
}
