//! Tells a repeat of a request from a different request under the same id.

use crate::domain::fingerprint::{Fingerprint, Hasher};
use crate::domain::registration::Registration;
use crate::json::{Document, Json, Pointer};

/// Up to this many parameters are also hashed one by one, so that a refusal can name those that differ.
const MAX_NAMED_PARAMS: usize = 32;
const MAX_NAME_BYTES: usize = 64;

/// A hash of each value of a request, under its API name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestFingerprint {
    pub fields: Vec<(String, Fingerprint)>,
}

impl RequestFingerprint {
    pub fn new(params: Option<&Json>, metadata: Option<&Json>, registration: &Registration) -> Self {
        let of_text = |text: Option<&str>| Hasher::default().optional(text).fingerprint();
        let params = params.map(Json::document);
        let params = params.as_ref().map(Document::root);
        let deadline = registration.deadline.map(|deadline| deadline.canonical());
        let mut fields = vec![
            ("params".into(), Fingerprint::of_json(params)),
            ("owner".into(), of_text(registration.owner.as_deref())),
            ("kind".into(), of_text(registration.kind.as_deref())),
            (
                "metadata".into(),
                Fingerprint::of_json(metadata.map(Json::document).as_ref().map(Document::root)),
            ),
            ("deadline".into(), of_text(deadline.as_deref())),
        ];
        // A request that was stored before these two fields existed has to match its repeat.
        if let Some(reference) = &registration.reference {
            fields.push(("reference".into(), of_text(Some(reference))));
        }
        fields.extend(registration.expect.as_ref().map(|expect| ("expect".into(), expect.fingerprint())));
        let named: Vec<_> =
            params.iter().flat_map(|params| params.members()).take(MAX_NAMED_PARAMS + 1).collect();
        if named.len() <= MAX_NAMED_PARAMS && named.iter().all(|member| member.name.len() <= MAX_NAME_BYTES) {
            let each = named.iter().map(|member| {
                (Pointer::child("params", &member.name), Fingerprint::of_json(Some(member.value)))
            });
            fields.extend(each);
        }
        Self { fields }
    }

    /// The names of the values that differ.
    pub(super) fn differing(&self, other: &Self) -> Vec<String> {
        let only_in = |a: &Self, b: &Self| {
            a.fields
                .iter()
                .filter(|field| !b.fields.contains(field))
                .map(|(name, _)| name.clone())
                .collect::<Vec<_>>()
        };
        let mut names = [only_in(self, other), only_in(other, self)].concat();
        // The single parameters serve only to explain a difference in the whole.
        if !names.iter().any(|name| name == "params") {
            names.retain(|name| !name.starts_with("params/"));
        }
        names.sort();
        names.dedup();
        names
    }
}
