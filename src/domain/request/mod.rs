//! A request to create a task, from before its first attempt until its task is known.
//!
//! A request and its task can lie in different partitions, so binding them takes three commits. The request
//! first stores a claim on the task's id, then the task is registered, and then the request records how that
//! went. A claim counts as due work, so a crash between the commits only delays the binding.

mod attempts;
mod claim;
mod fingerprint;
mod model;

pub use attempts::{ProviderCalls, RequestWork, SubmissionAnswer};
pub use claim::Claimed;
pub use fingerprint::RequestFingerprint;
pub use model::{Claim, Request, Round};

#[cfg(test)]
mod tests;
pub use model::StoredAnswer;
