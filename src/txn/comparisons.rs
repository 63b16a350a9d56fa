//! What a mutation asks about the content of payloads.
//!
//! Answering means reading, unpacking and comparing, which must not hold up a group commit. So a mutation that
//! asks something new is thrown away. Its caller makes the comparison, and has the mutation run again.

use std::sync::Arc;

use crate::domain::Expectation;
use crate::domain::Unmet;
use crate::domain::{Arrival, Fingerprint, Payload, Reading, WithBlobs};
use crate::json::Document;
use crate::json::{Json, Pointer, differences};
use crate::provider::{Event, Source};
use crate::schema::{BadRecord, Contents};

/// Reading a stored callback again takes its source's own keys and account.
pub trait SourceLookup: Send + Sync {
    /// The source as far as this instance knows it, without a look at the store.
    fn find(&self, name: &str) -> Option<Arc<Source>>;
}

#[derive(Clone, PartialEq)]
pub enum Comparison {
    Differ(Payload, Payload, Vec<Pointer>),
    Equal(Option<Payload>, Option<Payload>),
    ReadAs(Box<Arrival>, Option<String>),
    Unmet(Expectation, Payload),
}

#[derive(Clone)]
pub enum ComparisonResult {
    Yes,
    No,
    Reading(Box<Reading>),
    Unmet(Unmet),
}

impl ComparisonResult {
    pub fn holds(&self) -> bool {
        matches!(self, Self::Yes)
    }

    pub fn unmet(&self) -> Unmet {
        if let Self::Unmet(unmet) = self { unmet.clone() } else { Unmet::default() }
    }

    pub fn reading(&self) -> Option<Reading> {
        if let Self::Reading(reading) = self { Some(Reading::clone(reading)) } else { None }
    }
}

impl Comparison {
    pub fn payloads(&self) -> Vec<Payload> {
        match self {
            Self::Differ(a, b, _) => vec![*a, *b],
            Self::Equal(a, b) => a.iter().chain(b).copied().collect(),
            Self::Unmet(_, result) => vec![*result],
            Self::ReadAs(arrival, _) => arrival.body.into_iter().collect(),
        }
    }

    /// `source` is that of the record that is being changed.
    pub fn make(
        &self,
        contents: &Contents,
        sources: &dyn SourceLookup,
        source: &str,
    ) -> Result<WithBlobs<ComparisonResult>, BadRecord> {
        let is_so = match self {
            Self::Differ(a, b, compare) => {
                let sides = contents.json(Some(*a))?.zip(contents.json(Some(*b))?);
                sides.is_some_and(|(a, b)| {
                    !differences(a.document().root(), b.document().root(), compare).is_empty()
                })
            }
            Self::Equal(a, b) => {
                let fingerprint = |json: Option<Json>| {
                    Fingerprint::of_json(
                        json.as_ref().map(Json::document).as_ref().map(|document| document.root()),
                    )
                };
                fingerprint(contents.json(*a)?) == fingerprint(contents.json(*b)?)
            }
            Self::Unmet(expectation, result) => {
                let result = contents.json(Some(*result))?;
                let unmet =
                    expectation.unmet_by(result.as_ref().map(Json::document).as_ref().map(Document::root));
                return Ok(WithBlobs { value: ComparisonResult::Unmet(unmet), blobs: Vec::new() });
            }
            Self::ReadAs(arrival, kind) => {
                if let Some((source, body)) = sources.find(source).zip(arrival.body)
                    && let Some(WithBlobs { value: Event::Callback(callback), blobs }) =
                        source.read_again(arrival, contents.bytes(body)?).into_only_event()
                    && let Some(report) = callback.report()
                {
                    return Ok(WithBlobs {
                        value: ComparisonResult::Reading(report.read_as(kind.as_deref()).clone().into()),
                        blobs,
                    });
                }
                false
            }
        };
        Ok(WithBlobs {
            value: if is_so { ComparisonResult::Yes } else { ComparisonResult::No },
            blobs: Vec::new(),
        })
    }
}
