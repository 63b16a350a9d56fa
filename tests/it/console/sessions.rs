//! Signing in and out, roles, and forms that are not ours.

use super::browser::Browser;
use super::{WIDE, conflict_page};
use crate::support::*;

#[tokio::test]
async fn behind_nginx_two_instances_share_a_session_and_its_end() {
    let world = World::redis().await;
    let (one, two) = (world.start(ADOPT).await, world.start_again().await);
    let nginx = Nginx::start(&world, &[&one, &two]).await;
    for id in ["T-1", "T-2", "T-3"] {
        one.dispute(id, json!(1), json!(2)).await;
    }
    let last = one.hook("unreadable").await["conflictId"].clone();
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&format!("{}/console", nginx.console), "ops-token").await;
        browser.open("/preview?job=resolve&action=accept&kind=result_mismatch", "Do it for 3").await;
        browser.follow(".primary", "3 of 3 done.").await;
        for _ in 0..2 {
            browser.0.refresh().await.unwrap();
            browser.shows("3 of 3 done.").await;
        }

        let cookie = browser.0.get_named_cookie("settlehook_session").await.unwrap();
        let statuses = async || {
            let mut statuses = Vec::new();
            for server in [&one, &two] {
                let request = server.http.get(format!("{}/console", server.api));
                statuses.push(send(request.header("cookie", cookie.stripped().to_string())).await.status);
            }
            statuses
        };
        assert_eq!((statuses().await, cookie.secure()), (vec![200, 200], Some(true)));
        browser.open("", "Clients").await;
        browser.follow("[value=pause]", "were paused by ops").await;
        assert_eq!(
            [
                one.admin("summary").await["pausedClients"][0]["by"].clone(),
                two.admin("summary").await["pausedClients"][0]["by"].clone()
            ],
            ["ops", "ops"]
        );
        browser.follow("[value=resume]", "Overview").await;
        browser.follow("[action$=sign-out] button", "Operator token").await;
        assert_eq!(statuses().await, [303, 303]);

        browser.sign_in(&format!("{}/console{}", nginx.console, conflict_page(&last)), "ops-token").await;
        browser.0.delete_all_cookies().await.unwrap();
        browser.keys("[value=keep]", " ").await;
        browser.submit("[name=note]", "it is a probe", "sign-in had ended, so nothing was changed").await;
        browser.submit("[name=token]", "ops-token", "it is a probe").await;
        browser.photograph("unsent").await;
        browser.follow(".primary", "Resolved with keep").await;
        browser.shows("it is a probe").await;
    })
    .await;
    assert_eq!(world.told(&two).await.len(), 6);
}

#[tokio::test]
async fn a_viewer_sees_everything_and_is_offered_no_action() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    world.app.answer(400);
    let conflict = conflict_page(&server.dispute("T-1", json!(1), json!(2)).await);
    let dead = server.listed("notifications?state=dead", 1).await.remove(0);
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&server.api, "viewer-token").await;
        let notification = format!("/notifications/{}", dead["id"].as_str().unwrap());
        for (path, text) in [
            ("", "1 dead"),
            ("/conflicts", "T-1"),
            (&conflict, "Differences"),
            ("/tasks?source=exports&id=T-1", "Timeline"),
            ("/callbacks?outcome=ignored", "Nothing matches"),
            ("/notifications?state=dead&client=shop&since=1h", "T-1"),
            (&notification, "webhook-id"),
        ] {
            browser.open(path, text).await;
            assert_eq!(
                browser.texts("main form:not(.filter), [href*=erase], [href*=preview]").await,
                json!([]),
                "{path}"
            );
        }
        let form = "const form = document.querySelector('[action$=sign-out]')";
        browser
            .0
            .execute(&format!("{form}; form.action = '/console{conflict}'; form.submit()"), Vec::new())
            .await
            .unwrap();
        browser.shows("That did not work").await;
    })
    .await;
}

#[tokio::test]
async fn no_other_site_and_no_forged_cookie_changes_anything() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let page = format!(
        "{}/console/conflicts/{}",
        server.api,
        server.dispute("T-1", json!(1), json!(2)).await.as_str().unwrap()
    );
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
        (&cookie.replacen(":1", ":2", 1), ("accept", "*/*"), proof, 401),
    ] {
        let request = server.http.post(&page).header("cookie", cookie).header(header.0, header.1);
        assert_eq!(send(request.body(format!("action=keep&proof={proof}"))).await.status, status);
    }
    assert_eq!(server.admin("summary").await["conflicts"]["open"], 1);
}
