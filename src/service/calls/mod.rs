//! Calls to providers: submitting requests, querying tasks and catching up, within the limits that they share.

pub mod catch_up;
pub mod claims;
pub mod client;
pub mod queries;
pub mod requests;
pub mod submissions;
pub mod throttles;
