//! The console, in headless Chromium. Screenshots land in `target/tmp`.

use std::process::Stdio;

use fantoccini::key::Key;
use fantoccini::{Client, ClientBuilder, Locator};
use futures_util::FutureExt;
use hyper_util::client::legacy::connect::HttpConnector;

use crate::support::*;

const MARKUP: &str = r#""><img src=x onerror=document.title='owned'>"#;

struct Browser(Client);

impl Browser {
    /// Ends the browser also when `test` fails.
    async fn run(flag: &str, test: impl AsyncFnOnce(&Self)) {
        let port = servers::free_port();
        let mut driver = tokio::process::Command::new("chromedriver");
        let driver = driver.arg(format!("--port={port}")).stdout(Stdio::null()).kill_on_drop(true).spawn();
        let _driver = driver.expect("chromedriver; run scripts/test");
        // The sandbox cannot start as root or in most containers, and only our own pages are opened.
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--no-proxy-server",
            flag,
        ];
        let options = json!({ "goog:chromeOptions": { "args": args } }).as_object().unwrap().clone();
        let connect = async || {
            ClientBuilder::new(HttpConnector::new())
                .capabilities(options.clone())
                .connect(&format!("http://127.0.0.1:{port}"))
                .await
                .ok()
        };
        let browser = Self(eventually("the browser starts", connect).await);
        let result = std::panic::AssertUnwindSafe(test(&browser)).catch_unwind().await;
        browser.0.close().await.unwrap();
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    async fn keys(&self, css: &str, keys: &str) {
        self.0.wait().for_element(Locator::Css(css)).await.unwrap().send_keys(keys).await.unwrap();
    }

    async fn press(&self, css: &str) {
        self.keys(css, &Key::Enter).await;
    }

    async fn script(&self, expression: &str) -> Value {
        self.0.execute(&format!("return {expression}"), Vec::new()).await.unwrap_or_default()
    }

    /// Waits for a text, and checks that the page fits its window and holds no provider's markup.
    async fn shows(&self, text: &str) {
        let found = async || {
            self.script("document.readyState == 'complete' && document.body.innerText")
                .await
                .as_str()?
                .contains(text)
                .then_some(())
        };
        eventually(&format!("the page shows {text}"), found).await;
        assert_eq!(
            self.script("[document.images.length, document.documentElement.scrollWidth <= innerWidth]").await,
            json!([0, true]),
            "{text}"
        );
    }

    async fn photograph(&self, name: &str) {
        std::fs::write(
            format!("{}/{name}.png", env!("CARGO_TARGET_TMPDIR")),
            self.0.screenshot().await.unwrap(),
        )
        .unwrap();
    }
}

async fn disputed(server: &Instance, id: &str, text: &str) -> Value {
    let says = |event_id, rows| {
        with(
            event(event_id, id, "succeeded"),
            json!({ "result": { "format": "csv", "rows": rows, "title": text }, "error": (text == MARKUP).then_some(text) }),
        )
    };
    server.hook(says("EV-9", 1200)).await;
    server.hook(says("EV-14", 1187)).await["conflictId"].clone()
}

#[tokio::test]
async fn a_paged_operator_signs_in_and_resolves_by_keyboard() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let id = disputed(&server, "T-92", "December orders").await;
    Browser::run("--window-size=1150,1010", async |browser| {
        browser.0.goto(&format!("{}/console/conflicts/{}", server.api, id.as_str().unwrap())).await.unwrap();
        browser.keys("[name=token]", &("shop-token".to_owned() + &Key::Enter)).await;
        browser.shows("no operator's token").await;
        browser.keys("[name=token]", &("ops-token".to_owned() + &Key::Enter)).await;
        browser.shows("with a different result").await;
        assert_eq!(
            browser.script("[...document.querySelectorAll('mark')].map(m => m.innerText.trim())").await,
            json!([r#""rows": 1200"#, r#""rows": 1187"#])
        );
        browser.photograph("conflict").await;

        browser.keys("[value=set]", " ").await;
        browser.keys("[name=result]", "{broken").await;
        browser.keys("[name=note]", &("recounted".to_owned() + &Key::Enter)).await;
        browser.shows("The result is not JSON").await;
        browser.keys("[value=accept]", " ").await;
        browser.press("[name=note]").await;
        browser.shows("Resolved with accept by ops").await;
        browser.shows("recounted").await;
        browser.press(".brand").await;
        browser.shows("Nothing needs a decision").await;
        browser.photograph("overview").await;
    })
    .await;
    assert_eq!(
        world.told(&server).await,
        ["task.corrected T-92 succeeded 2", "task.settled T-92 succeeded 1"]
    );
}

#[tokio::test]
async fn on_a_dark_phone_a_providers_markup_stays_text() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    world.app.answer(400);
    disputed(&server, MARKUP, MARKUP).await;
    server.hook(MARKUP).await;
    server.post_hook("%3Cimg%20src=x%3E", "", "").await;
    server.drained().await;
    world.app.answer(200);
    Browser::run("--force-dark-mode", async |browser| {
        browser.0.set_window_size(390, 1400).await.unwrap();
        browser.0.goto(&server.api).await.unwrap();
        browser.keys("[name=token]", &("ops-token".to_owned() + &Key::Enter)).await;
        browser.shows("1 unreadable").await;
        for (link, text) in [
            (".figure", "What happened"),
            ("td a", "Confirmed"),
            ("dd a", "applied"),
            ("nav [href$=rejections]", "<img src=x>"),
            ("nav [href$=notifications]", "answered 400"),
        ] {
            browser.press(link).await;
            browser.shows(text).await;
            browser.photograph(&format!("phone-{}", text.replace(|c: char| !c.is_alphanumeric(), ""))).await;
        }
        browser.press("td button").await;
        browser.shows("1 will be delivered again").await;
        browser.press("nav [href$=conflicts]").await;
        browser.shows("Resolve all that match").await;
        browser.press("[action$=bulk] button").await;
        browser.shows("Nothing has been changed yet").await;
        assert_eq!(server.admin("summary").await["conflicts"]["open"], 2);
        browser.press(".primary").await;
        browser.shows("2 of 2 resolved").await;
    })
    .await;
    assert_eq!(world.told(&server).await.len(), 1);
}

#[tokio::test]
async fn no_other_site_and_no_forged_cookie_changes_anything() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let page =
        format!("{}/console/conflicts/{}", server.api, disputed(&server, "T-1", "").await.as_str().unwrap());
    let signed_in = send(
        server
            .http
            .post(format!("{}/console/sign-in", server.api))
            .body("token=ops-token&next=//elsewhere.example"),
    )
    .await;
    let cookie = signed_in.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    assert!(signed_in.headers["location"] == "/console" && !cookie.contains("ops-token"));

    let shown = send(server.http.get(&page).header("cookie", cookie)).await;
    assert!(shown.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    let proof = shown.text.split(r#"name="proof" value=""#).nth(1).unwrap().split('"').next().unwrap();
    for (cookie, header, proof, status) in [
        (cookie, ("sec-fetch-site", "same-site"), proof, 403),
        (cookie, ("origin", "http://elsewhere.example"), proof, 403),
        (cookie, ("accept", "*/*"), "guess", 403),
        (&cookie.replacen(":1", ":2", 1), ("accept", "*/*"), proof, 303),
    ] {
        let request = server.http.post(&page).header("cookie", cookie).header(header.0, header.1);
        assert_eq!(send(request.body(format!("action=keep&proof={proof}"))).await.status, status);
    }
    assert_eq!(server.admin("summary").await["conflicts"]["open"], 1);
}
