//! A source's runs through its provider's list of events, a page at a time.
//!
//! Each page is leased and recorded, so any instance can go on where another has stopped.

use std::time::Duration;

use super::fingerprint::Fingerprint;
use super::fingerprint::Hasher;
use super::named::named;
use super::refusal::Refusal;
use super::retry::{LEASE_MARGIN, backoff};
use super::time::Time;

/// With nothing read yet, a run without `since` begins this far back, and its overlap further.
const FIRST_WINDOW: Duration = Duration::from_secs(3600);
/// A page's lease leaves this long for storing its events.
const TIME_TO_STORE: Duration = Duration::from_secs(3);
/// A run fails when one page has failed this often. A rate limit is no failure.
const MAX_TRIES: u32 = 6;
/// A run fails when it has not ended within this time, whatever keeps it going.
const LONGEST_RUN: Duration = Duration::from_secs(86_400);
const FIRST_GAP: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_secs(30);
/// A scheduled run leaves the result of the last one in view for this long.
const RESULT_STAYS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct CatchingUp {
    pub every: Option<Duration>,
    /// Each window begins this long before the last one ended, since a provider can list an event late.
    pub overlap: Duration,
    pub timeout: Duration,
    /// The least time from one page to the next.
    pub page_gap: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CatchUp {
    /// The latest run.
    pub run: Option<Run>,
    /// Runs have read everything up to this time, without a gap.
    pub covered_until: Option<Time>,
    /// When the last scheduled run began.
    pub scheduled_at: Option<Time>,
    /// While `run` is a dry run, this is the latest one that was real.
    pub before_preview: Option<Run>,
    pub expires_at: Time,
}

named! {
    #[derive(Default)]
    pub enum RunState {
        #[default]
        Running = "running",
        Done = "done",
        Failed = "failed",
        Stopped = "stopped",
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// This counts the source's runs from 1.
    pub number: u32,
    pub state: RunState,
    pub since: Time,
    pub until: Time,
    pub is_dry: bool,
    /// The operator who asked for it. A scheduled run has none.
    pub by: Option<String>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    /// The number of pages that are done.
    pub pages: u32,
    /// Where the next page is, in the provider's terms. The first page needs nothing.
    pub position: Option<String>,
    /// When the next page is due, or when the lease on it ends.
    pub due: Time,
    pub failed_tries: u32,
    pub tally: Tally,
    /// Why it failed, or why its last call did.
    pub error: Option<String>,
    /// A hash of an earlier page's position. It is renewed at page 1, 2, 4 and so on, so a list that goes in a circle
    /// meets it again within twice the circle's length.
    pub checkpoint: Option<Fingerprint>,
}

/// What came of some events.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    /// The number of events for each outcome.
    pub outcomes: Vec<(String, u64)>,
    /// The times of the earliest and the latest event.
    pub span: Option<(Time, Time)>,
}

/// What an operator asks for.
#[derive(Clone, Debug, Default)]
pub struct RunRequest {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub is_dry: bool,
    pub by: Option<String>,
}

/// How the work on one page ended.
#[derive(Clone, Debug)]
pub enum PageResult {
    /// All its events are stored. `next` is the position of the next page, if there is one.
    Stored {
        tally: Tally,
        next: Option<String>,
    },
    RateLimited,
    /// Another try may succeed.
    Failed(String),
    /// No try can succeed.
    Refused(String),
}

impl CatchingUp {
    /// Whether a source's moment in the interval lies after `since` and not after `until`. Each source has its own
    /// random `turn`, so that the runs of many are spread evenly.
    pub fn has_turn_between(&self, turn: u32, since: Time, until: Time) -> bool {
        self.every.is_some_and(|every| {
            let interval = |at: Time| (u128::from(at.millis()) + u128::from(turn)) / every.as_millis().max(1);
            interval(until) > interval(since)
        })
    }
}

impl Tally {
    pub fn fetched(&self) -> u64 {
        self.outcomes.iter().map(|(_, count)| count).sum()
    }

    pub fn count(&mut self, outcome: &str, number: u64) {
        match self.outcomes.iter_mut().find(|(known, _)| known == outcome) {
            Some((_, count)) => *count = count.saturating_add(number),
            None => self.outcomes.push((outcome.into(), number)),
        }
    }

    pub fn include(&mut self, at: Time) {
        self.span = Some(self.span.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
    }
}

impl Run {
    fn given_way(self) -> Self {
        Self { state: if self.state == RunState::Running { RunState::Stopped } else { self.state }, ..self }
    }

    fn go_on_to(&mut self, position: Option<&str>) -> RunState {
        let Some(position) = position.map(|position| Hasher::default().text(position).fingerprint()) else {
            return RunState::Done;
        };
        if self.checkpoint == Some(position) {
            self.error =
                Some("the provider's pages go in a circle; see the keys that lead to the next page".into());
            return RunState::Failed;
        } else if self.pages.is_power_of_two() {
            self.checkpoint = Some(position);
        }
        RunState::Running
    }

    /// How much of its window it has read, from 0 to 1, as far as the times of the events tell.
    pub fn progress(&self) -> f64 {
        match self.tally.span {
            _ if self.state == RunState::Done => 1.0,
            Some((first, last)) => last.since(first).div_duration_f64(self.until.since(self.since)).min(0.99),
            None => 0.0,
        }
    }
}

impl CatchUp {
    /// A dry run reads nothing in, so it says nothing about whether the source has caught up.
    pub fn latest_real(&self) -> Option<&Run> {
        self.run.as_ref().filter(|run| !run.is_dry).or(self.before_preview.as_ref())
    }

    /// When a worker next has something to do.
    pub fn due(&self) -> Option<Time> {
        self.running().map(|run| run.due)
    }

    /// Begins a run. An operator's takes the place of a scheduled one, whose window the next one covers.
    ///
    /// Events older than `retention` are never read, because nothing would show them to be duplicates.
    pub fn start(
        &mut self,
        request: &RunRequest,
        settings: CatchingUp,
        retention: Duration,
        now: Time,
    ) -> Result<(), Refusal> {
        let oldest = now.minus(retention);
        if request.since.is_some_and(|since| since < oldest) {
            return Err(Refusal::Invalid(format!(
                "`since` lies beyond the source's `retention`, so events could be told twice; the earliest is {oldest}"
            )));
        }
        let covered_until = self.covered_until.unwrap_or(now.minus(FIRST_WINDOW)).min(now);
        let since = request.since.unwrap_or(covered_until.minus(settings.overlap).max(oldest));
        let until = request.until.unwrap_or(now).min(now);
        if since >= until {
            return Err(Refusal::invalid("`since` must lie in the past, and before `until`"));
        }
        if let Some(run) = self.running().filter(|run| run.by.is_some()) {
            let is_repeat = request.since == Some(run.since)
                && request.until.is_none_or(|until| until == run.until)
                && request.is_dry == run.is_dry;
            return if is_repeat {
                Ok(())
            } else {
                Err(Refusal::InUse("another catch-up of this source is running"))
            };
        }
        if request.since.is_none() && !request.is_dry {
            self.covered_until = Some(covered_until);
        }
        self.before_preview = self.latest_real().filter(|_| request.is_dry).cloned().map(Run::given_way);
        self.run = Some(Run {
            number: self.run.as_ref().map_or(1, |last| last.number.wrapping_add(1)),
            since,
            until,
            is_dry: request.is_dry,
            by: request.by.clone(),
            started_at: now,
            // The run that gives way may still be reading a page.
            due: self.due().unwrap_or(now),
            ..Run::default()
        });
        Ok(())
    }

    /// Begins a scheduled run if one is due, and says when to ask again.
    pub fn start_scheduled(
        &mut self,
        settings: CatchingUp,
        every: Duration,
        retention: Duration,
        now: Time,
    ) -> Time {
        let in_view = every.min(RESULT_STAYS);
        let past = |time: Option<Time>| time.filter(|time| *time <= now);
        let after_last = past(self.run.as_ref().and_then(|run| run.ended_at)).map(|ended| ended + in_view);
        let due = past(self.scheduled_at).map(|began| began + every).max(after_last).unwrap_or(now);
        if due > now {
            return due;
        } else if self.running().is_some()
            || self.start(&RunRequest::default(), settings, retention, now).is_err()
        {
            return now + in_view;
        }
        self.scheduled_at = Some(now);
        now + every
    }

    /// Ends the run that is under way, if one is. What it has stored stays.
    pub fn stop(&mut self, now: Time) {
        if let Some(run) = self.run.as_mut().filter(|run| run.state == RunState::Running) {
            (run.state, run.ended_at) = (RunState::Stopped, Some(now));
        }
    }

    /// Leases the next page, if it is due.
    pub fn begin_page(&mut self, settings: CatchingUp, now: Time) -> Option<Run> {
        let run = self.run.as_mut().filter(|run| run.state == RunState::Running && run.due <= now)?;
        run.due = now + settings.timeout + TIME_TO_STORE + LEASE_MARGIN;
        Some(run.clone())
    }

    /// Records the page that `leased` stood at. It counts even if the lease has run out, unless the run has moved on.
    pub fn end_page(
        &mut self,
        leased: &Run,
        result: &PageResult,
        page_gap: Duration,
        jitter: f64,
        now: Time,
    ) {
        let Some(run) = self.run.as_mut().filter(|run| run.state == RunState::Running) else { return };
        if (run.number, run.pages) != (leased.number, leased.pages) {
            if run.due == leased.due {
                run.due = now;
            }
            return;
        }
        run.due = now + page_gap;
        run.state = match result {
            PageResult::Stored { tally, next } => {
                tally.outcomes.iter().for_each(|(outcome, count)| run.tally.count(outcome, *count));
                tally
                    .span
                    .iter()
                    .flat_map(|(first, last)| [*first, *last])
                    .for_each(|at| run.tally.include(at));
                run.pages = run.pages.saturating_add(1);
                run.position.clone_from(next);
                run.failed_tries = 0;
                run.error = None;
                run.go_on_to(next.as_deref())
            }
            PageResult::RateLimited => {
                run.error = Some("it waits for the provider's rate limit".into());
                RunState::Running
            }
            PageResult::Failed(why) | PageResult::Refused(why) => {
                run.failed_tries = run.failed_tries.saturating_add(1);
                run.error = Some(why.clone());
                run.due = now + backoff(FIRST_GAP, LONGEST_GAP, run.failed_tries, jitter);
                let may_succeed = matches!(result, PageResult::Failed(_)) && run.failed_tries < MAX_TRIES;
                if may_succeed { RunState::Running } else { RunState::Failed }
            }
        };
        if run.state == RunState::Running && now.since(run.started_at) > LONGEST_RUN {
            (run.state, run.error) =
                (RunState::Failed, Some("it has not ended within a day; read a shorter window".into()));
        }
        if run.state != RunState::Running {
            run.ended_at = Some(now);
        }
        // A window that begins later leaves a gap, unless the gap is too old to be read.
        let closes_gap = |covered: &Time| run.since <= *covered || run.by.is_none();
        if run.state == RunState::Done && !run.is_dry {
            self.covered_until = self
                .covered_until
                .map(|covered| if closes_gap(&covered) { covered.max(run.until) } else { covered });
        }
    }

    /// Keeps the state for `remember` after its last run began, and at least as long as a run could go back.
    pub fn renew_expiry(&mut self, remember: Duration, retention: Duration, now: Time) {
        let last_start = self.run.as_ref().map_or(now, |run| run.started_at);
        self.expires_at = last_start + remember.max(retention + Duration::from_secs(86_400));
    }

    fn running(&self) -> Option<&Run> {
        self.run.as_ref().filter(|run| run.state == RunState::Running)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const RETENTION: Duration = Duration::from_secs(600 * 60);
    const SETTINGS: CatchingUp = CatchingUp {
        page_gap: Duration::ZERO,
        every: None,
        overlap: Duration::from_secs(600),
        timeout: MINUTE,
    };

    fn at(minutes: u64) -> Time {
        Time::from_millis(minutes * 60_000)
    }

    fn last_page() -> PageResult {
        PageResult::Stored { tally: Tally::default(), next: None }
    }

    /// Makes a scheduled run of one page, and gives its window.
    fn scheduled(state: &mut CatchUp, now: u64, result: &PageResult) -> (Time, Time) {
        state.start_scheduled(SETTINGS, 15 * MINUTE, RETENTION, at(now));
        let run = state.begin_page(SETTINGS, at(now)).unwrap();
        state.end_page(&run, result, Duration::ZERO, 0.0, at(now));
        (run.since, run.until)
    }

    #[test]
    fn windows_overlap_and_the_next_one_covers_a_run_that_failed() {
        let mut state = CatchUp::default();
        let refused = PageResult::Refused("401".into());
        assert_eq!(scheduled(&mut state, 1000, &refused), (at(930), at(1000)));
        assert_eq!(scheduled(&mut state, 1015, &last_page()), (at(930), at(1015)));
        assert_eq!(state.start_scheduled(SETTINGS, 15 * MINUTE, RETENTION, at(1020)), at(1030));
        assert_eq!(scheduled(&mut state, 1300, &last_page()), (at(1005), at(1300)));
        assert_eq!(scheduled(&mut state, 9000, &last_page()), (at(8400), at(9000)));
        assert_eq!(scheduled(&mut state, 9015, &last_page()), (at(8990), at(9015)));
    }

    #[test]
    fn neither_a_dry_run_nor_a_later_window_moves_the_schedule_on() {
        for (since, is_dry) in [(900, true), (1100, false)] {
            let mut state = CatchUp::default();
            scheduled(&mut state, 1000, &last_page());
            let request = RunRequest { since: Some(at(since)), until: None, is_dry, by: Some("ops".into()) };
            state.start(&request, SETTINGS, RETENTION, at(1200)).unwrap();
            let run = state.begin_page(SETTINGS, at(1200)).unwrap();
            state.end_page(&run, &last_page(), Duration::ZERO, 0.0, at(1200));
            assert_eq!(scheduled(&mut state, 1201, &last_page()).0, at(990));
        }
    }

    #[test]
    fn each_source_has_one_turn_in_an_interval() {
        let settings = CatchingUp { every: Some(15 * MINUTE), ..SETTINGS };
        for (turn, minute) in [(0, 14), (300_000, 9), (u32::MAX, 12)] {
            let turns = (0..15).filter(|n| settings.has_turn_between(turn, at(*n), at(n + 1)));
            assert_eq!(turns.collect::<Vec<_>>(), [minute]);
        }
    }

    #[test]
    fn one_worker_holds_a_page_and_a_page_counts_once() {
        let mut state = CatchUp::default();
        state.start(&RunRequest::default(), SETTINGS, RETENTION, at(1000)).unwrap();
        let slow = state.begin_page(SETTINGS, at(1000)).unwrap();
        assert_eq!(state.begin_page(SETTINGS, at(1001)), None);
        let second = state.begin_page(SETTINGS, at(1002)).unwrap();
        let tally = Tally { outcomes: vec![("applied".into(), 3)], span: None };
        for leased in [slow, second] {
            state.end_page(
                &leased,
                &PageResult::Stored { tally: tally.clone(), next: Some("a".into()) },
                Duration::ZERO,
                0.0,
                at(1002),
            );
        }
        assert_eq!(
            state.run.map(|run| (run.pages, run.tally.fetched(), run.state)),
            Some((1, 3, RunState::Running))
        );
    }
}
