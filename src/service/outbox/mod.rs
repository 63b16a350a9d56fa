//! Everything that happens to a notification after the commit that created it.

pub mod hand_off;
pub mod notifications;
pub mod pauses;
pub mod pull;
pub mod push;
pub mod receipt;
pub mod replay;
