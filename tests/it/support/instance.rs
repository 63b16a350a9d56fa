//! The real binary as a process, and the calls that tests make to it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Index;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::{SECRET, eventually, servers, with};

pub struct Instance {
    pub child: Child,
    pub address: Address,
    log: PathBuf,
}

/// Where an instance listens.
#[derive(Clone)]
pub struct Address {
    pub ingress: String,
    pub api: String,
    pub http: reqwest::Client,
}

/// Status 0 stands for no answer.
#[derive(Debug, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

impl Index<&str> for Reply {
    type Output = Value;

    fn index(&self, name: &str) -> &Value {
        &self.json[name]
    }
}

impl Reply {
    /// The status with the `outcome`, `code` or `state`, such as `200 applied`.
    pub fn gist(&self) -> String {
        let word = ["outcome", "code", "state"].iter().find_map(|name| self[name].as_str());
        if self.status >= 400 {
            assert_eq!(self.headers["content-type"], "application/problem+json");
        }
        format!("{} {}", self.status, word.unwrap_or_default()).trim_end().into()
    }

    pub fn items(&self) -> &[Value] {
        self["items"].as_array().unwrap_or_else(|| panic!("no list: {self:?}"))
    }
}

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

pub fn sign(secret: &str, at: u64, body: &[u8]) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes())
        .unwrap()
        .chain_update(format!("{at}."))
        .chain_update(body);
    format!("t={at},v1={}", hex::encode(mac.finalize().into_bytes()))
}

pub fn event(event_id: &str, task_id: &str, status: &str) -> Value {
    json!({ "eventId": event_id, "taskId": task_id, "status": status })
}

pub async fn send(request: reqwest::RequestBuilder) -> Reply {
    let Ok(response) = request.send().await else { return Reply::default() };
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let Ok(text) = response.text().await else { return Reply::default() };
    Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
}

impl Instance {
    /// Returns once the ports are bound, which can be before the store is ready.
    pub fn spawn(mut command: Command, log: PathBuf) -> Self {
        let stderr = File::options().create(true).append(true).open(&log).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let line = lines.find(|line| line.starts_with("Listening")).unwrap_or_else(|| {
            panic!("it did not start ({:?}): {}", child.wait(), std::fs::read_to_string(&log).unwrap())
        });
        let mut urls = line.split([' ', ',']).filter(|word| word.starts_with("http")).map(String::from);
        Self { child, address: Address::new(urls.next().unwrap(), urls.next().unwrap()), log }
    }

    pub fn signal(&self, name: &str) {
        servers::signal(&self.child, name);
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        eventually("it exits", async || self.child.try_wait().unwrap()).await.code()
    }

    pub async fn stop(mut self) {
        self.signal("TERM");
        assert_eq!(self.exit_code().await, Some(0));
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub async fn logged(&self, text: &str) {
        eventually(&format!("it logs {text}"), async || self.log().contains(text).then_some(())).await;
    }

    pub fn peak_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.kill();
        // The log is deleted with its folder, so a failed test shows how it ended.
        if std::thread::panicking() {
            let log = std::fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "{} ended with:\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(10)..].join("\n")
            );
        }
    }
}

impl std::ops::Deref for Instance {
    type Target = Address;

    fn deref(&self) -> &Address {
        &self.address
    }
}

impl Address {
    pub fn new(ingress: String, api: String) -> Self {
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        Self {
            ingress,
            api,
            http: http.pool_idle_timeout(std::time::Duration::from_secs(5)).build().unwrap(),
        }
    }

    pub async fn ready(&self) {
        eventually("it is ready", async || {
            (self.call("", "GET /readyz", Value::Null).await.status == 200).then_some(())
        })
        .await;
    }

    /// `line` is a method and a path.
    pub async fn call(&self, token: &str, line: &str, body: Value) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let request =
            self.http.request(method.parse().unwrap(), format!("{}{path}", self.api)).bearer_auth(token);
        send(if body.is_null() { request } else { request.json(&body) }).await
    }

    pub async fn shop(&self, line: &str, body: Value) -> Reply {
        self.call("shop-token", line, body).await
    }

    pub async fn ops(&self, line: &str, body: Value) -> Reply {
        self.call("ops-token", line, body).await
    }

    pub async fn admin(&self, path: &str) -> Reply {
        self.ops(&format!("GET /admin/{path}"), Value::Null).await
    }

    pub async fn register(&self, task_id: &str, body: Value) -> Reply {
        self.shop(&format!("PUT /v1/tasks/exports/{task_id}"), body).await
    }

    pub async fn task(&self, task_id: &str) -> Reply {
        self.shop(&format!("GET /v1/tasks/exports/{task_id}"), Value::Null).await
    }

    pub async fn observe(&self, task_id: &str, body: Value) -> Reply {
        self.shop(&format!("POST /v1/tasks/exports/{task_id}/observations"), body).await
    }

    pub async fn hook(&self, body: impl ToString) -> Reply {
        let body = body.to_string();
        self.post_hook("exports", &sign(SECRET, now(), body.as_bytes()), body).await
    }

    pub async fn post_hook(&self, path: &str, signature: &str, body: impl Into<reqwest::Body>) -> Reply {
        send(
            self.http
                .post(format!("{}/hooks/{path}", self.ingress))
                .header("x-signature", signature)
                .body(body),
        )
        .await
    }

    /// Registers a task and settles it as succeeded, with the event `E-1`.
    pub async fn settle(&self, task_id: &str) {
        assert_eq!(self.register(task_id, json!({})).await.status, 201);
        assert_eq!(self.hook(event("E-1", task_id, "succeeded")).await.gist(), "200 applied");
    }

    /// Sends two successes with different results to a source that adopts tasks, and gives the conflict's id.
    pub async fn dispute(&self, task_id: &str, confirmed: Value, incoming: Value) -> Value {
        let says =
            |event_id, result| with(event(event_id, task_id, "succeeded"), json!({ "result": result }));
        self.hook(says("EV-9", confirmed)).await;
        self.hook(says("EV-14", incoming)).await["conflictId"].clone()
    }

    /// Waits for an open conflict of a kind.
    pub async fn conflict(&self, kind: &str) -> Value {
        eventually(&format!("{kind} opens"), async || {
            self.admin(&format!("conflicts?kind={kind}")).await.items().first().cloned()
        })
        .await
    }

    pub async fn resolve(&self, id: &Value, body: Value) -> Reply {
        self.ops(&format!("POST /admin/conflicts/{}/resolve", id.as_str().unwrap()), body).await
    }

    /// Waits until an admin list has so many items, and gives them.
    pub async fn listed(&self, path: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{path} has {count} items"), async || {
            Some(self.admin(path).await.items().to_vec()).filter(|items| items.len() == count)
        })
        .await
    }

    /// Follows a list's cursor to its end. `path` has a query string.
    pub async fn all_pages(&self, path: &str) -> Vec<Value> {
        let mut page = self.admin(path).await;
        let mut items = page.items().to_vec();
        while let Some(cursor) = page["next"].as_str() {
            page = self.admin(&format!("{path}&cursor={cursor}")).await;
            items.extend_from_slice(page.items());
        }
        items
    }

    pub async fn journal_expired(&self) {
        self.listed("notifications?state=all", 0).await;
        self.listed("callbacks", 0).await;
    }

    pub async fn metrics(&self) -> String {
        self.call("", "GET /metrics", Value::Null).await.text
    }

    /// Waits until the outbox is empty. What has not arrived by then was never created.
    pub async fn drained(&self) {
        eventually("the outbox is empty", async || {
            (self.admin("summary").await["notifications"]["pending"] == 0).then_some(())
        })
        .await;
    }
}
