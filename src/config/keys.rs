//! The keys of each table. Any other key is an error, and none of these may ever be dropped.

pub type Keys = &'static [&'static str];

pub const ROOT: Keys = &[
    "server",
    "store",
    "operators",
    "clients",
    "alerts",
    "sources",
    "include",
    "outbound",
    "templates",
    "encryption",
];
pub const INCLUDED: Keys = &["clients", "sources"];
pub const SERVER: Keys = &["ingress", "api", "watch", "drain_delay"];
pub const OUTBOUND: Keys = &["proxy", "no_proxy"];
pub const STORE: Keys = &[
    "url",
    "path",
    "prefix",
    "wait_replicas",
    "ca_file",
    "sentinel_username",
    "sentinel_password",
    "assume_synced",
    "schema",
];
pub const ENCRYPTION: Keys = &["keys"];
pub const OPERATOR: Keys = &["token", "role"];
pub const CLIENT: Keys =
    &["token", "sources", "owners", "notify", "pull", "subscribe", "progress", "manages"];
pub const SUBSCRIBE: Keys = &["tasks", "events"];
pub const PULL: Keys = &["lease", "retry"];
pub const NOTIFY: Keys = &["url", "secret", "timeout", "retry", "concurrency", "headers", "rate"];
pub const RETRY: Keys = &["attempts", "base", "cap", "budget"];
pub const SECRET: Keys = &["env", "file"];
#[rustfmt::skip]
pub const SOURCE: Keys = &[
    "preset", "secrets", "tolerance", "max_body", "unknown_task", "client", "forward", "park_for", "deadline",
    "retention", "remember", "compare", "allow", "on_conflict", "concurrency", "public_url", "body", "form_field",
    "type_header", "task_required", "redact", "signature", "handshake", "fields", "statuses", "kinds", "submit",
    "query", "journal", "journal_headers", "keep_ignored", "public_keys", "decrypt_keys", "keys_url", "account",
    "verify_token", "methods", "charset", "unwrap", "split", "ignore", "confirm", "answer", "owner_case",
    "kinds_share_ids", "on_deadline", "on_unclaimed", "catch_up", "charset_field",
    "callbacks", "cancel", "cancel_at_deadline",
];
pub const KIND: Keys = &[
    "events",
    "when",
    "ids",
    "id_prefix",
    "fields",
    "statuses",
    "compare",
    "allow",
    "deadline",
    "query",
    "registered_only",
    "submit",
    "cancel",
];
#[rustfmt::skip]
pub const SIGNATURE: Keys = &[
    "scheme", "header", "separator", "prefix", "signed", "algorithm", "encoding", "key_form", "timestamp_header",
    "timestamp_prefix", "id_header", "query", "field", "timestamp_query", "timestamp_field", "each_item",
    "account_header", "account_field", "account_claim", "claims", "certificate_header", "certificate_field",
    "certificate_urls", "redact", "or",
];
pub const UNWRAP: Keys =
    &["field", "encoding", "cipher", "key_form", "nonce", "associated_data", "keep_envelope"];
pub const ANSWER: Keys = &["body", "content_type", "events"];
pub const HANDSHAKE: Keys = &["event", "echo", "sign", "when", "token_query", "challenge_query"];
pub const FIELDS: Keys = &[
    "event_id",
    "event_type",
    "task_id",
    "status",
    "result",
    "error",
    "owner",
    "request_id",
    "occurred_at",
    "related_id",
];
pub const REDACT: Keys = &["at", "unless"];
pub const JOIN: Keys = &["join"];
pub const PART: Keys = &["at", "text", "first_of", "where", "unless", "if", "if_not", "after", "before"];
pub const STATUSES: Keys = &["pending", "running", "succeeded", "failed", "canceled", "hint"];
#[rustfmt::skip]
pub const SUBMIT: Keys = &[
    "url", "headers", "encoding", "idempotency_header", "task_id", "lookup_url", "timeout", "retry", "max_body",
    "base_url", "account", "oauth2", "form_arrays", "defaults", "callback_url", "idempotency_key", "key_lifetime",
    "kind", "refusal_task_id", "refusal_paths",
    "method", "auth", "answer_fields", "read_status", "task_id_param", "provider_paths",
];
pub const CANCEL: Keys = &[
    "url", "base_url", "account", "method", "body", "headers", "oauth2", "auth", "refusal", "timeout",
    "retry", "max_body",
];
pub const AUTH: Keys = &["scheme", "private_key", "serial"];
pub const CALLBACK_URL: Keys = &["query"];
pub const OAUTH2: Keys = &["token_url", "client_id", "client_secret", "scope", "client_auth"];
#[rustfmt::skip]
pub const CATCH_UP: Keys = &[
    "every", "overlap", "events", "url", "base_url", "account", "headers", "oauth2", "items", "time", "has_more",
    "next_url", "next_cursor", "last_event_cursor", "cursor_query", "timeout", "max_body", "method", "body", "auth",
];
#[rustfmt::skip]
pub const QUERY: Keys = &[
    "url", "base_url", "account", "headers", "status", "result", "error", "interval", "max_interval", "fetch_result",
    "rate", "timeout", "max_body", "oauth2", "lag", "fetch_error", "expires_at", "failure_url",
    "method", "body", "auth", "provider_paths",
];
