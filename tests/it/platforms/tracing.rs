//! One trace from the registration to the notification, and what a collector is sent.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::routing::post;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use super::serve_with;
use crate::providers::stand_in::{StandIn, answer};
use crate::pull::PULL;
use crate::support::*;

const TRACE: &str = "5e771e0000000000000000000000000a";
const CALLER: &str = "00000000000000c1";

async fn put_traced(server: &Address, token: &str, path: &str, flags: &str) -> Reply {
    let request = server.http.put(format!("{}/v1/{path}", server.api)).bearer_auth(token);
    send(
        request
            .header("traceparent", format!("00-{TRACE}-{CALLER}-{flags}"))
            .header("tracestate", "vendor=x"),
    )
    .await
}

async fn collector() -> (String, Arc<Mutex<Vec<Span>>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, spans) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
    let all = spans.clone();
    let collect = async move |body: Bytes| {
        for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
            assert!(format!("{:?}", batch.resource).contains(r#""settlehook""#));
            all.lock().unwrap().extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans));
        }
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/v1/traces", post(collect))).into_future());
    (url, spans)
}

#[tokio::test]
async fn without_a_collector_the_callers_trace_reaches_pushes_and_pulls_over_a_restart() {
    let (mut world, app) = (World::embedded().await, StandIn::answering([answer(200, json!({}))]).await);
    world.app.url = app.url.clone();
    let server = world.start(PULL).await;
    server.settle("T-0").await;
    assert_eq!(app.called(1).await[0].header("traceparent"), None);
    assert_eq!(put_traced(&server, "shop-token", "tasks/exports/T-1", "00").await.status, 201);
    assert_eq!(server.register("T-1", json!({})).await.status, 200);
    put_traced(&server, "other-token", "tasks/exports/T-2", "01").await;
    server.stop().await;

    let server = world.start_again().await;
    for id in ["T-1", "T-2"] {
        server.hook(event("E-1", id, "succeeded")).await;
    }
    let pushed = app.called(2).await.remove(1);
    assert_eq!(
        [pushed.header("traceparent"), pushed.header("tracestate")],
        [Some(&*format!("00-{TRACE}-{CALLER}-00")), Some("vendor=x")]
    );
    let pulled = server.call("other-token", "POST /v1/notifications/receive", json!({ "wait": "60s" })).await;
    assert_eq!(pulled.items()[0]["traceparent"], format!("00-{TRACE}-{CALLER}-01"));
}

#[tokio::test]
async fn the_exported_spans_form_one_chain_from_the_caller_to_the_application() {
    let (mut world, app) = (World::embedded().await, StandIn::answering([answer(200, json!({}))]).await);
    world.app.url = app.url.clone();
    world.configure("submit = { url = 'PROVIDER/exports' }");
    let (url, spans) = collector().await;
    let server = serve_with(&world, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url)]).await;
    let mut pushes = 0;
    for (path, id, flags) in [
        ("tasks/exports/T-1", "T-1", "01"),
        ("requests/exports/R-1?wait=60s", "P-1", "01"),
        ("tasks/exports/T-2", "T-2", "00"),
    ] {
        put_traced(&server, "shop-token", path, flags).await;
        server.hook(with(event("E-1", id, "succeeded"), json!({ "result": "private" }))).await;
        pushes += 1;
        app.called(pushes).await;
    }
    server.stop().await;

    let spans = spans.lock().unwrap().clone();
    assert!(
        spans.iter().all(|span| hex::encode(&span.trace_id) == TRACE
            && span.start_time_unix_nano < span.end_time_unix_nano)
    );
    let chain = |push: usize| {
        let mut id = app.seen()[push].header("traceparent").unwrap().split('-').nth(2).unwrap().to_owned();
        let mut names = Vec::new();
        while let Some(span) = spans.iter().find(|span| hex::encode(&span.span_id) == id) {
            names.push(span.name.as_str());
            id = hex::encode(&span.parent_span_id);
        }
        (names.join(" "), id == CALLER)
    };
    assert_eq!(
        [chain(0), chain(1)],
        [("notify callback register".into(), true), ("notify callback submit".into(), true)]
    );
    assert_eq!(spans.len(), 7, "the submission has one too, and the trace that is not sampled has none");
    assert!(!format!("{spans:?}").contains("private"));
}

#[tokio::test]
async fn a_collector_that_is_down_is_logged_and_holds_nothing_up() {
    let world = World::embedded().await;
    world.configure("");
    let url = format!("http://127.0.0.1:{}", servers::free_port());
    let server =
        serve_with(&world, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url), ("OTEL_BSP_SCHEDULE_DELAY", "10")]).await;
    server.settle("T-1").await;
    assert_eq!(world.told(&server).await.len(), 1);
    server.logged("the collector is not taking spans").await;
    server.stop().await;
}

#[tokio::test]
async fn a_protocol_that_is_not_supported_is_logged_and_does_not_stop_the_start() {
    let world = World::embedded().await;
    world.configure("");
    let variables =
        [("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:9"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")];
    let server = serve_with(&world, &variables).await;
    server.settle("T-1").await;
    server.logged("must be http/protobuf").await;
}

#[tokio::test]
async fn no_span_is_exported_where_another_exporter_is_named() {
    let (url, spans) = collector().await;
    for exporter in ["console", "NONE", "zipkin, OTLP"] {
        let world = World::embedded().await;
        world.configure("");
        let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*url), ("OTEL_TRACES_EXPORTER", exporter)];
        let server = serve_with(&world, &variables).await;
        server.settle("T-1").await;
        server.stop().await;
        assert_eq!(spans.lock().unwrap().is_empty(), !exporter.contains("OTLP"), "{exporter}");
    }
}
