//! The reconciliation queue, through the admin API.

use futures_util::future::join_all;

use crate::support::*;

on_both_stores!(
    a_contradiction_is_queued_alerted_and_resolved_once,
    racing_operators_get_one_decision,
    lists_page_exactly_and_bulk_resolution_previews,
);

async fn a_contradiction_is_queued_alerted_and_resolved_once(world: World) {
    let server = world.start("").await;
    server.settle("T-1").await;
    let id = server.hook(event("E-2", "T-1", "failed")).await["conflictId"].clone();
    assert_eq!(server.observe("T-1", json!({ "status": "failed" })).await["conflictId"], id);
    let conflict = server.conflict("state_mismatch").await;
    assert_eq!(
        [&conflict["seen"], &conflict["confirmed"]["state"], &conflict["incoming"]["state"]],
        [&json!(2), &json!("succeeded"), &json!("failed")]
    );
    assert_eq!(server.task("T-1").await["conflicts"], json!([id]));

    for (body, expected) in [
        (json!({ "action": "extend", "deadline": "1h" }), "422 invalid"),
        (json!({ "action": "accept", "state": "canceled" }), "422 invalid"),
        (json!({ "action": "set", "state": "running" }), "422 invalid"),
        (json!({ "action": "accept", "revision": 0 }), "409 task_changed"),
        (json!({ "action": "accept", "revision": 1, "note": "it did fail" }), "200 resolved"),
        (json!({ "action": "accept", "revision": 1, "note": "it did fail" }), "200 resolved"),
        (json!({ "action": "keep" }), "409 already_resolved"),
    ] {
        assert_eq!(server.resolve(&id, body.clone()).await.gist(), expected, "{body}");
    }
    let resolution = server.admin("conflicts?state=resolved").await.items()[0]["resolution"].clone();
    assert_eq!([&resolution["by"], &resolution["note"]], ["ops", "it did fail"]);
    assert_eq!(server.hook(event("E-3", "T-1", "succeeded")).await["conflictId"], id);
    assert_eq!(server.admin("summary").await["conflicts"]["open"], 0);

    let undo = json!({ "state": "succeeded", "revision": 2, "note": "wrong task" });
    assert_eq!(server.ops("POST /admin/tasks/exports/T-1/set", undo).await["settledBy"], "operator");
    let told =
        ["task.corrected T-1 failed 2", "task.corrected T-1 succeeded 3", "task.settled T-1 succeeded 1"];
    assert_eq!(world.told(&server).await, told);
    let alerts = world.alerts.all();
    assert_eq!(
        (alerts.len(), &alerts[0]["type"], &alerts[0]["data"]["id"]),
        (1, &json!("conflict.opened"), &id)
    );
}

async fn racing_operators_get_one_decision(world: World) {
    let server = world.start("").await;
    server.settle("T-1").await;
    let id = server.hook(event("E-2", "T-1", "failed")).await["conflictId"].clone();
    let replies = join_all(
        (0..20).map(|n| server.resolve(&id, json!({ "action": "set", "state": "canceled", "result": n }))),
    )
    .await;
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 1);
    assert_eq!(world.told(&server).await, ["task.corrected T-1 canceled 2", "task.settled T-1 succeeded 1"]);
}

async fn lists_page_exactly_and_bulk_resolution_previews(world: World) {
    let server = world.start("").await;
    join_all((0..60).map(async |n| {
        server.settle(&format!("T-{n}")).await;
        crate::faults::until_taken(&server, &event("E-2", &format!("T-{n}"), "failed")).await
    }))
    .await;
    server.hook("{").await;
    for (list, field, count) in [
        ("conflicts?kind=state_mismatch", "openedAt", 60),
        ("tasks?client=shop", "createdAt", 60),
        ("tasks?state=failed", "", 0),
    ] {
        let (mut cursor, mut items) = (json!(""), Vec::new());
        while let Some(after) = cursor.as_str() {
            let page = server.admin(&format!("{list}&limit=7&cursor={after}")).await;
            items.extend(
                page.items().iter().map(|item| (item[field].to_string(), item["taskId"].to_string())),
            );
            cursor = page["next"].clone();
        }
        assert!(items.is_sorted_by_key(|(at, _)| at.clone()));
        assert_eq!(
            (items.len(), items.iter().collect::<std::collections::HashSet<_>>().len()),
            (count, count)
        );
    }
    assert_eq!(server.admin("conflicts?taskId=T-59").await.items().len(), 1);
    for bad in ["conflicts?cursor=x", "conflicts?limit=0", "conflicts?kind=x", "tasks?state=x"] {
        assert_eq!(server.admin(bad).await.gist(), "422 invalid");
    }

    let bulk = async |dry| {
        server
            .ops(
                "POST /admin/conflicts/resolve",
                json!({ "filter": {}, "action": "accept", "dryRun": dry, "limit": 500 }),
            )
            .await
    };
    assert_eq!(bulk(true).await.items().len(), 60);
    assert_eq!(server.admin("summary").await["conflicts"]["open"], 61);
    let done = bulk(false).await;
    assert_eq!((&done["resolved"], done["skipped"].as_array().unwrap().len()), (&json!(60), 1));
    assert_eq!(world.told(&server).await.len(), 120);
}
