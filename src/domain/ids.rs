//! A type for each kind of id, so that two of them cannot be swapped.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use smol_str::SmolStr;

use super::fingerprint::Fingerprint;

/// The longest id, owner, note or status word that is accepted, in bytes.
pub const MAX_ID: usize = 4096;

macro_rules! text_ids {
    ($($(#[$doc:meta])* $name:ident,)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(SmolStr);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }



        impl From<SmolStr> for $name {
            fn from(text: SmolStr) -> Self {
                Self(text)
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )+};
}

text_ids! {
    /// The name of a source, from the config or made at run time.
    SourceName,
    /// The name of a client in the config.
    ClientName,
    /// The provider's id of a task.
    TaskId,
    /// The client's id of a request to create a task.
    RequestId,
    /// The provider's id of an event, or a hash of its body if it has none.
    EventId,
}

macro_rules! hashed_ids {
    ($($name:ident),+) => {$(
        /// This id is unique within one record. The API joins it to the record's key.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Fingerprint);
    )+};
}

hashed_ids!(BlobId, CallbackId, ConflictId, NotificationId);

impl SourceName {
    /// The part in front of the first dot, which for a stored source is the name of its template.
    pub fn template(&self) -> &str {
        self.split('.').next().unwrap_or_default()
    }
}
