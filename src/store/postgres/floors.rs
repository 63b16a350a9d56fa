//! Remembers where each queue begins, so that reads need not pass over its deleted entries.
//!
//! PostgreSQL keeps deleted rows for as long as any older transaction is open, such as the application's or a
//! backup's. Each read from a queue's start then walks over all of them. While that is slow, reads begin at the
//! queue's floor: a time before which it had no entry. An entry that is added before its floor is found by the next
//! read from the start, so it is late but never lost.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::domain::Time;

/// Floors are used only while finding the heads of all queues from their starts takes longer than this.
const SLOW: Duration = Duration::from_millis(100);
/// Reads from the start then take one part in this many of the time.
const SHARE: u32 = 20;
/// A floor stays this far behind the present, so that it is below the entries that are being committed.
const MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Floors {
    pub by_name: HashMap<String, Time>,
    /// The floor of a queue that was empty.
    pub other: Time,
    /// While floors are used, this is when to read from the start again.
    valid_until: Option<Instant>,
}

impl Floors {
    pub fn of(&self, queue: &str) -> Time {
        self.by_name.get(queue).copied().unwrap_or(self.other)
    }

    /// The floors for the next read of all heads. While one such read starts from none, the others keep theirs.
    pub fn for_next_read(&mut self) -> Self {
        match &mut self.valid_until {
            Some(until) if *until > Instant::now() => return self.clone(),
            Some(until) => *until = Instant::now() + SLOW * SHARE,
            None => {}
        }
        Self::default()
    }

    /// Takes in the heads that a read found, which began at `began` with the floors `used`.
    pub fn learn(&mut self, used: &Self, heads: &[(String, Time)], began: Time, took: Duration) {
        let valid_until = match used.valid_until {
            Some(_) => self.valid_until,
            None => (took > SLOW).then(|| Instant::now() + took * SHARE),
        };
        let other = began.minus(MARGIN);
        *self = match valid_until {
            None => Self::default(),
            Some(_) => {
                let earlier = heads.iter().filter(|(_, head)| *head < other);
                Self { by_name: earlier.cloned().collect(), other, valid_until }
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn floors_hold_only_while_reads_from_the_start_are_slow() {
        let at = |seconds: u64| Time::from_millis(seconds * 1000);
        let heads = [("behind".to_owned(), at(10)), ("ahead".to_owned(), at(900))];
        let mut floors = Floors::default();
        floors.learn(&Floors::default(), &heads, at(100), Duration::from_secs(1));
        assert_eq!(["behind", "ahead", "empty"].map(|queue| floors.of(queue)), [at(10), at(95), at(95)]);

        let used = floors.for_next_read();
        floors.learn(&used, &[], at(101), Duration::ZERO);
        assert_eq!(floors.of("behind"), at(96));

        tokio::time::advance(Duration::from_secs(21)).await;
        let used = floors.for_next_read();
        assert_eq!((used.of("behind"), floors.for_next_read().of("behind")), (at(0), at(96)));
        floors.learn(&used, &heads, at(122), Duration::ZERO);
        assert_eq!(floors.of("empty"), at(0));
    }
}
