//! What is measured: settlehook, adnanh/webhook, qhook, and the two naive receivers. Each is a fresh process.

use std::process::{Child, Command, Stdio};

use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use hmac::Mac;
use serde_json::{Value, json};

use crate::load::{SECRET, mac};
use crate::servers::{Server, eventually, free_port};

pub const TODAY: &str = env!("CARGO_BIN_EXE_settlehook");

static HTTP: std::sync::LazyLock<reqwest::Client> =
    std::sync::LazyLock::new(|| reqwest::Client::builder().no_proxy().build().unwrap());

pub struct Subject {
    pub port: u16,
    pub api: u16,
    pub dir: tempfile::TempDir,
    pub child: Child,
}

impl Drop for Subject {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Checks the HMAC and parses the JSON. With a Redis, it also does one `SET NX`, pipelined over one connection.
pub async fn naive_receiver(port: u16, redis: Option<&str>) {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Event<'a> {
        event_id: &'a str,
        status: &'a str,
    }
    let mut store = None;
    if let Some(url) = redis {
        let info = redis::IntoConnectionInfo::into_connection_info(url).unwrap();
        let info = info.set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
        let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        store = Some(
            redis::Client::open(info)
                .unwrap()
                .get_multiplexed_async_connection_with_config(&patient)
                .await
                .unwrap(),
        );
    }
    let receive = async move |headers: HeaderMap, body: Bytes| {
        verify(&headers, &body)?;
        let event: Event = serde_json::from_slice(&body).unwrap();
        if let Some(mut store) = store {
            redis::cmd("SET")
                .arg(event.event_id)
                .arg(event.status)
                .arg("NX")
                .exec_async(&mut store)
                .await
                .unwrap();
        }
        Ok::<_, StatusCode>("{}")
    };
    serve(port, axum::routing::post(receive)).await;
}

pub fn verify(headers: &HeaderMap, body: &[u8]) -> Result<(), StatusCode> {
    let (at, signature) = headers["x-signature"].to_str().unwrap()[2..].split_once(",v1=").unwrap();
    mac(&[at.as_bytes(), b".", body])
        .verify_slice(&hex::decode(signature).unwrap())
        .or(Err(StatusCode::UNAUTHORIZED))
}

pub async fn serve(port: u16, receive: axum::routing::MethodRouter) {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    let listener = axum::serve::ListenerExt::tap_io(listener, |stream| stream.set_nodelay(true).unwrap());
    axum::serve(listener, axum::Router::new().route("/hooks/exports", receive)).await.unwrap();
}

impl Subject {
    /// `PORT` and `API` in the arguments and the config stand for its ports.
    async fn start(program: &str, args: &[&str], config: &str) -> Self {
        let (port, api, dir) = (free_port(), free_port(), tempfile::tempdir().unwrap());
        let fill = |text: &str| text.replace("PORT", &port.to_string()).replace("API", &api.to_string());
        std::fs::write(dir.path().join("config"), fill(config)).unwrap();
        let mut command = Command::new(program);
        command.args(args.iter().map(|arg| fill(arg))).current_dir(&dir).stdout(Stdio::null());
        let child = command.stderr(std::fs::File::create(dir.path().join("log")).unwrap()).spawn();
        let subject = Self {
            port,
            api,
            dir,
            child: child.unwrap_or_else(|error| panic!("{program}: {error}; run scripts/bench")),
        };
        eventually("it listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
        subject
    }

    pub async fn naive(redis: Option<&str>) -> Self {
        let args: Vec<_> = ["naive", "PORT"].into_iter().chain(redis).collect();
        Self::start(std::env::current_exe().unwrap().to_str().unwrap(), &args, "").await
    }

    pub async fn webhook() -> Self {
        let rule = json!({ "type": "payload-hmac-sha256", "secret": SECRET, "parameter": { "source": "header", "name": "x-signature" } });
        let hooks = json!([{ "id": "exports", "execute-command": "/bin/true", "trigger-rule": { "match": rule }, "trigger-rule-mismatch-http-response-code": 401 }]);
        Self::start("webhook", &["-ip", "127.0.0.1", "-port", "PORT", "-hooks", "config"], &hooks.to_string())
            .await
    }

    /// On SQLite, with its defaults.
    pub async fn qhook(sink: u16) -> Self {
        let interfaces = std::fs::read_to_string("/proc/net/dev").unwrap();
        assert!(
            interfaces.lines().skip(2).all(|line| line.trim_start().starts_with("lo:")),
            "qhook listens on all interfaces, so it runs only where there is just loopback; run scripts/bench"
        );
        let config = format!(
            "database: {{ driver: sqlite }}\nserver: {{ port: PORT, allow_private_urls: true }}\n\
            sources: {{ exports: {{ type: webhook, verify: hmac, secret: {SECRET} }} }}\n\
            handlers: {{ shop: {{ source: exports, url: 'http://127.0.0.1:{sink}/' }} }}"
        );
        Self::start("qhook", &["start", "--config", "config"], &config).await
    }

    /// With the shipped defaults, logs included. Without a `sink`, the client's endpoint is down.
    pub async fn settlehook(redis: Option<&str>, sink: Option<u16>, source: &str) -> Self {
        Self::build(TODAY, redis, sink, source).await
    }

    pub async fn build(program: &str, redis: Option<&str>, sink: Option<u16>, source: &str) -> Self {
        let url = format!("http://127.0.0.1:{}/", sink.unwrap_or_else(free_port));
        Self::with_client(
            program,
            redis,
            &format!("notify = {{ url = '{url}', secret = 'whsec_YmVuY2g=' }}"),
            source,
        )
        .await
    }

    /// `delivery` is the client's `notify` or `pull`.
    pub async fn with_client(program: &str, redis: Option<&str>, delivery: &str, source: &str) -> Self {
        let store = redis.map(|url| format!("store.url = '{url}'")).unwrap_or_default();
        let config = format!(
            "server = {{ ingress = '127.0.0.1:PORT', api = '127.0.0.1:API' }}\n{store}\noperators.ops.token = 'ops'
            clients.shop = {{ token = 'shop', sources = ['exports'], {delivery} }}
            [sources.exports]\nsecrets = ['{SECRET}']\nclient = 'shop'\nunknown_task = 'adopt'\n{source}"
        );
        Self::serve(program, &config).await
    }

    pub async fn serve(program: &str, config: &str) -> Self {
        let subject = Self::start(program, &["serve", "--config", "config"], config).await;
        eventually("it is ready", async || subject.get("readyz").await.is_null().then_some(())).await;
        subject
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        let response = HTTP
            .post(format!("http://127.0.0.1:{}/{path}", self.api))
            .bearer_auth("ops")
            .json(&body)
            .send()
            .await;
        response.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    pub async fn get(&self, path: &str) -> Value {
        let response =
            HTTP.get(format!("http://127.0.0.1:{}/{path}", self.api)).bearer_auth("ops").send().await;
        response.unwrap().json().await.unwrap_or_default()
    }

    pub async fn pending(&self) -> usize {
        self.get("admin/summary").await["notifications"]["pending"].as_u64().unwrap() as usize
    }

    pub fn peak_mib(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }
}

pub fn used_memory(redis: &Server) -> f64 {
    redis.run::<redis::InfoDict>("INFO memory").get("used_memory").unwrap()
}

/// User and system time, from Linux's ticks of 10 ms.
pub fn cpu_seconds(process: &Child) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}
