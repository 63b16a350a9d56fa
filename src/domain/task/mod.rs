//! A task, and the rules that change it.
//!
//! The methods are split by who acts: [`receive`] and [`apply`] for observations, [`register`] for the
//! client, [`resolve`] for operators, [`poll`] for the poller and [`timers`] for the clock.
//! All of them change the outcome through [`settle`], and [`expect`] checks each success first.

mod apply;
mod cancel;
mod expect;
mod hint;
mod history;
mod model;
mod park;
mod poll;
mod receive;
mod register;
mod resolve;
mod settle;
mod timers;

pub use apply::Applied;
pub use history::{History, HistoryEntry};
pub use model::{
    DeadlineState, Erasure, HintState, KindList, Parked, ParkedBody, PollState, RegistrationStatus,
    ResultState, Settlement, Task,
};
pub use park::MAX_PARKED;
pub use poll::{QueryLease, QueryQueue};
pub(super) use receive::TaskVerdict;
pub use register::{Binding, Created};
pub use resolve::SetResult;

#[cfg(test)]
mod tests;
pub use cancel::{CancelAnswer, CancelLease};
pub use model::{Cancel, CancelState};
