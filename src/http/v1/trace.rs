//! The caller's trace, which a registration or a submission continues.

use axum::http::HeaderMap;

use crate::domain::TraceContext;
use crate::domain::task::Created;
use crate::env::Env;
use crate::telemetry::{Attributes, Span, SpanName};

pub struct CallerTrace {
    parent: Option<TraceContext>,
    span: Option<Box<Span>>,
}

impl CallerTrace {
    pub fn begin(env: &Env, name: SpanName, headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let parent =
            text("traceparent").and_then(|traceparent| TraceContext::parse(traceparent, text("tracestate")));
        Self { parent, span: env.begin_span(name) }
    }

    /// What is stored with the task.
    pub fn context(&self) -> Option<Box<TraceContext>> {
        TraceContext::continued(self.parent.as_ref(), self.span.as_ref().map(|span| &span.context))
    }

    pub fn end<T, E>(self, result: &Result<(Created, T), E>, attributes: Attributes) {
        let Some(span) = self.span else { return };
        let outcome = match result {
            Ok((Created::Now, _)) => Ok("created"),
            Ok((Created::Before, _)) => Ok("repeated"),
            Err(_) => Err("failed"),
        };
        span.end(self.parent.as_ref(), outcome, attributes);
    }
}
