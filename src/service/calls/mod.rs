//! Calls to providers: submitting requests, querying tasks and catching up, within the limits that they share.

pub mod cancels;
pub mod catch_up;
pub mod claims;
pub mod client;
pub mod queries;
pub mod requests;
pub mod submissions;
pub mod task_values;
pub mod throttles;
