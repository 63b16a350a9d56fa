//! The sources that were made from templates. Their values are never shown.

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::stored_source::StoredSource;
use crate::domain::{SourceName, Time};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Source)]
pub struct SourceView {
    pub name: String,
    pub template: String,
    pub created_at: Time,
    pub updated_at: Time,
    /// Why the instance that answers cannot use it. Its hook then answers 503.
    pub error: Option<String>,
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Reencrypted)]
#[serde(rename_all = "camelCase")]
pub struct ReencryptedView {
    pub moved: u64,
    /// Those that had the first key already.
    pub unchanged: u64,
    /// The names of the sources that no key decrypts.
    pub undecryptable: Vec<String>,
    /// A hash that names the key which the sources were moved to.
    pub key_id: Option<String>,
}

impl SourceView {
    pub fn new(name: &SourceName, stored: &StoredSource, error: Option<String>) -> Self {
        let StoredSource { created_at, updated_at, .. } = *stored;
        Self { name: name.to_string(), template: name.template().into(), created_at, updated_at, error }
    }
}
