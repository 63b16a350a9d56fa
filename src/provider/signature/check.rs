//! One request under verification, and what every scheme needs to get from it.

use crate::provider::time::parse_time;
use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use hyper::Uri;
use smallvec::SmallVec;

use super::public_key::PublicKey;
use super::scheme::{Credentials, Location, Scheme};
use super::secret::SigningKey;
use crate::domain::Time;
use crate::json::{Document, Item, Json, Pointer, Value};
use crate::provider::body::BodyDecoder;
use crate::provider::error::ReceiveError;
use crate::provider::request::{IngressResponse, RawRequest};

/// Further signatures of one request are not tried with public keys, since each try hashes the body.
const MAX_PUBLIC_KEY_SIGNATURES: usize = 4;

pub type Result<T> = std::result::Result<T, ReceiveError>;

#[derive(Clone, Copy)]
pub struct Check<'a> {
    pub request: &'a RawRequest,
    /// The body, or the query of a GET.
    pub content: &'a Bytes,
    pub credentials: &'a Credentials,
    /// The keys that were fetched for this request, once they have been.
    pub fetched_keys: Option<&'a [PublicKey]>,
    pub decoder: &'a BodyDecoder,
    pub item_pointers: &'a [Pointer],
    pub now: Time,
    pub tolerance: Duration,
}

#[derive(Default)]
pub struct Verified<'a> {
    /// The secret that matched.
    pub secret: Option<&'a SigningKey>,
    /// The event id, where the signature covers one.
    pub id: Option<String>,
    /// The event, where the scheme has decrypted it.
    pub plaintext: Option<Vec<u8>>,
    /// The answer, where the scheme prescribes one.
    pub answer: Option<IngressResponse>,
    /// The address that has to be called to confirm a subscription.
    pub subscribe_url: Option<Uri>,
}

/// The values at the first of some places that has any.
pub struct Found<'a> {
    pub at: &'a Location,
    pub values: SmallVec<[Cow<'a, str>; 1]>,
}

impl<'a> Check<'a> {
    /// The body's fields, decoded by the same function that later reads them. A repeated name is refused.
    pub fn fields(&self) -> Result<Json> {
        let converted = self.decoder.to_json(self.content, self.request.method.as_str())?;
        match Document::parse(converted.as_ref().unwrap_or(self.content)) {
            Ok(document) if document.root().repeats_a_name() => Err(ReceiveError::RepeatedName),
            Ok(document) => Ok(document.root().into()),
            Err(_) => Err(ReceiveError::Malformed("the body".into(), "signature")),
        }
    }

    pub fn find<'b>(&self, places: &'b [Location], fields: Option<&Item>) -> Result<Found<'b>>
    where
        'a: 'b,
    {
        for at in places {
            let mut values: SmallVec<[Cow<str>; 1]> = match at {
                Location::Header(name) => self
                    .request
                    .headers
                    .get_all(name)
                    .iter()
                    .map(|value| String::from_utf8_lossy(value.as_bytes()))
                    .collect(),
                Location::Query(name) => self.request.parameter(name).collect(),
                Location::Field(path) => {
                    fields.and_then(|item| path.find(item)?.scalar()).map(Cow::from).into_iter().collect()
                }
            };
            values.retain(|value| !value.is_empty());
            if !values.is_empty() {
                return Ok(Found { at, values });
            }
        }
        Err(ReceiveError::Missing(places.first().map(Location::to_string).unwrap_or_default()))
    }

    /// The keys that a signature of this scheme may be by.
    pub fn public_keys(&self, scheme: &Scheme, fields: Option<&Item>) -> Result<Vec<&'a PublicKey>> {
        let Credentials { public_keys, key_address, .. } = self.credentials;
        let keys = match (self.fetched_keys, &key_address.fixed) {
            _ if !public_keys.is_empty() => public_keys,
            (Some(fetched), _) => fetched,
            (None, Some(url)) => return Err(ReceiveError::NeedsKeys(url.clone())),
            (None, None) => {
                let named = self.find(&key_address.named_at, fields)?;
                let foreign = || ReceiveError::ForeignAddress(named.at.to_string());
                return Err(key_address.allow(named.first()).map_or_else(foreign, ReceiveError::NeedsKeys));
            }
        };
        Ok(keys.iter().filter(|key| scheme.kind.key_types().contains(&key.key_type)).collect())
    }

    /// Whether one of the provider's public keys has signed `message`.
    pub fn is_signed(
        &self,
        scheme: &Scheme,
        fields: Option<&Item>,
        message: &[u8],
        offered: &[Vec<u8>],
    ) -> Result<bool> {
        let verifies = |key: &PublicKey, signature: &[u8]| {
            scheme.algorithms.iter().any(|algorithm| key.verifies(*algorithm, message, signature))
        };
        let keys = self.public_keys(scheme, fields)?;
        Ok(offered
            .iter()
            .take(MAX_PUBLIC_KEY_SIGNATURES)
            .any(|signature| keys.iter().any(|key| verifies(key, signature))))
    }

    /// The URLs that the provider may have called: the configured one, and that with the request's further path.
    pub fn urls(&self) -> Vec<String> {
        let urls = &self.credentials.public_urls;
        let suffix = &self.request.path_suffix;
        let longer = urls
            .iter()
            .filter(|_| !suffix.is_empty())
            .map(|url| [url.trim_end_matches('/'), suffix].concat());
        urls.iter().cloned().chain(longer).collect()
    }

    pub fn check_time(&self, signed_at: Time) -> Result<()> {
        let (gap, direction) = if signed_at < self.now {
            (self.now.since(signed_at), "past")
        } else {
            (signed_at.since(self.now), "future")
        };
        // Timestamps are cut to whole seconds, so a fraction is no ground for refusal.
        if Duration::from_secs(gap.as_secs()) > self.tolerance {
            return Err(ReceiveError::Stale { seconds: gap.as_secs(), direction });
        }
        Ok(())
    }

    pub fn check_account(&self, named: Option<&str>) -> Result<()> {
        if named.is_some() && named == self.credentials.account.as_deref() {
            Ok(())
        } else {
            Err(ReceiveError::WrongAccount)
        }
    }
}

impl Found<'_> {
    pub fn first(&self) -> &str {
        self.values.first().map_or("", |value| value)
    }

    pub fn entries(&self, scheme: &Scheme) -> impl Iterator<Item = &str> {
        self.values
            .iter()
            .flat_map(|value| value.split(scheme.separator.as_deref().unwrap_or("\n")))
            .map(str::trim)
    }

    /// The signatures among its entries. There is at least one.
    pub fn signatures(&self, scheme: &Scheme) -> Result<Vec<Vec<u8>>> {
        let decode = |entry: &str| {
            scheme
                .prefixes
                .iter()
                .find_map(|prefix| scheme.encoding.decode_exactly(entry.strip_prefix(prefix)?))
        };
        let offered: Vec<_> = self.entries(scheme).filter_map(decode).collect();
        if offered.is_empty() {
            Err(ReceiveError::Malformed(self.at.to_string(), "signature"))
        } else {
            Ok(offered)
        }
    }
}

/// Reads RFC 3339, seconds, or milliseconds where seconds would lie beyond the year 5000.
pub fn parse_timestamp(text: &str, at: &Location) -> Result<Time> {
    parse_time(text).ok_or_else(|| ReceiveError::Malformed(at.to_string(), "timestamp"))
}

/// The text of an object's member.
pub fn member(object: Value, name: &str) -> Option<String> {
    object
        .members()
        .find(|member| *member.name == *name.as_bytes() && !member.value.is_null())?
        .value
        .scalar()
}
