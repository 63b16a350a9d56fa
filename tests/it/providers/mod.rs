//! Calls to providers, against stand-ins that behave as each provider documents.

mod answers;
mod cancelling;
pub mod catch_up;
mod limits;
mod merchants;
mod oauth;
mod polled;
mod signed;
pub mod stand_in;
pub mod stripe;
mod submitting;

use crate::support::*;

async fn submit(server: &Address, id: &str, body: Value) -> Reply {
    server.shop(&format!("PUT /v1/requests/exports/{id}?wait=60s"), body).await
}

async fn request(server: &Address, id: &str) -> Reply {
    server.shop(&format!("GET /v1/requests/exports/{id}"), Value::Null).await
}

async fn retry(server: &Address, id: &str) -> Reply {
    server.shop(&format!("POST /v1/requests/exports/{id}/retry?wait=60s"), Value::Null).await
}

pub async fn cancel(server: &Address, task_id: &str) -> Reply {
    server.shop(&format!("POST /v1/tasks/exports/{task_id}/cancel"), Value::Null).await
}

/// Waits until a task's cancel has left `requested`, and gives it.
pub async fn cancel_ends(server: &Address, task_id: &str) -> Value {
    let has_ended = |cancel: &Value| cancel.is_object() && cancel["state"] != "requested";
    eventually("the cancel ends", async || {
        Some(server.task(task_id).await["cancel"].clone()).filter(has_ended)
    })
    .await
}

async fn settled(server: &Address, task_id: &str) -> Reply {
    let task = server.shop(&format!("GET /v1/tasks/exports/{task_id}?wait=60s"), Value::Null).await;
    assert_eq!(task["revision"], 1, "{task:?}");
    task
}
