//! The settings of one source.

use super::url::UrlTemplate;
use crate::outbound::Reply;
use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use hyper::header::{self, HeaderName};

use super::body::BodyDecoder;
use super::cancel::CancelCall;
use super::endpoint::Endpoint;
use super::event_list::EventList;
use super::field::{Conditions, Field, Path, Statuses};
use super::request::IngressResponse;
use super::signature::{Credentials, Scheme, SigningKey};
use super::submit::Submit;
use super::unwrap::Unwrap;
use crate::domain::{Policy, SourceName};
use crate::json::{Pointer, Redaction};

pub struct Source {
    pub name: SourceName,
    pub preset: String,
    pub methods: Vec<Method>,
    /// A request has to be verified by one of these. A source without any takes no callbacks.
    pub schemes: Vec<Scheme>,
    pub credentials: Credentials,
    pub tolerance: Duration,
    /// Where an event names the provider's customer, if the scheme does not check that itself.
    pub account_field: Field,
    pub decoder: BodyDecoder,
    pub unwrap: Option<Unwrap>,
    /// Where the events lie in a body that has been unwrapped. With none, the body is the event.
    pub item_pointers: Vec<Pointer>,
    /// An event that meets any of these is ignored.
    pub ignore: Conditions,
    /// Whether every callback about a task is only a hint.
    pub confirms: bool,
    pub answer: Option<FixedAnswer>,
    /// These headers are not signed, so they only ever label an event.
    pub type_headers: Vec<HeaderName>,
    /// The headers that go into the journal. None of them is a credential.
    pub journal_headers: Vec<HeaderName>,
    pub without_task: WithoutTask,
    pub handshake: Option<Handshake>,
    pub query_handshake: Option<QueryHandshake>,
    pub redaction: Redaction,
    /// The mapping for events that match no kind.
    pub mapping: FieldMapping,
    pub kinds: Vec<Kind>,
    pub event_list: Option<Arc<EventList>>,
    pub calls: CallLimits,
    pub policy: Policy,
    /// What its config allows, but probably does not mean.
    pub warnings: Vec<String>,
}

/// What becomes of an event that has neither a task id nor a type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WithoutTask {
    /// It is an event about no task.
    Accept,
    /// It is kept as unreadable and answered 200, unless it is forwarded.
    Queue,
    /// It is kept as unreadable and answered 422.
    Refuse,
}

/// What a provider wants in place of our JSON.
pub struct FixedAnswer {
    pub answer: IngressResponse,
    /// Patterns of the event types that get it. With none, all do.
    pub events: Vec<String>,
}

/// Where the facts about one kind of task lie.
#[derive(Default)]
pub struct FieldMapping {
    pub event_id: Field,
    pub event_type: Field,
    pub task_id: Field,
    pub status: Field,
    pub result: Field,
    pub error: Field,
    pub owner: Field,
    pub request_id: Field,
    pub occurred_at: Field,
    pub related_id: Field,
    pub statuses: Statuses,
    pub answer: AnswerFields,
    pub query: Option<Query>,
    pub cancel: Option<CancelCall>,
    pub submit: Option<Arc<Submit>>,
}

pub struct Kind {
    pub name: String,
    /// Patterns of its event types. With none, it takes any event that has its task id.
    pub events: Vec<String>,
    /// The fields that each of its events has.
    pub when: Vec<Path>,
    /// Patterns of its task ids, where other events have an id in the same place.
    pub ids: Vec<String>,
    pub id_prefixes: Vec<String>,
    /// Where an event fits several kinds, such a kind is suggested last.
    pub is_registered_only: bool,
    pub mapping: FieldMapping,
}

/// A signed request by which a provider tests the endpoint.
pub struct Handshake {
    /// Its type, or else the values by which it is known.
    pub event: Option<String>,
    pub when: Conditions,
    /// The members of the answer that repeat a field.
    pub echo: Vec<(String, Pointer)>,
    /// The members of the answer that hold the HMAC of a field.
    pub sign: Vec<(String, Pointer)>,
}

/// A GET by which a provider tests the endpoint. It brings a token, and wants its challenge back.
pub struct QueryHandshake {
    pub token_parameter: String,
    pub challenge_parameter: String,
    pub tokens: Vec<SigningKey>,
}

pub struct Query {
    pub endpoint: Endpoint,
    /// This is asked when `url` answers with an error, for a provider that reports failures elsewhere.
    pub failure_url: Option<UrlTemplate>,
}

/// Where the facts lie in the answer to a query, and in that to a submission.
#[derive(Default)]
pub struct AnswerFields {
    pub status: Field,
    pub result: Field,
    pub error: Field,
    /// Where an answer says until when the task can succeed. An open task counts as canceled after that.
    pub expires_at: Field,
}

#[derive(Clone, Copy)]
pub struct CallLimits {
    /// The most calls at once, from one instance.
    pub concurrency: usize,
    /// The most queries a second, over all instances.
    pub rate: f64,
}

/// Whether a header is never stored, whatever the config says.
pub fn is_credential(name: &HeaderName) -> bool {
    [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE, header::SET_COOKIE].contains(name)
}

impl Source {
    pub fn takes_callbacks(&self) -> bool {
        !self.schemes.is_empty()
    }

    /// How a task of a kind is submitted: in that kind's own way, or else in the source's.
    pub fn submit(&self, kind: Option<&str>) -> Option<&Arc<Submit>> {
        self.mapping(kind).submit.as_ref().or(self.mapping.submit.as_ref())
    }

    pub fn mapping(&self, kind: Option<&str>) -> &FieldMapping {
        self.kinds
            .iter()
            .find(|known| Some(known.name.as_str()) == kind)
            .map_or(&self.mapping, |kind| &kind.mapping)
    }
}

use crate::domain::{Observation, State, WithBlobs};

impl Kind {
    pub fn has_prefix_of(&self, task_id: &str) -> bool {
        self.id_prefixes.iter().any(|prefix| task_id.starts_with(prefix))
    }
}

impl Query {
    /// The URL to ask next, if the query's own has answered with an error.
    pub fn failure_url_after(&self, reply: &Reply) -> Option<&UrlTemplate> {
        let may_ask = !reply.is_rate_limit() && reply.retry_after.is_none();
        self.failure_url.as_ref().filter(|_| matches!(reply.status, Some(400..)) && may_ask)
    }

    /// The answer from `failure_url` counts only if it says that the task has failed or is canceled.
    pub fn failure_or<E>(
        failure: Result<WithBlobs<Observation>, E>,
        first: Result<WithBlobs<Observation>, E>,
    ) -> Result<WithBlobs<Observation>, E> {
        failure
            .ok()
            .filter(|one| matches!(one.value.state, State::Failed | State::Canceled))
            .map_or(first, Ok)
    }
}
