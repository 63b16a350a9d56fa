//! Outbound calls through a real tinyproxy.

use tokio::process::{Child, Command};

use super::{serve_with, write};
use crate::providers::stand_in::{StandIn, answer};
use crate::support::*;

struct Tinyproxy {
    address: String,
    log: std::path::PathBuf,
    _child: Child,
}

impl Tinyproxy {
    async fn start(world: &World) -> Self {
        let (port, log) = (servers::free_port(), world.dir.path().join("proxy.log"));
        write(
            world,
            "proxy.conf",
            &format!(
                "Port {port}\nListen 127.0.0.1\nTimeout 30\nBasicAuth me pass.word\nLogFile \"{}\"\n",
                log.display()
            ),
        );
        let mut command = Command::new("tinyproxy");
        let child =
            command.args(["-d", "-c", "proxy.conf"]).current_dir(&world.dir).kill_on_drop(true).spawn();
        let (child, address) = (child.expect("tinyproxy; run scripts/test"), format!("127.0.0.1:{port}"));
        eventually("the proxy listens", async || std::net::TcpStream::connect(&address).ok()).await;
        Self { address, log, _child: child }
    }

    fn url(&self) -> String {
        format!("http://me:pass%2Eword@{}", self.address)
    }

    fn saw(&self, text: &str) -> bool {
        std::fs::read_to_string(&self.log).unwrap().contains(text)
    }
}

async fn submit(server: &Address, id: &str) -> Reply {
    server.shop(&format!("PUT /v1/requests/exports/{id}?wait=60s"), json!({ "params": {} })).await
}

/// The provider is reached by HTTPS, through nginx.
async fn with_tls(world: &World, provider: &StandIn) -> (Nginx, String) {
    let nginx = Nginx::start(world, &[&Address::new(provider.url.clone(), provider.url.clone())]).await;
    let submit = format!("submit = {{ url = '{}/hooks/exports', retry.attempts = 1 }}\n", nginx.hooks);
    (nginx, submit)
}

#[tokio::test]
async fn https_is_tunnelled_and_http_is_forwarded_with_credentials() {
    let world = World::embedded().await;
    let (proxy, provider) =
        (Tinyproxy::start(&world).await, StandIn::answering([answer(200, json!({ "taskId": "P-1" }))]).await);
    let (nginx, table) = with_tls(&world, &provider).await;
    world.configure(&format!("{table}[outbound]\nproxy = '{}'", proxy.url()));
    let server = serve_with(&world, &[("SSL_CERT_FILE", "certificate.pem")]).await;
    assert_eq!(submit(&server, "R-1").await["state"], "accepted");
    server.hook(event("E-1", "P-1", "succeeded")).await;
    assert_eq!(world.told(&server).await.len(), 1);
    assert!(
        proxy.saw(&nginx.hooks.replace("https://", "CONNECT "))
            && proxy.saw(&format!("POST {}", world.app.url))
    );
    assert_eq!(provider.seen()[0].header("proxy-authorization"), None);
}

#[tokio::test]
async fn the_environments_proxy_counts_only_when_asked_for_and_has_exceptions() {
    let world = World::embedded().await;
    let proxy = Tinyproxy::start(&world).await;
    for (n, (table, no_proxy, is_used)) in [
        ("", "", false),
        ("proxy = 'env'\nno_proxy = ['*.example.com', '127.0.0.0/8']", "", false),
        ("proxy = 'env'", "example.com, 127.0.0.1", false),
        ("proxy = 'env'", "registry:5000,127.0.0.1:80", false),
        ("proxy = 'env'", "*", false),
        ("proxy = 'env'", "example.com", true),
    ]
    .into_iter()
    .enumerate()
    {
        world.configure(&format!("[outbound]\n{table}"));
        let url = proxy.url();
        let variables =
            [("http_proxy", &*url), ("https_proxy", &url), ("no_proxy", no_proxy), ("NO_PROXY", "")];
        let server = serve_with(&world, &variables).await;
        server.settle(&format!("T-{n}")).await;
        assert_eq!((world.told(&server).await.len(), proxy.saw("POST")), (n + 1, is_used), "{table}");
    }
}

#[tokio::test]
async fn a_proxy_never_turns_may_have_arrived_into_rejected() {
    let world = World::embedded().await;
    let (proxy, provider) =
        (Tinyproxy::start(&world).await, StandIn::answering([answer(200, json!({})).lost()]).await);
    let (_nginx, secure) = with_tls(&world, &provider).await;
    let plain = "submit = { url = 'PROVIDER/exports', retry.attempts = 1 }\n";
    let nobody = format!("127.0.0.1:{}", servers::free_port());
    let gone = format!("submit = {{ url = 'https://{nobody}/', retry.attempts = 1 }}\n");
    world.provider.script([Act::Close, Act::CutShort]);
    let cases = [
        (plain, proxy.url(), "unknown", ""),
        (plain, proxy.url(), "unknown", ""),
        (&secure, proxy.url(), "unknown", ""),
        (plain, nobody.clone(), "rejected", "the proxy gave no connection"),
        (plain, proxy.address.clone(), "rejected", "the proxy wants credentials"),
        (&secure, proxy.address.clone(), "rejected", "proxy authorization required"),
        (&gone, proxy.url(), "rejected", "the proxy gave no connection"),
    ];
    for (n, (table, url, state, cause)) in cases.into_iter().enumerate() {
        world.configure(&format!("{table}[outbound]\nproxy = '{url}'"));
        let server = serve_with(&world, &[("SSL_CERT_FILE", "certificate.pem")]).await;
        let request = submit(&server, &format!("R-{n}")).await;
        assert!(request["state"] == state && request.text.contains(cause), "{n}: {}", request.text);
        assert!(!(server.log() + &request.text).contains("word"));
    }
    assert_eq!((world.provider.books().created.len(), provider.seen().len()), (2, 1));
}
