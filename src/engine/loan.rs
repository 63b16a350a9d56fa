//! A result is stored once. Its notification leaves it out, and borrows the task's when it is sent.
//!
//! Before a task lets go of a result that it has lent, it writes it into the notification. So the
//! body is always the same bytes, and a task expires whether or not its notification was delivered.

use super::record::{Case, Record};
use super::tx::{Held, Tx};
use crate::domain::{Json, Notification, Payload, Print, Refusal, Shelf, Step, Task};
use crate::store::Key;

/// A smaller result costs less twice than the read of its task would.
pub const MIN_LENT: usize = 256;

/// A task's result, and the notification that relies on it.
pub struct Loan {
    borrower: Print,
    result: Option<Payload>,
}

impl Loan {
    pub fn of(record: &mut impl Case) -> Option<Self> {
        let settlement = record.settlement()?;
        Some(Self { borrower: settlement.lent_to?, result: settlement.outcome.result.clone() })
    }
}

/// The body of a notification that borrows `result`.
pub fn complete(body: &Json, result: &Json) -> Step<Json> {
    body.with_member(&["data", "result"], result).ok_or(Refusal::Damaged.into())
}

impl Tx<'_> {
    pub(super) fn body_of(&self, held: &Held<Notification>) -> Step<Json> {
        let body = self.shelf(held.key).open(&held.record.body)?.ok_or(Refusal::Damaged)?;
        if !held.record.borrows {
            return Ok(body);
        }
        let lender = Key { tag: Task::TAG, part: None, ..held.key };
        let settlement = self.load::<Task>(lender)?.and_then(|task| task.record.settlement);
        let Some(settlement) = settlement.filter(|settlement| settlement.lent_to == held.key.part) else {
            // The task has repaid the loan since the notification was read.
            self.trail.stale.set(true);
            return Err(Refusal::Damaged.into());
        };
        complete(&body, &self.shelf(lender).open(&settlement.outcome.result)?.ok_or(Refusal::Damaged)?)
    }

    pub(super) fn repay(&mut self, lender: Key, Loan { borrower, result }: Loan) -> Step<()> {
        let key = lender.beside(Notification::TAG, borrower);
        let Some(mut held) = self.load::<Notification>(key)?.filter(|held| held.record.borrows) else {
            return Ok(());
        };
        let (body, result) = (self.shelf(key).open(&held.record.body), self.shelf(lender).open(&result));
        let (body, result) = body?.zip(result?).ok_or(Refusal::Damaged)?;
        (held.record.body, held.record.borrows) = (Some(Payload::Inline(complete(&body, &result)?)), false);
        self.save(held)
    }
}
