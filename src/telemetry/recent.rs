//! The latest refusals and outcomes of this instance, in bounded memory.

use std::collections::{BTreeMap, VecDeque};

use crate::domain::notification::DeliveryOutcome;
use crate::domain::{Outcome, Time};

const MAX_REJECTIONS: usize = 200;
const MINUTES: u64 = 60;

pub const CALLBACK_SERIES: [&str; 4] = ["settled", "routine", "conflicts", "refused"];
/// These are in the order of [`DeliveryOutcome`].
pub const DELIVERY_SERIES: [&str; 3] = ["delivered", "failed", "dead"];

/// A refused callback. It holds no body and no secret.
#[derive(Clone)]
pub struct Rejection {
    /// This counts the instance's refusals.
    pub id: u64,
    pub at: Time,
    /// The source's name as the URL had it.
    pub source: String,
    pub status: u16,
    pub code: &'static str,
    pub detail: String,
}

/// A count for each series.
pub type Counts = [u64; 4];

/// The last hour by minute, oldest first, for each source or client.
pub type Activity = BTreeMap<String, Vec<Counts>>;

/// Each name has a ring of minutes with their numbers. Names come only from configs.
#[derive(Default)]
pub struct Hours(BTreeMap<String, [(u64, Counts); MINUTES as usize]>);

#[derive(Default)]
pub struct Recent {
    /// These are by source, with an empty name for all that the config does not have.
    rejections: BTreeMap<String, VecDeque<Rejection>>,
    rejected: u64,
    pub callbacks: Hours,
    pub deliveries: Hours,
}

impl Recent {
    pub fn accepted(&mut self, source: &str, outcome: Outcome, now: Time) {
        let series = match outcome {
            Outcome::Applied | Outcome::Superseded => 0,
            Outcome::Conflict => 2,
            _ => 1,
        };
        self.callbacks.count(source, series, now);
    }

    /// The source with the most refusals gives way, so that a flood hides no other's.
    pub fn refused(&mut self, source: &str, rejection: Rejection) {
        self.callbacks.count(source, 3, rejection.at);
        self.rejected += 1;
        self.rejections
            .entry(source.into())
            .or_default()
            .push_back(Rejection { id: self.rejected, ..rejection });
        if self.rejections.values().map(VecDeque::len).sum::<usize>() > MAX_REJECTIONS {
            self.rejections.values_mut().max_by_key(|own| own.len()).and_then(VecDeque::pop_front);
        }
    }

    pub fn attempted(&mut self, client: &str, outcome: DeliveryOutcome, now: Time) {
        self.deliveries.count(client, outcome as usize, now);
    }

    /// These are oldest first.
    pub fn rejections(&self) -> Vec<Rejection> {
        let mut all: Vec<_> = self.rejections.values().flatten().cloned().collect();
        all.sort_by_key(|rejection| rejection.id);
        all
    }
}

impl Hours {
    pub fn until(&self, now: Time) -> Activity {
        let current = now.millis() / 60_000;
        let hours = self.0.iter().map(|(name, ring)| {
            let minute = |number: u64| match ring[(number % MINUTES) as usize] {
                (stored, counts) if stored == number => counts,
                _ => Counts::default(),
            };
            (name.clone(), (current.saturating_sub(MINUTES - 1)..=current).map(minute).collect())
        });
        hours.collect()
    }

    fn count(&mut self, name: &str, series: usize, now: Time) {
        if !self.0.contains_key(name) {
            self.0.insert(name.into(), [Default::default(); MINUTES as usize]);
        }
        let number = now.millis() / 60_000;
        let Some(minute) = self.0.get_mut(name).map(|ring| &mut ring[(number % MINUTES) as usize]) else {
            return;
        };
        if minute.0 != number {
            *minute = (number, Counts::default());
        }
        minute.1[series] += 1;
    }
}

/// The start of a text from outside, with `…` if there was more.
pub fn clip(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}
