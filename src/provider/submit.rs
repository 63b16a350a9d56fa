//! What a submission sends, and what is kept of its answer.

use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::body::BodyFormat;
use super::callback_url::{CallbackPlace, CallbackUrl};
use super::endpoint::Endpoint;
use super::field::Field;
use super::form::{self, FormArrays};
use super::placeholder::Values;
use super::url::{UrlTemplate, with_default_parameter};
use crate::domain::request::SubmissionAnswer;
use crate::domain::{Attempt, Blob, LONGEST_THROTTLE, RequestToken, TaskId, Time, WithBlobs, sha256};
use crate::json::{Document, Json, Pointer, Redaction, pick};
use crate::outbound::{Call, Reply};

/// What a header cannot carry, and `%` so that two ids never give one key.
const UNFIT_FOR_A_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// The largest answer without a task that is passed on to the client.
const MAX_KEPT_ANSWER: usize = 256 << 10;
/// A longer key from a template is sent as its hash.
const MAX_KEY: usize = 255;
const MAX_FORM_NAME_BYTES: usize = 16 << 20;

pub struct Submit {
    pub endpoint: Endpoint,
    pub encoding: BodyFormat,
    pub form_arrays: FormArrays,
    /// These are added to a request's `params`, where it has none of its own.
    pub defaults: Vec<(Pointer, Json)>,
    pub callback_url: Option<CallbackUrl>,
    pub idempotency_header: Option<HeaderName>,
    /// The text before and after the request's id in its key.
    pub key_affixes: (String, String),
    /// The kind of the tasks that it creates.
    pub kind: Option<String>,
    pub task_id: Field,
    /// Where `params` have the task's id, for a provider that lets its caller choose that.
    pub task_id_param: Field,
    /// The parts of a successful answer that the request's client gets.
    pub answer_fields: Vec<Pointer>,
    /// Whether a successful answer is also read as a query's answer is.
    pub reads_status: bool,
    /// Where a refusal names a task that was created all the same.
    pub refusal_task_id: Field,
    pub lookup_url: Option<UrlTemplate>,
}

/// One request, as it is sent.
#[derive(Clone, Copy)]
pub struct Sending<'a> {
    pub values: Values<'a>,
    pub params: Option<&'a Json>,
    /// The idempotency key, where that is not the request's id.
    pub key: Option<&'a str>,
    pub token: Option<RequestToken>,
}

impl Submit {
    /// The idempotency key of a new request, if that is not its id.
    pub fn key_for(&self, request_id: &str) -> Option<String> {
        let (before, after) = &self.key_affixes;
        let key = Some([before, request_id, after].concat()).filter(|key| key != request_id)?;
        let is_too_long =
            utf8_percent_encode(&key, UNFIT_FOR_A_HEADER).map(str::len).sum::<usize>() > MAX_KEY;
        Some(if is_too_long { hex::encode(sha256(key.as_bytes())) } else { key })
    }

    /// Refuses a request that could never be sent.
    pub fn check(&self, values: Values, params: Option<&Json>) -> Result<(), String> {
        self.endpoint.call(values)?;
        let holds_callback_url =
            self.callback_url.as_ref().is_some_and(|url| matches!(url.place, CallbackPlace::Params(_)));
        match params {
            Some(params) if params.text().starts_with('{') => Ok(()),
            Some(_) if self.encoding == BodyFormat::Form => {
                Err("`params` must be an object, to be sent as a form".into())
            }
            Some(_) if holds_callback_url => {
                Err("`params` must be an object, to hold the callback URL".into())
            }
            _ => Ok(()),
        }
    }

    /// Refuses `params` that lack the task's id, or whose form would be far larger than they are. Its time grows with their size.
    pub fn check_params(&self, params: Option<&Json>) -> Result<(), String> {
        if !self.task_id_param.is_unset() && self.chosen_task_id(params).is_none() {
            return Err(format!("`params` must have the task's id at {}", self.task_id_param));
        }
        let is_too_large =
            |params: &Json| form::size_of_names(params.document().root(), 0) > MAX_FORM_NAME_BYTES;
        if self.encoding == BodyFormat::Form && params.is_some_and(is_too_large) {
            return Err("as a form, `params` would have over 16 MiB of field names".into());
        }
        Ok(())
    }

    pub fn call(&self, Sending { values, params, key, token }: Sending) -> Result<Call, String> {
        self.check_params(params)?;
        let mut call = Call { fresh: true, ..self.endpoint.call(values)? };
        let mut params = params.cloned().unwrap_or_else(|| Json::of(&serde_json::Map::new()));
        for (pointer, value) in &self.defaults {
            params = params.with_default(pointer, value);
        }
        if let Some((callback_url, token)) = self.callback_url.as_ref().zip(token) {
            let url = callback_url.for_request(token)?;
            match &callback_url.place {
                CallbackPlace::Params(pointer) => params = params.with_default(pointer, &Json::of(&url)),
                CallbackPlace::Query(name) => call.url = with_default_parameter(&call.url, name, &url)?,
            }
        }
        let (content_type, body) = match self.encoding {
            BodyFormat::Json => ("application/json", params.text().to_owned()),
            BodyFormat::Form => (
                "application/x-www-form-urlencoded",
                form::from_json(params.document().root(), encoding_rs::UTF_8, self.form_arrays),
            ),
        };
        call.body = body.into();
        call.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        if let Some((name, key)) = self.idempotency_header.clone().zip(key.or(values.request_id)) {
            let key = utf8_percent_encode(key, UNFIT_FOR_A_HEADER).to_string();
            call.headers
                .insert(name, key.try_into().or(Err("the idempotency key is not valid in a header"))?);
        }
        Ok(call)
    }

    fn chosen_task_id(&self, params: Option<&Json>) -> Option<TaskId> {
        let params = params.filter(|_| !self.task_id_param.is_unset())?;
        self.task_id_param.text(&params.document().root().into()).ok()?.map(Into::into)
    }

    /// The parts of an answer that `answer_fields` name, each in its own place.
    fn pick_answer(&self, body: &[u8]) -> Option<Blob> {
        let document = Document::parse(body).ok().filter(|_| !self.answer_fields.is_empty())?;
        let paths: Vec<_> = self.answer_fields.iter().map(Pointer::steps).collect();
        Some(Blob::new(pick(document.root(), &paths).as_ref().map_or("{}", Json::text).to_owned()))
    }

    /// The task that a complete answer names as created. The error says why it names none.
    pub fn read_task_id(&self, reply: &Reply) -> Result<TaskId, String> {
        let what = reply.describe();
        let (field, body) = match (reply.status, &reply.body) {
            (Some(200..=299), Some(body)) => (&self.task_id, body),
            (Some(400..=499), Some(body)) if !reply.is_rate_limit() => (&self.refusal_task_id, body),
            _ => return Err(what),
        };
        let found = Document::parse(body).map_err(|error| format!("its body is {error}"));
        let found = found.and_then(|document| field.text(&document.root().into()));
        match found {
            Ok(Some(task_id)) => Ok(task_id.into()),
            _ if reply.success().is_none() => Err(what),
            Ok(None) => Err(format!("{what}, but without a task id at {field}; see `submit.task_id`")),
            Err(why) => Err(format!("{what}, but {why}")),
        }
    }

    /// What the attempt that began at `at` has shown.
    pub fn read_reply(
        &self,
        at: Time,
        params: Option<&Json>,
        reply: &Reply,
        redaction: &Redaction,
    ) -> WithBlobs<SubmissionAnswer> {
        let mut answer = SubmissionAnswer {
            retry_after: if reply.is_rate_limit() {
                reply.asked_wait().map(|wait| wait.min(LONGEST_THROTTLE))
            } else {
                reply.retry_after
            },
            is_rate_limited: reply.is_rate_limit(),
            ..SubmissionAnswer::bare(Attempt { at, status: reply.status, end: reply.end }, "")
        };
        let mut blobs = Vec::new();
        match self
            .chosen_task_id(params.filter(|_| reply.success().is_some()))
            .map_or_else(|| self.read_task_id(reply), Ok)
        {
            Ok(task_id) => {
                answer.task_id = Some(task_id);
                blobs.extend(reply.success().and_then(|body| self.pick_answer(body)));
                answer.for_client = blobs.first().map(Blob::whole);
            }
            Err(cause) => {
                answer.cause = cause;
                match reply.body.as_deref().map(|body| self.keep(body, redaction)) {
                    Some(Ok(kept)) => blobs.extend(kept),
                    Some(Err(why)) => answer.cause += &format!(" (its body is left out, because {why})"),
                    None => {}
                }
                answer.body = blobs.first().map(Blob::whole);
            }
        }
        WithBlobs { value: answer, blobs }
    }

    /// An answer's body, redacted, if it is JSON.
    fn keep(&self, body: &[u8], redaction: &Redaction) -> Result<Option<Blob>, &'static str> {
        if body.len() > MAX_KEPT_ANSWER {
            return Err("it is over 256 KiB");
        }
        let Ok(document) = Document::parse(body) else { return Ok(None) };
        let root = document.root();
        if self.endpoint.is_repeated_in(&root.text().replace("\\/", "/")) {
            return Err("it repeats a credential");
        }
        Ok(Some(Blob::new(redaction.apply(root).unwrap_or_else(|| root.text().into()))))
    }
}
