//! What stands around settlehook in a test: an application, a provider, and a faulty link to the store.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::header::{LOCATION, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::{NOTIFY_SECRET, eventually};

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Verifies each notification with the official Standard Webhooks library.
#[derive(Clone, Default)]
pub struct App {
    pub url: String,
    status: Arc<AtomicU16>,
    inbox: Arc<Mutex<Inbox>>,
}

#[derive(Default)]
pub struct Inbox {
    /// The body of each id, whatever the answer was.
    pub offered: BTreeMap<String, String>,
    /// The ids that were answered 2xx, in order and with repeats.
    pub taken: Vec<String>,
    /// The `settlehook-replay` header of each call that had one.
    pub replays: Vec<String>,
    /// A body that contains the text gets this status, whatever the others get.
    pub special: Option<(&'static str, u16)>,
    pub retry_after: Option<&'static str>,
    pub calls: usize,
    pub faults: Vec<String>,
}

impl App {
    /// As a status: never answer.
    pub const HANG: u16 = 0;

    pub async fn start() -> Self {
        let (listener, port) = listen().await;
        let app = Self {
            url: format!("http://127.0.0.1:{port}/events"),
            status: Arc::new(204.into()),
            ..Self::default()
        };
        let own = app.clone();
        let router = Router::new()
            .fallback(async move |headers: HeaderMap, body: String| own.receive(headers, body).await);
        tokio::spawn(
            axum::serve(listener, router.layer(axum::extract::DefaultBodyLimit::disable())).into_future(),
        );
        app
    }

    async fn receive(&self, headers: HeaderMap, body: String) -> (StatusCode, HeaderMap, &'static str) {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap().to_owned());
        let id = header("webhook-id").unwrap();
        let verified =
            standardwebhooks::Webhook::new(NOTIFY_SECRET).unwrap().verify(body.as_bytes(), &headers);
        let mut answer = HeaderMap::from_iter([(LOCATION, HeaderValue::from_static("/elsewhere"))]);
        let status = {
            let mut inbox = self.inbox.lock().unwrap();
            let special = inbox.special.filter(|(text, _)| body.contains(text));
            let status = special.map_or(self.status.load(Ordering::SeqCst), |(_, status)| status);
            inbox.calls += 1;
            if verified.is_err() || *inbox.offered.entry(id.clone()).or_insert(body.clone()) != body {
                inbox.faults.push(format!("{id} has a bad signature, or another body than before"));
            }
            inbox.taken.extend((200..300).contains(&status).then_some(id));
            inbox.replays.extend(header("settlehook-replay"));
            answer.extend(inbox.retry_after.map(|wait| (RETRY_AFTER, HeaderValue::from_static(wait))));
            status
        };
        match StatusCode::from_u16(status) {
            Ok(status) => (status, answer, if status.is_success() { "" } else { "the application says no" }),
            Err(_) => std::future::pending().await,
        }
    }

    /// The `[clients.NAME.notify]` table that sends to this application.
    pub fn table(&self, client: &str) -> String {
        let retry = "retry = { base = '20ms', cap = '100ms' }";
        format!("[clients.{client}.notify]\nurl = '{}'\nsecret = '{NOTIFY_SECRET}'\n{retry}\n", self.url)
    }

    /// Waits until so many distinct notifications have been taken, and gives them.
    pub async fn took(&self, count: usize) -> Vec<Value> {
        eventually("the application has them", async || Some(self.all()).filter(|all| all.len() >= count))
            .await
    }

    pub fn answer(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        let inbox = self.inbox.lock().unwrap();
        assert_eq!(inbox.faults, Vec::<String>::new());
        inbox
    }

    /// The distinct notifications that were taken, in order.
    pub fn all(&self) -> Vec<Value> {
        let (inbox, mut seen) = (self.inbox(), std::collections::HashSet::new());
        inbox
            .taken
            .iter()
            .filter(|id| seen.insert(*id))
            .map(|id| serde_json::from_str(&inbox.offered[id]).unwrap())
            .collect()
    }

    pub async fn called(&self, times: usize) {
        eventually("the application is called", async || (self.inbox().calls >= times).then_some(())).await;
    }
}

/// What the provider does with a submission.
#[derive(Clone, Copy, Debug)]
pub enum Act {
    Answer,
    /// Creates nothing.
    Refuse(u16),
    // The rest create the task, and then spoil the answer.
    Hang,
    Close,
    CutShort,
    Trickle,
    TooLarge,
}

/// Speaks HTTP by hand, to be able to speak it badly. It counts the tasks that it really creates.
#[derive(Clone)]
pub struct Provider {
    pub url: String,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
pub struct Books {
    /// For the coming submissions; after that, they are answered.
    pub script: VecDeque<Act>,
    /// The idempotency key of each task, whose id is `P-` and its number from 1.
    pub created: Vec<Option<String>>,
    /// The head and body of each submission.
    pub submissions: Vec<String>,
    /// The body to answer a GET with, by path. Any other gets 404.
    pub pages: BTreeMap<String, String>,
    pub gets: Vec<(String, Instant)>,
}

impl Provider {
    pub async fn start() -> Self {
        let (listener, port) = listen().await;
        let provider = Self { url: format!("http://127.0.0.1:{port}"), books: Arc::default() };
        let own = provider.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(own.clone().serve(BufReader::new(stream)));
            }
        });
        provider
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    pub fn script(&self, acts: impl IntoIterator<Item = Act>) {
        self.books().script = acts.into_iter().collect();
    }

    pub fn page(&self, path: &str, body: Value) {
        self.books().pages.insert(path.into(), body.to_string());
    }

    pub fn gets(&self, path: &str) -> usize {
        self.books().gets.iter().filter(|(got, _)| got == path).count()
    }

    async fn serve(self, mut stream: BufReader<TcpStream>) -> std::io::Result<()> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name)).map(String::from);
        let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await?;

        let (act, answer) = self.decide(&head, &String::from_utf8_lossy(&body), header("idempotency-key: "));
        let (status, length) = match act {
            Act::Answer => (200, answer.len()),
            Act::Refuse(status) => (status, answer.len()),
            Act::CutShort | Act::Trickle => (200, answer.len() + 100_000),
            Act::TooLarge => (200, 1 << 30),
            Act::Close => return Ok(()),
            Act::Hang => return stream.read_to_end(&mut body).await.map(drop),
        };
        stream
            .write_all(
                format!(
                    "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{answer}"
                )
                .as_bytes(),
            )
            .await?;
        if !matches!(act, Act::Trickle | Act::TooLarge) {
            return Ok(());
        }
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            stream.write_all(b" ").await?;
        }
    }

    fn decide(&self, head: &str, body: &str, key: Option<String>) -> (Act, String) {
        let mut books = self.books();
        if let Some(rest) = head.strip_prefix("GET ") {
            let path = rest.split(' ').next().unwrap();
            books.gets.push((path.into(), Instant::now()));
            return books
                .pages
                .get(path)
                .map_or((Act::Refuse(404), "{}".into()), |page| (Act::Answer, page.clone()));
        }
        books.submissions.push(format!("{head}{body}"));
        let act = books.script.pop_front().unwrap_or(Act::Answer);
        if let Act::Refuse(_) = act {
            // Some providers repeat what they were sent, credentials and all.
            return (
                act,
                json!({ "error": "no", "echo": body.contains("echo").then_some(head) }).to_string(),
            );
        }
        let known = books.created.iter().position(|other| key.is_some() && *other == key);
        let number = known.unwrap_or_else(|| {
            books.created.push(key);
            books.created.len() - 1
        });
        (act, json!({ "taskId": format!("P-{}", number + 1) }).to_string())
    }
}

/// What the link does to the next commit that writes a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    CutBefore,
    CutAfter,
    DropReply,
    /// Holds the call back until the link is mended.
    Delay,
}

/// A TCP proxy in front of Redis or PostgreSQL.
#[derive(Clone)]
pub struct Link {
    pub url: String,
    pub port: u16,
    /// The fault, and how many commits pass before it.
    armed: Arc<Mutex<Option<(Fault, usize)>>>,
    holding: Arc<tokio::sync::watch::Sender<bool>>,
}

impl Link {
    pub async fn to(store_port: u16) -> Self {
        let (listener, port) = listen().await;
        let link = Self {
            url: format!("redis://127.0.0.1:{port}"),
            port,
            armed: Arc::default(),
            holding: Arc::default(),
        };
        let own = link.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(
                    own.clone().relay(near, TcpStream::connect(("127.0.0.1", store_port)).await.unwrap()),
                );
            }
        });
        link
    }

    pub fn arm(&self, fault: Fault, after_commits: usize) {
        self.holding.send_replace(true);
        *self.armed.lock().unwrap() = Some((fault, after_commits));
    }

    pub async fn struck(&self) {
        eventually("the fault strikes", async || self.armed.lock().unwrap().is_none().then_some(())).await;
    }

    pub fn mend(&self) {
        self.holding.send_replace(false);
    }

    fn strikes(&self, sent: &[u8]) -> Option<Fault> {
        let (text, mut armed) = (String::from_utf8_lossy(sent), self.armed.lock().unwrap());
        let (_, passes) = armed.as_mut().filter(|_| {
            (text.contains("EVALSHA") && text.contains("}:r:")) || text.contains(".commit_group(")
        })?;
        match passes.checked_sub(1) {
            Some(left) => *passes = left,
            None => return armed.take().map(|(fault, _)| fault),
        }
        None
    }

    async fn relay(self, mut near: TcpStream, mut far: TcpStream) -> std::io::Result<()> {
        let (mut up, mut down, mut fault) = (vec![0; 1 << 16], vec![0; 1 << 16], None);
        loop {
            tokio::select! {
                read = near.read(&mut up) => {
                    let sent = &up[..read?];
                    fault = fault.or_else(|| self.strikes(sent));
                    match fault {
                        _ if sent.is_empty() => return Ok(()),
                        Some(Fault::CutBefore) => return Ok(()),
                        Some(Fault::Delay) => _ = self.holding.subscribe().wait_for(|holding| !holding).await,
                        _ => {}
                    }
                    far.write_all(sent).await?;
                }
                read = far.read(&mut down) => match (read?, fault) {
                    (0, _) | (_, Some(Fault::CutAfter)) => return Ok(()),
                    (_, Some(Fault::DropReply)) => {}
                    (size, _) => near.write_all(&down[..size]).await?,
                },
            }
        }
    }
}
