//! A provider, as its preset and the config describe it: how it signs, and how to read what it says.
//!
//! [`receive`] takes a callback through fixed stages, and a preset only chooses among their options:
//! verify ([`signature`]), decode ([`body`], [`form`]), unwrap ([`unwrap`]), split, map ([`mapping`]) and answer.

mod answers;
mod auth;
mod body;
mod callback_url;
mod caller;
mod cancel;
pub mod cipher;
mod compose;
mod decode;
mod endpoint;
mod error;
mod event_list;
mod field;
pub mod form;
mod imitate;
mod key_cache;
mod mapping;
mod notification;
pub mod oauth;
mod placeholder;
pub mod presets;
mod receive;
mod request;
pub mod signature;
mod source;
mod submit;
mod text;
mod time;
mod unwrap;
mod url;

pub use self::url::UrlTemplate;
pub use auth::{AuthScheme, Merchant, Signer};
pub use body::{BodyDecoder, BodyFormat};
pub use callback_url::{CallbackPlace, CallbackUrl, TOKEN_FORM};
pub use caller::{CallContext, Caller};
pub use cancel::CancelCall;
pub use cipher::Cipher;
pub use compose::Draft;
pub use endpoint::Endpoint;
pub use error::ReceiveError;
pub use event_list::{EventList, Paging};
pub use field::{Conditions, Field, Origin, Part, Path, Statuses, event_time};
pub use imitate::Imitation;
pub use key_cache::{KeyCache, Refresh, fetch_keys, plain_get};
pub use mapping::Event;
pub use notification::{NotifyEndpoint, Outgoing};
pub use placeholder::{Placeholder, Values};
pub use receive::{Batch, Decoded, Received};
pub use request::{IngressResponse, RawRequest};
pub use source::{
    AnswerFields, CallLimits, FieldMapping, FixedAnswer, Handshake, Kind, Query, QueryHandshake, Source,
    WithoutTask, is_credential,
};
pub use submit::{Sending, Submit};
pub use text::{BodyTemplate, TextTemplate};
pub use unwrap::{Unwrap, Wrapping};
