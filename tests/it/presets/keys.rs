//! Keys that a provider publishes. A request must not make settlehook call any other host, or call often.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use futures_util::future::join_all;

use super::signers::{ACCOUNT, PUBLIC_URL, Sender, TOPIC, Wire, key_file, openssl};
use crate::support::*;

/// An HTTPS server that stands in for a provider. Each page is a whole answer, from its status on.
struct Host {
    url: String,
    pages: Arc<Mutex<BTreeMap<String, String>>>,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Host {
    fn start(issued: &rcgen::CertifiedKey<rcgen::KeyPair>) -> Self {
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
        #[allow(deprecated, reason = "the product is built with ring")]
        let crypto = rustls::crypto::ring::default_provider();
        let tls = rustls::ServerConfig::builder_with_provider(crypto.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key.into());
        let (tls, listener) = (Arc::new(tls.unwrap()), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let host = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            pages: Arc::default(),
            calls: Arc::default(),
        };
        let (pages, calls) = (host.pages.clone(), host.calls.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut stream =
                    rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), stream);
                let head: Vec<_> = BufReader::new(&mut stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
                calls.lock().unwrap().push(path.into());
                let page = pages.lock().unwrap().get(path).cloned();
                _ = write!(
                    stream,
                    "HTTP/1.1 {}",
                    page.unwrap_or("404 X\r\ncontent-length: 0\r\n\r\n".into())
                );
            }
        });
        host
    }

    fn serve(&self, path: &str, body: &str) {
        self.pages
            .lock()
            .unwrap()
            .insert(path.into(), format!("200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    }

    fn calls(&self) -> Vec<String> {
        self.calls.lock().unwrap().clone()
    }
}

/// The provider, another host that is trusted just as well, and an instance whose config has `PROVIDER` for the first.
async fn start(world: &World, config: &str) -> (Host, Host, Instance) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(world.dir.path().join("ca.pem"), issued.cert.pem()).unwrap();
    let (provider, other) = (Host::start(&issued), Host::start(&issued));
    world.configure(&format!(
        "secrets = []\n{ADOPT}forward = ['*']\n{}",
        config.replace("PROVIDER", &provider.url)
    ));
    let mut command = world.command(&["serve"]);
    command.env("SSL_CERT_FILE", "ca.pem");
    let server = world.spawn(command);
    server.ready().await;
    (provider, other, server)
}

fn certificate(key: &str) -> String {
    String::from_utf8(openssl(
        &format!("req -x509 -subj /CN=test -key {}", key_file(&format!("rsa-{key}.pem"))),
        b"",
    ))
    .unwrap()
}

/// A JSON Web Key Set, in which each key's id is its name.
fn key_set(key_type: &str, names: &[&str]) -> String {
    let jwk = |name: &&str| {
        let der = openssl(
            &format!("pkey -pubin -outform DER -in {}", key_file(&format!("{key_type}-{name}.pub"))),
            b"",
        );
        match key_type {
            "ed" => {
                json!({ "kty": "OKP", "crv": "Ed25519", "x": URL_SAFE_NO_PAD.encode(&der[der.len() - 32..]) })
            }
            _ => {
                json!({ "kty": "RSA", "kid": name, "e": "AQAB", "n": URL_SAFE_NO_PAD.encode(&der[der.len() - 261..der.len() - 5]) })
            }
        }
    };
    json!({ "keys": names.iter().map(jwk).collect::<Vec<_>>() }).to_string()
}

#[tokio::test]
async fn a_certificate_is_fetched_once_and_only_from_the_providers_own_folder() {
    let world = World::embedded().await;
    let config =
        format!("preset = 'paypal'\naccount = '{ACCOUNT}'\nsignature.certificate_urls = 'PROVIDER/certs/'");
    let (provider, other, server) = start(&world, &config).await;
    // Only the first certificate of a chain is the signer's.
    provider.serve("/certs/CERT-1", &(certificate("right") + &certificate("wrong")));
    other.serve("/certs/CERT-1", &certificate("wrong"));
    let redirect = format!("302 X\r\nlocation: {}/certs/CERT-1\r\ncontent-length: 0\r\n\r\n", other.url);
    provider.pages.lock().unwrap().insert("/certs/moved".into(), redirect);
    let naming = |key, url: &str| {
        let mut wire = Sender { key, ..Sender::of("paypal") }.wire(r#"{"id":"WH-1","event_type":"OTHER"}"#);
        wire.headers.push(("paypal-cert-url", url.into()));
        wire
    };

    let (own, others) = (&provider.url, other.url.trim_start_matches("https://"));
    for url in [
        format!("https://{others}/certs/CERT-1"),
        format!("{own}@{others}/certs/CERT-1"),
        format!("{}/certs/CERT-1", own.replace("https", "http")),
        format!("{own}/certs/../uploads/CERT-1"),
        format!("{own}/certs/%2e%2e"),
        format!("{own}/certs/CERT-1?to=other"),
    ] {
        assert_eq!(naming("wrong", &url).post(&server).await.gist(), "401 bad_signature", "{url}");
    }
    assert!(provider.calls().is_empty());

    let good = naming("right", &format!("{own}/certs/CERT-1"));
    assert!(join_all((0..20).map(|_| good.post(&server))).await.iter().all(|reply| reply.status == 200));
    assert_eq!(
        naming("wrong", &format!("{own}/certs/CERT-1")).post(&server).await.gist(),
        "401 bad_signature"
    );
    assert_eq!(provider.calls(), ["/certs/CERT-1"]);

    for name in ["moved".into()].into_iter().chain((2..30).map(|n| format!("CERT-{n}"))) {
        assert_eq!(
            naming("wrong", &format!("{own}/certs/{name}")).post(&server).await.gist(),
            "503 unavailable"
        );
    }
    assert!(provider.calls().len() < 8 && other.calls().is_empty(), "{:?}", provider.calls());
    assert_eq!(good.post(&server).await.status, 200);
    assert!(server.metrics().await.contains(r#"limit="key_fetches""#));
}

#[tokio::test]
async fn a_subscription_is_confirmed_only_for_our_topic_and_at_the_providers_host() {
    let world = World::embedded().await;
    let config = format!("preset = 'aws-sns'\naccount = '{TOPIC}'\nsignature.certificate_urls = 'PROVIDER/'");
    let (provider, other, server) = start(&world, &config).await;
    provider.serve("/sns.pem", &certificate("right"));
    let confirm = async |account, host: &Host| {
        let members = json!({
            "Type": "SubscriptionConfirmation", "Message": "Confirm", "Token": "hush",
            "SubscribeURL": format!("{}/?Token=hush", host.url), "SigningCertURL": format!("{}/sns.pem", provider.url),
        });
        Wire { body: Sender { account, ..Sender::of("aws-sns") }.sns(members), ..Wire::default() }
            .post(&server)
            .await
            .gist()
    };
    assert_eq!(confirm("arn:aws:sns:eu-west-1:9:theirs", &provider).await, "403 wrong_account");
    assert_eq!(confirm(TOPIC, &other).await, "401 bad_signature");
    assert_eq!((provider.calls(), other.calls().len()), (vec!["/sns.pem".to_owned()], 0));
    assert_eq!(confirm(TOPIC, &provider).await, "503 unavailable");
    provider.serve("/?Token=hush", "");
    assert_eq!(confirm(TOPIC, &provider).await, "200");
    assert!(server.admin("callbacks").await.items().is_empty() && !server.log().contains("hush"));
}

#[tokio::test]
async fn a_key_set_that_is_away_is_503_and_one_that_is_rotated_is_fetched_again() {
    let world = World::embedded().await;
    let config = format!("preset = 'fal'\naccount = '{ACCOUNT}'\nkeys_url = 'PROVIDER/keys'");
    let (provider, _, server) = start(&world, &config).await;
    let event = |key| Sender { key, ..Sender::of("fal") }.wire(r#"{"request_id":"q1","status":"OK"}"#);
    assert_eq!(event("right").post(&server).await.gist(), "503 unavailable");
    provider.serve("/keys", &key_set("ed", &["wrong"]));
    assert_eq!(event("wrong").post(&server).await.gist(), "200 applied");
    provider.serve("/keys", &key_set("ed", &["right"]));
    assert_eq!(event("right").post(&server).await.gist(), "200 duplicate");
    for _ in 0..10 {
        assert_eq!(event("wrong").post(&server).await.gist(), "401 bad_signature");
    }
    assert!(provider.calls().len() < 6);
}

#[tokio::test]
async fn a_jwt_needs_the_right_key_algorithm_claims_and_time() {
    let world = World::embedded().await;
    let config = format!(
        "preset = 'google-pubsub'\naccount = '{ACCOUNT}'\npublic_url = '{PUBLIC_URL}'\nkeys_url = 'PROVIDER/keys'"
    );
    let (provider, _, server) = start(&world, &config).await;
    provider.serve("/keys", &key_set("rsa", &["right"]));
    let sender = Sender::of("google-pubsub");
    for (claims, expected) in [
        (json!({}), "200 forwarded"),
        (json!({ "aud": "https://other.example/" }), "401 bad_signature"),
        (json!({ "iss": "https://other.example" }), "401 bad_signature"),
        (json!({ "email_verified": false }), "401 bad_signature"),
        (json!({ "email": null }), "403 wrong_account"),
        (json!({ "exp": now() - 400 }), "401 stale_timestamp"),
        (json!({ "iat": now() + 400 }), "401 stale_timestamp"),
    ] {
        assert_eq!(
            sender.pubsub(r#"{"job":1}"#, claims.clone()).post(&server).await.gist(),
            expected,
            "{claims}"
        );
    }
    let mut wire = sender.pubsub("{}", json!({}));
    let claims = wire.headers[0].1.split('.').nth(1).unwrap().to_owned();
    let public_key = std::fs::read(key_file("rsa-right.pub")).unwrap();
    for algorithm in ["none", "HS256"] {
        let signed = format!(
            "{}.{claims}",
            URL_SAFE_NO_PAD.encode(json!({ "alg": algorithm, "kid": "right" }).to_string())
        );
        wire.headers[0].1 =
            format!("Bearer {signed}.{}", URL_SAFE_NO_PAD.encode(super::signers::hmac(&public_key, &signed)));
        assert_eq!(wire.post(&server).await.gist(), "401 bad_signature");
    }
    let critical =
        URL_SAFE_NO_PAD.encode(json!({ "alg": "RS256", "kid": "right", "crit": ["x"] }).to_string());
    wire.headers[0].1 = format!("Bearer {critical}.{claims}.AAAA");
    assert!(wire.post(&server).await.text.contains("`crit`"));
    // The key may have been published since the last fetch, so the provider is asked to try again.
    assert!(matches!(
        Sender { key: "wrong", ..sender }.pubsub("{}", json!({})).post(&server).await.status,
        401 | 503
    ));

    let binary = Sender { id: "m2", ..sender }.pubsub("not JSON", json!({}));
    assert_eq!(binary.post(&server).await.gist(), "200 forwarded");
    let payloads: Vec<_> =
        world.app.took(2).await.iter().map(|message| message["data"]["payload"].clone()).collect();
    assert!(
        payloads.contains(&json!({ "job": 1 })) && payloads.contains(&json!(STANDARD.encode("not JSON")))
    );
}
