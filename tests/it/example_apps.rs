//! The two example applications, started by their one command, and clicked through.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::*;

struct Example {
    process: Option<tokio::process::Child>,
    url: String,
    http: reqwest::Client,
}

impl Example {
    async fn start(name: &str) -> Self {
        let binaries = std::path::Path::new(BINARY).parent().unwrap().display();
        let mut run = Command::new(format!("{ROOT}/examples/{name}/run"));
        run.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap())).env("CART_DEADLINE", "5s");
        let mut process = run.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let url =
            lines.next_line().await.unwrap().expect("it did not start").rsplit(' ').next().unwrap().into();
        Self { process: Some(process), url, http: reqwest::Client::builder().no_proxy().build().unwrap() }
    }

    /// Sends a form, and gives the URL of the page that it leads to.
    async fn press(&self, url: &str, form: &'static str) -> String {
        let response = self.http.post(url).body(form).send().await.unwrap();
        response.error_for_status().unwrap().url().to_string()
    }

    async fn shows(&self, path: &str, text: &str) -> String {
        let page = async || send(self.http.get(format!("{}{path}", self.url))).await.text;
        eventually(&format!("the page shows {text}"), async || {
            Some(page().await).filter(|page| page.contains(text))
        })
        .await
    }
}

/// A signal lets the example stop the settlehook that it has started.
impl Drop for Example {
    fn drop(&mut self) {
        drop(self.process.take().map(stop_cleanly));
    }
}

#[tokio::test]
async fn the_shop_keeps_the_right_balance() {
    let shop = Example::start("shop").await;
    let buy = async || shop.press(&format!("{}/buy", shop.url), "").await;
    let checkout = buy().await;
    let stripe = checkout.strip_suffix("/pay/cs_1").unwrap();
    shop.press(&format!("{checkout}/all"), "").await;
    shop.shows("/", "<td>1<td>succeeded<td>€19.00").await;
    shop.press(&format!("{}/less", buy().await), "").await;
    buy().await;

    for refund in ["first", "first", "second"] {
        shop.press(&format!("{}/refund/1/{refund}", shop.url), "").await;
    }
    shop.shows("/", "€9.00<td>succeeded, succeeded<").await;
    for (action, balance) in [("refund/cs_1", "€7.00"), ("dispute/cs_1", "€4.00"), ("bounce/re_4", "€9.00")]
    {
        shop.press(&format!("{stripe}/{action}"), "").await;
        shop.shows("/", balance).await;
    }
    for (refund, balance) in [("third", "€4.00"), ("fourth", "€-1.00"), ("fifth", "rejected")] {
        shop.press(&format!("{}/refund/1/{refund}", shop.url), "").await;
        shop.shows("/", balance).await;
    }
    let page = shop.shows("/", "<td>3<td>canceled<td>€0.00").await;
    assert!(page.contains("<td>2<td>open<td>€0.00") && page.contains("€-1.00"), "{page}");
}

#[tokio::test]
async fn the_studio_returns_each_credit_once() {
    let studio = Example::start("ai-jobs").await;
    let forms = ["prompt=%3Csea%3E", "prompt=fail", "prompt=reject", "prompt=stall"];
    for source in ["replicate", "dashscope"] {
        for (n, form) in forms.iter().enumerate().chain([(0, &forms[0])]) {
            studio.press(&format!("{}/start/{source}/{source}-{n}", studio.url), form).await;
        }
    }
    studio.shows("/jobs", "replicate<td>stall<td>running<td>50%").await;
    for source in ["replicate", "dashscope"] {
        studio.press(&format!("{}/cancel/{source}/{source}-3", studio.url), "").await;
        for end in [
            "&#60;sea&#62;<td>succeeded<td>job-",
            "fail<td>failed",
            "reject<td>rejected",
            "stall<td>canceled",
        ] {
            studio.shows("/jobs", &format!("{source}<td>{end}")).await;
        }
    }
    studio.shows("/jobs", "<p>8 credits").await;
}
