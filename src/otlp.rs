//! Exports spans to an OpenTelemetry collector, by OTLP over HTTP. The standard `OTEL_` variables configure it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use hyper::{Request, Response};
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_http::HttpError;
use opentelemetry_otlp::WithHttpConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{
    BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanData, SpanProcessor,
};
use tokio::runtime::Handle;

use crate::domain::{Named, TraceContext};
use crate::outbound::{Call, HttpClient, Transport};
use crate::telemetry::{Attributes, Span, SpanExporter, SpanName, clip};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ATTRIBUTE_CHARS: usize = 256;

struct Otlp {
    processor: BatchSpanProcessor,
    sampler: Box<dyn ShouldSample>,
}

/// The batch processor has a thread without a runtime, so its calls are made on ours.
struct Collector {
    http: Arc<HttpClient>,
    runtime: Handle,
    is_failing: AtomicBool,
}

/// Gives an exporter if the environment names a collector. The error names the variable at fault.
pub fn from_env() -> Result<Option<Arc<dyn SpanExporter>>, String> {
    let variable = |name: &str| std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty());
    let setting = |name| {
        variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
    };
    let is_off = variable("SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || variable("TRACES_EXPORTER")
            .is_some_and(|names| !names.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp")));
    let Some(endpoint) = setting("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
    if !url::Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Err("OTEL_EXPORTER_OTLP_ENDPOINT must be a URL, such as http://localhost:4318".into());
    }
    if setting("PROTOCOL").is_some_and(|protocol| protocol != "http/protobuf") {
        return Err(
            "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, which collectors take on port 4318".into()
        );
    }
    let collector = Collector { http: Arc::default(), runtime: Handle::current(), is_failing: false.into() };
    let exporter =
        opentelemetry_otlp::SpanExporter::builder().with_http().with_http_client(collector).build();
    let mut processor = BatchSpanProcessor::builder(
        exporter.map_err(|_| "an OTEL_EXPORTER_OTLP_ variable has a value that is not supported")?,
    )
    .build();
    let mut resource =
        Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    if variable("SERVICE_NAME").is_none()
        && !variable("RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="))
    {
        resource = resource.with_service_name("settlehook");
    }
    processor.set_resource(&resource.build());
    Ok(Some(Arc::new(Otlp { processor, sampler: Config::default().sampler })))
}

impl SpanExporter for Otlp {
    fn samples(&self, trace_id: [u8; 16]) -> bool {
        let sampled =
            self.sampler.should_sample(None, TraceId::from_bytes(trace_id), "", &SpanKind::Server, &[], &[]);
        sampled.decision == SamplingDecision::RecordAndSample
    }

    fn export(
        &self,
        span: &Span,
        parent: Option<&TraceContext>,
        outcome: Result<&str, &str>,
        attributes: Attributes,
    ) {
        let trace = parent.unwrap_or(&span.context);
        let state = trace.state.as_deref().and_then(|state| state.parse().ok()).unwrap_or_default();
        let (Ok(word) | Err(word)) = outcome;
        let given =
            attributes.iter().filter_map(|(name, value)| Some((*name, (*value)?))).chain([("outcome", word)]);
        self.processor.on_end(SpanData {
            span_context: SpanContext::new(
                TraceId::from_bytes(trace.trace_id),
                span.context.span_id.into(),
                TraceFlags::SAMPLED,
                false,
                state,
            ),
            parent_span_id: parent.map_or(SpanId::INVALID, |parent| parent.span_id.into()),
            parent_span_is_remote: parent.is_some(),
            span_kind: match span.name {
                SpanName::Register | SpanName::Submit | SpanName::Callback => SpanKind::Server,
                SpanName::Submission | SpanName::Query | SpanName::Notify => SpanKind::Client,
            },
            name: span.name.name().into(),
            start_time: span.started,
            end_time: SystemTime::now(),
            attributes: given
                .map(|(name, value)| {
                    KeyValue::new(format!("settlehook.{name}"), clip(value, MAX_ATTRIBUTE_CHARS))
                })
                .collect(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: if outcome.is_ok() { Status::Unset } else { Status::error(word.to_owned()) },
            instrumentation_scope: InstrumentationScope::builder("settlehook").build(),
        });
    }

    fn shut_down(&self) {
        _ = self.processor.shutdown_with_timeout(SHUTDOWN_TIMEOUT);
    }
}

impl std::fmt::Debug for Collector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Collector")
    }
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let call = Call {
            method: head.method,
            url: head.uri,
            headers: head.headers,
            body,
            timeout: EXPORT_TIMEOUT,
            max_body: 1 << 20,
            fresh: false,
        };
        let http = self.http.clone();
        let reply = self.runtime.spawn(async move { http.send(call).await }).await?;
        let is_failing = reply.success().is_none();
        if !self.is_failing.swap(is_failing, Ordering::Relaxed) && is_failing {
            tracing::warn!(
                status = reply.status,
                cause = reply.cause,
                "the collector is not taking spans, so they are dropped"
            );
        }
        Ok(Response::builder()
            .status(reply.status.ok_or("no answer")?)
            .body(reply.body.unwrap_or_default().into())?)
    }
}
