//! `/hooks/{source}`: read the body, verify and decode it, take it in, and answer.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::http::header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use tokio::time::Instant;
use tracing::{info, warn};

use super::problem::{Code, Problem};
use super::state::HttpState;
use crate::domain::{Callback, Named, Outcome, WithBlobs};
use crate::provider::{Batch, Decoded, Event, IngressResponse, RawRequest, ReceiveError, Received, Source};
use crate::telemetry::{Rejection, clip};
use crate::txn::Error;
use crate::view::{Ack, BatchAck};

struct Refused {
    problem: Problem,
    /// The callback, if it got as far as being read.
    callback: Option<Arc<Callback>>,
    /// A cause that only operators may learn.
    private_detail: Option<&'static str>,
}

impl<P: Into<Problem>> From<P> for Refused {
    fn from(problem: P) -> Self {
        Self { problem: problem.into(), callback: None, private_detail: None }
    }
}

/// Take a provider's callback
///
/// Served on the ingress port. The method, the signature and the body's form depend on the source's preset, and so
/// may the answer. A batch is answered with a `BatchAck`.
#[utoipa::path(
    post, path = "/hooks/{source}", tag = "callbacks",
    params(("source" = String, Path)),
    request_body(content = crate::json::Json),
    responses((status = 200, description = "The event is durably stored", body = Ack)),
)]
pub async fn receive(State(state): State<HttpState>, request: Request) -> Response {
    answer(&state, request).await
}

/// Whether [`answer`] is what the routers would call for this path.
pub fn is_hook(path: &str) -> bool {
    path.strip_prefix("/hooks/").is_some_and(|rest| !rest.is_empty() && !rest.starts_with('/'))
}

pub async fn answer(state: &HttpState, request: Request) -> Response {
    let rest = request.uri().path().strip_prefix("/hooks/").unwrap_or_default();
    let (name, path_suffix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let name = percent_decode_str(name).decode_utf8_lossy();
    let source = match state.sources.get(&name).await {
        Ok(source) if source.takes_callbacks() => source,
        Ok(_) | Err(Error::Refused(_)) => {
            let problem = Problem::new(Code::UnknownSource, "no source of this name takes callbacks");
            return refuse(state, &name, false, problem.into());
        }
        Err(error) => return refuse(state, &name, state.sources.known(&name).is_some(), error.into()),
    };
    let path_suffix = path_suffix.to_owned();
    let (head, body) = request.into_parts();
    let query = head.uri.query().unwrap_or_default().into();
    let request = RawRequest {
        method: head.method,
        path_suffix,
        query,
        headers: head.headers,
        body: Default::default(),
    };
    let answered = match source.answer_query_handshake(&request) {
        Some(answer) => answer.map(respond).map_err(Refused::from),
        None if request.method == Method::HEAD => Ok(().into_response()),
        None if source.methods.contains(&request.method) => accept(state, &source, request, body).await,
        None => return refuse_method(state, &source, &request.method),
    };
    answered.unwrap_or_else(|refused| refuse(state, &source.name, true, refused))
}

async fn accept(
    state: &HttpState,
    source: &Arc<Source>,
    mut request: RawRequest,
    body: axum::body::Body,
) -> Result<Response, Refused> {
    let started = Instant::now();
    let mut ticket = state.admission.ticket(&source.name);
    let unsigned = source.check_head(&request).err().map(Problem::from);
    request.body = ticket.read(body, source.decoder.max_body, unsigned).await?;

    let Received { decoded, answer } =
        state.verifier.verify_and_parse(source, request).await.map_err(|error| Refused {
            private_detail: (error == ReceiveError::Undecryptable)
                .then_some("it cannot be decrypted with the source's keys"),
            ..error.into()
        })?;
    ticket.grow_to(decoded.size()).await?;
    ticket.start_waiting()?;
    let own_answer = match decoded {
        Decoded::Event(event) => Json(take_event(state, source, event, started).await?).into_response(),
        Decoded::Batch(batch) => {
            Json(Box::pin(take_batch(state, source, batch, started)).await?).into_response()
        }
        Decoded::Handshake(answer) => respond(answer),
        Decoded::Subscription(url) => {
            let unconfirmed =
                |why| Problem::new(Code::Unavailable, format!("the subscription cannot be confirmed: {why}"));
            Box::pin(state.verifier.confirm_subscription(source, &url))
                .await
                .map_err(unconfirmed)?
                .into_response()
        }
    };
    Ok(answer.map_or(own_answer, respond))
}

async fn take_event(
    state: &HttpState,
    source: &Source,
    event: WithBlobs<Event>,
    started: Instant,
) -> Result<Ack, Refused> {
    // An event that is refused is kept too, but the provider is told that it could not be read.
    let is_refused = matches!(event.value, Event::Refused(_));
    let callback = if let Event::Callback(callback) = &event.value { Some(callback.clone()) } else { None };
    let (event_id, task_id) =
        (event.value.event_id().cloned(), callback.as_ref().and_then(|callback| callback.task_id().cloned()));
    let refuse = |problem| Refused { callback: callback.clone(), ..Refused::from(problem) };
    let result = state.ingest.take(source, event).await.map_err(|error| refuse(Problem::from(error)))?;
    let problem = if is_refused {
        Some(Problem::new(Code::Unreadable, &result.reason))
    } else {
        refusal_of(result.outcome)
    };
    if let Some(problem) = problem {
        return Err(refuse(problem.with_conflict(result.conflict)));
    }
    let outcome = if result.outcome == Outcome::Unreadable { Outcome::Conflict } else { result.outcome };
    state.metrics.callback(&source.name, outcome, started.elapsed(), state.env.local_time());
    info!(
        source = &*source.name,
        event_id = event_id.as_deref(),
        task_id = task_id.as_deref(),
        outcome = outcome.name(),
        conflict_id = result.conflict,
        "callback"
    );
    Ok(Ack { outcome, event_id, task_id, state: result.state, conflict_id: result.conflict })
}

async fn take_batch(
    state: &HttpState,
    source: &Source,
    batch: Batch,
    started: Instant,
) -> Result<BatchAck, Refused> {
    let items = state.ingest.take_batch(source, batch).await?.items;
    for item in &items {
        let (event_id, task_id) = (item.event_id.as_deref(), item.task_id.as_deref());
        match refusal_of(item.outcome) {
            Some(problem) => count_refusal(state, &source.name, true, &problem),
            None => {
                state.metrics.callback(&source.name, item.outcome, started.elapsed(), state.env.local_time())
            }
        }
        info!(
            source = &*source.name,
            event_id,
            task_id,
            outcome = item.outcome.name(),
            conflict_id = item.conflict_id,
            "callback"
        );
    }
    Ok(BatchAck { outcome: Outcome::Batch, items })
}

fn refusal_of(outcome: Outcome) -> Option<Problem> {
    match outcome {
        Outcome::NotOwner => {
            Some(Problem::new(Code::NotOwner, "the callback does not name the task's owner"))
        }
        Outcome::UnknownTask => Some(Problem::new(Code::UnknownTask, "the task is not registered")),
        _ => None,
    }
}

fn respond(IngressResponse { content_type, body }: IngressResponse) -> Response {
    ([(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"))], body)
        .into_response()
}

fn refuse_method(state: &HttpState, source: &Source, method: &Method) -> Response {
    let allowed = source.methods.iter().map(Method::as_str).chain(["HEAD"]).collect::<Vec<_>>().join(", ");
    let problem = Problem::new(
        Code::MethodNotAllowed,
        format!("this source takes {allowed}, but not {}; see its `methods`", clip(method.as_str(), 20)),
    );
    ([(ALLOW, allowed)], refuse(state, &source.name, true, problem.into())).into_response()
}

fn refuse(
    state: &HttpState,
    source: &str,
    is_configured: bool,
    Refused { mut problem, callback, private_detail }: Refused,
) -> Response {
    let mut public_detail = problem.detail.clone();
    if problem.about_store {
        public_detail = "the store is down, slow or full; send it again shortly".into();
    }
    problem.detail = private_detail.map_or(problem.detail, String::from);
    let event_id = callback.as_ref().map(|callback| &*callback.event_id);
    let task_id = callback.as_ref().and_then(|callback| callback.task_id()).map(|id| &**id);
    warn!(
        source = clip(source, 64),
        event_id,
        task_id,
        outcome = problem.code.name(),
        detail = problem.detail,
        "callback refused"
    );
    count_refusal(state, source, is_configured, &problem);
    problem.detail = public_detail;
    problem.into_response()
}

fn count_refusal(
    state: &HttpState,
    source: &str,
    is_configured: bool,
    Problem { status, code, detail, .. }: &Problem,
) {
    let at = state.env.local_time();
    let rejection = Rejection {
        id: 0,
        at,
        source: clip(source, 64),
        status: *status,
        code: code.name(),
        detail: detail.clone(),
    };
    state.metrics.refusal(rejection, is_configured);
}
