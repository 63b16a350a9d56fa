//! Reads what a query found, whether settlehook made it or a client did.

use super::field::{Field, unknown_status};
use super::source::Source;
use super::submit::Submit;
use crate::domain::Time;
use crate::domain::request::SubmissionAnswer;
use crate::domain::{Blob, MAX_ID, Named, Observation, State, Via, WithBlobs};
use crate::json::{Document, Json, Value};
use crate::outbound::Reply;
use smol_str::SmolStr;

impl Source {
    /// Reads a provider's answer to a query. The error says why the answer says nothing about the task.
    pub fn read_answer(
        &self,
        kind: Option<&str>,

        body: &[u8],
        now: Time,
    ) -> Result<WithBlobs<Observation>, String> {
        let fields = &self.mapping(kind).answer;
        let document = Document::parse(body).map_err(|error| error.to_string())?;
        let redacted = self.redaction.apply(document.root());
        let redacted = redacted.as_ref().and_then(|text| Document::parse(text.as_bytes()).ok());
        let root = redacted.as_ref().unwrap_or(&document).root();
        let root = &root.into();
        let (provider_status, state) = self.mapping(kind).statuses.read(&fields.status, root)?;
        let state = state.ok_or_else(|| unknown_status(&provider_status))?;
        let has_expired =
            fields.expires_at.time(root).is_some_and(|end| end + self.policy.rules(kind).lag < now);
        let (provider_status, state) = if has_expired && !state.is_terminal() {
            ("expired".into(), State::Canceled)
        } else {
            (provider_status, state)
        };
        Ok(self.queried(kind, provider_status, state, fields.result.value(root), fields.error.value(root)))
    }

    /// What the attempt to submit a task of `kind`, which began at `at`, has shown.
    pub fn read_submission(
        &self,
        submit: &Submit,
        kind: Option<&str>,
        at: Time,
        params: Option<&Json>,
        reply: &Reply,
    ) -> WithBlobs<SubmissionAnswer> {
        let mut answer = submit.read_reply(at, params, reply, &self.redaction);
        if let Some((task_id, body)) =
            answer.value.task_id.as_ref().zip(reply.success()).filter(|_| submit.reads_status)
            && let Ok(kind) = self.policy.kind_of(kind, Some(task_id))
            && let Ok(WithBlobs { value, blobs }) = self.read_answer(kind.as_deref(), body, at)
        {
            answer.value.observation = Some(value.into());
            answer.blobs.extend(blobs);
        }
        answer
    }

    /// Reads what a client that polls by itself reports. This gives `None` if `status` means nothing.
    ///
    /// The source's own word wins over a state of the same name, as it does in a callback.
    pub fn read_report(
        &self,
        kind: Option<&str>,
        status: String,
        result: Option<&Json>,
        error: Option<&Json>,
    ) -> Option<WithBlobs<Observation>> {
        let state = self
            .mapping(kind)
            .statuses
            .state(&status)
            .or_else(|| State::from_name(&status.trim().to_lowercase()))?;
        let [result, error] = [result, error].map(|json| json.map(Json::document));
        let [result, error] = [&result, &error].map(|document| document.as_ref().map(Document::root));
        (status.len() <= MAX_ID).then(|| self.queried(kind, status.into(), state, result, error))
    }

    fn queried(
        &self,
        kind: Option<&str>,
        provider_status: SmolStr,
        state: State,
        result: Option<Value>,
        error: Option<Value>,
    ) -> WithBlobs<Observation> {
        let mapping = self.mapping(kind);
        let redact = |field: &Field, value: Option<Value>| {
            self.redaction.apply_at(field.pointers(), value?).map(Blob::new)
        };
        let blobs = [redact(&mapping.result, result), redact(&mapping.error, error)];
        let documents = blobs.each_ref().map(|blob| Document::parse(&blob.as_ref()?.bytes).ok());
        let [result, error] =
            [0, 1].map(|n| documents[n].as_ref().map(Document::root).zip(blobs[n].as_ref().map(Blob::whole)));
        let observation =
            Observation::new(Via::Query, state, result, error, &self.policy.rules(kind).compare);
        WithBlobs {
            value: Observation { provider_status: Some(provider_status), ..observation },
            blobs: blobs.iter().flatten().cloned().collect(),
        }
    }
}
