//! Every refusal, as RFC 9457 `application/problem+json`.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::{Refusal, named};
use crate::provider::ReceiveError;
use crate::schema::{BadRecord, Defect};
use crate::telemetry::clip;
use crate::txn::Error;
use crate::view::api_words;

named! {
    /// The stable name of a refusal.
    pub enum Code {
        UnknownSource = "unknown_source",
        BodyTooLarge = "body_too_large",
        BodyIncomplete = "body_incomplete",
        BodyTimeout = "body_timeout",
        BadSignature = "bad_signature",
        StaleTimestamp = "stale_timestamp",
        Unreadable = "unreadable",
        UnknownTask = "unknown_task",
        NotOwner = "not_owner",
        Unavailable = "unavailable",
        Unauthorized = "unauthorized",
        Forbidden = "forbidden",
        NotFound = "not_found",
        MethodNotAllowed = "method_not_allowed",
        Invalid = "invalid",
        ParametersDiffer = "parameters_differ",
        Taken = "taken",
        AlreadyResolved = "already_resolved",
        TaskChanged = "task_changed",
        NotRetryable = "not_retryable",
        ProviderUnavailable = "provider_unavailable",
        InUse = "in_use",
        NotPulling = "not_pulling",
        Damaged = "damaged",
        WrongAccount = "wrong_account",
        NotSupported = "not_supported",
        AlreadySettled = "already_settled",
        NotCancelable = "not_cancelable",
    }
}
api_words!(Code);

impl Code {
    pub fn status(self) -> StatusCode {
        match self {
            Self::BodyIncomplete => StatusCode::BAD_REQUEST,
            Self::BadSignature | Self::StaleTimestamp | Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::NotOwner | Self::WrongAccount | Self::Forbidden => StatusCode::FORBIDDEN,
            Self::UnknownSource | Self::UnknownTask | Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::BodyTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::ParametersDiffer
            | Self::Taken
            | Self::AlreadyResolved
            | Self::TaskChanged
            | Self::NotRetryable
            | Self::InUse
            | Self::NotSupported
            | Self::AlreadySettled
            | Self::NotCancelable
            | Self::NotPulling => StatusCode::CONFLICT,
            Self::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unreadable | Self::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Unavailable | Self::ProviderUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// Always `about:blank`; go by `code`.
    r#type: &'static str,
    title: &'static str,
    pub status: u16,
    pub code: Code,
    /// The cause, for people.
    pub detail: String,
    /// The conflict that was stored for a refused callback.
    #[serde(skip_serializing_if = "Option::is_none")]
    conflict_id: Option<String>,
    /// Whether the detail can name the store's hosts, paths and settings.
    #[serde(skip)]
    pub about_store: bool,
}

impl Problem {
    pub fn new(code: Code, detail: impl AsRef<str>) -> Self {
        let status = code.status();
        let detail = clip(detail.as_ref(), 1000);
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            code,
            detail,
            conflict_id: None,
            about_store: false,
        }
    }

    pub fn invalid(detail: impl AsRef<str>) -> Self {
        Self::new(Code::Invalid, detail)
    }

    pub fn viewer() -> Self {
        Self::new(Code::Forbidden, "this operator has the role `viewer`, and can change nothing")
    }

    pub fn with_conflict(self, conflict_id: Option<String>) -> Self {
        Self { conflict_id, ..self }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::BadRecord(BadRecord { defect: Defect::Damaged, .. }) => Code::Damaged,
            // A record that is newer than this instance can be served by another one.
            Error::Store(_) | Error::BadRecord(_) | Error::Changed | Error::Busy(_) => Code::Unavailable,
            Error::Refused(Refusal::InUse(_)) => Code::InUse,
            Error::Refused(Refusal::NotPulling) => Code::NotPulling,
            Error::Refused(Refusal::AlreadySettled) => Code::AlreadySettled,
            Error::Refused(Refusal::NotCancelable) => Code::NotCancelable,
            Error::Refused(Refusal::NotFound(_)) => Code::NotFound,
            Error::Refused(Refusal::Forbidden(_)) => Code::Forbidden,
            Error::Refused(Refusal::Invalid(_)) => Code::Invalid,
            Error::Refused(Refusal::Taken(_)) => Code::Taken,
            Error::Refused(Refusal::ParametersDiffer(_)) => Code::ParametersDiffer,
            Error::Refused(Refusal::AlreadyResolved) => Code::AlreadyResolved,
            Error::Refused(Refusal::TaskChanged(_) | Refusal::StaleEtag) => Code::TaskChanged,
            Error::Refused(Refusal::NotRetryable(_)) => Code::NotRetryable,
            Error::Refused(Refusal::ProviderUnavailable) => Code::ProviderUnavailable,
        };
        Self { about_store: matches!(error, Error::Store(_)), ..Self::new(code, error.to_string()) }
    }
}

impl From<ReceiveError> for Problem {
    fn from(error: ReceiveError) -> Self {
        let code = match error {
            ReceiveError::Stale { .. } => Code::StaleTimestamp,
            ReceiveError::WrongAccount => Code::WrongAccount,
            ReceiveError::TooLarge(_) => Code::BodyTooLarge,
            ReceiveError::NeedsKeys(_) | ReceiveError::KeysUnavailable => Code::Unavailable,
            _ => Code::BadSignature,
        };
        Self::new(code, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.code.status(), axum::Json(&self)).into_response();
        let mut set = |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(CONTENT_TYPE, "application/problem+json");
        match self.code {
            Code::Unavailable => set(RETRY_AFTER, "1"),
            Code::ProviderUnavailable => set(RETRY_AFTER, "5"),
            Code::Unauthorized => set(WWW_AUTHENTICATE, "Bearer"),
            _ => None,
        };
        response
    }
}
