//! Prometheus metrics. Every label is a word of ours or a name from the config.

use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::encoding::{EncodeLabelValue, LabelValueEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use smol_str::SmolStr;
use std::collections::BTreeSet;

use super::limits::{Limit, LimitLog};
use super::recent::{Activity, Recent, Rejection};
use crate::domain::notification::DeliveryOutcome;
use crate::domain::{Named, Outcome, Time};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    callbacks: Counters,
    refusals: Counters,
    deliveries: Counters,
    queries: Counters,
    submissions: Counters,
    rate_limits: Counters,
    wrong_tokens: Family<[(&'static str, &'static str); 1], Counter>,
    limits: Counters,
    limit_log: Mutex<LimitLog>,
    acknowledgement: Histogram,
    commit: Histogram,
    reload_failed: Gauge,
    recent: Mutex<Recent>,
    /// The names in the config that hold a dot. Any other such name is that of a stored source.
    dotted_names: ArcSwap<BTreeSet<String>>,
}

/// Counters by a name and a word.
struct Counters {
    labels: [&'static str; 2],
    family: Family<[(&'static str, Label); 2], Counter>,
}

/// A label's value, which is looked up for every callback without an allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Label(SmolStr);

impl EncodeLabelValue for Label {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> std::fmt::Result {
        EncodeLabelValue::encode(&self.0.as_str(), encoder)
    }
}

impl Counters {
    fn new(registry: &mut Registry, name: &str, help: &str, labels: [&'static str; 2]) -> Self {
        let family = Family::default();
        registry.register(name, help, family.clone());
        Self { labels, family }
    }

    fn add(&self, name: &str, word: &'static str) {
        let [name_label, word_label] = self.labels;
        self.family
            .get_or_create(&[
                (name_label, Label(name.into())),
                (word_label, Label(SmolStr::new_static(word))),
            ])
            .inc();
    }
}

/// Values that are read from the store for one scrape.
pub struct Gauges(Registry);

impl Default for Gauges {
    fn default() -> Self {
        Self(Registry::with_prefix("settlehook"))
    }
}

impl Gauges {
    pub fn add(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
        }
        self.0.register(name, help, family);
    }

    pub fn add_one(&mut self, name: &str, help: &str, value: u64) {
        let gauge: Gauge = Gauge::default();
        gauge.set(value.try_into().unwrap_or(i64::MAX));
        self.0.register(name, help, gauge);
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("settlehook");
        let mut latency = |name: &str, help: &str| {
            let histogram = Histogram::new(exponential_buckets(0.000_25, 2.0, 15));
            registry.register(name, help, histogram.clone());
            histogram
        };
        let acknowledgement = latency("acknowledgement_seconds", "Time from a callback's headers to its 200");
        let commit = latency("commit_seconds", "Time that the store takes for one group commit");
        let reload_failed = Gauge::default();
        registry.register(
            "config_reload_failed",
            "1 if the latest reload failed, so that an older config is in use",
            reload_failed.clone(),
        );
        let wrong_tokens = Family::default();
        registry.register("wrong_tokens", "Requests with a token that is nobody's", wrong_tokens.clone());
        let mut counters = |name, help, labels| Counters::new(&mut registry, name, help, labels);
        Self {
            callbacks: counters("callbacks", "Callbacks answered 200", ["source", "outcome"]),
            refusals: counters("refusals", "Callbacks refused", ["source", "code"]),
            deliveries: counters("deliveries", "Attempts to deliver a notification", ["client", "outcome"]),
            queries: counters("queries", "Queries to a provider", ["source", "outcome"]),
            submissions: counters("submissions", "Attempts to submit a request", ["source", "end"]),
            rate_limits: counters(
                "rate_limits",
                "Calls that met a provider's rate limit",
                ["source", "calls"],
            ),
            limits: counters(
                "limits_reached",
                "Times that a shared resource was at its bound",
                ["name", "limit"],
            ),
            limit_log: Mutex::default(),
            wrong_tokens,
            acknowledgement,
            commit,
            reload_failed,
            registry,
            recent: Mutex::default(),
            dotted_names: ArcSwap::default(),
        }
    }
}

impl Metrics {
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    pub fn set_configured_names<'a>(&self, names: impl Iterator<Item = &'a str>) {
        self.dotted_names
            .store(names.filter(|name| name.contains('.')).map(String::from).collect::<BTreeSet<_>>().into());
    }

    /// Stored sources are counted under their template, because there can be thousands of them.
    fn label<'a>(&self, name: &'a str) -> &'a str {
        name.split_once('.')
            .filter(|_| !self.dotted_names.load().contains(name))
            .map_or(name, |(template, _)| template)
    }

    /// `name` is the source, client or port that met the limit, or empty.
    pub fn limit_reached(&self, limit: Limit, name: &str) {
        let name = self.label(name);
        self.limits.add(name, limit.name());
        self.limit_log.lock().note(limit, name);
    }

    /// `place` is `v1`, `admin` or `console`.
    pub fn wrong_token(&self, place: &'static str) {
        self.wrong_tokens.get_or_create(&[("place", place)]).inc();
        self.limit_log.lock().note_wrong_token(place);
    }

    pub fn callback(&self, source: &str, outcome: Outcome, took: Duration, now: Time) {
        let source = self.label(source);
        self.callbacks.add(source, outcome.name());
        self.acknowledgement.observe(took.as_secs_f64());
        self.recent.lock().accepted(source, outcome, now);
    }

    /// A source that is not `configured` gets an empty label.
    pub fn refusal(&self, rejection: Rejection, configured: bool) {
        let source = if configured { self.label(&rejection.source).to_owned() } else { String::new() };
        self.refusals.add(&source, rejection.code);
        self.recent.lock().refused(&source, rejection);
    }

    pub fn set_reload_failed(&self, has_failed: bool) {
        self.reload_failed.set(has_failed.into());
    }

    pub fn has_reload_failed(&self) -> bool {
        self.reload_failed.get() == 1
    }

    pub fn committed(&self, took: Duration) {
        self.commit.observe(took.as_secs_f64());
    }

    pub fn delivery(&self, client: &str, outcome: DeliveryOutcome, now: Time) {
        self.deliveries.add(client, outcome.name());
        self.recent.lock().attempted(client, outcome, now);
    }

    pub fn query(&self, source: &str, outcome: &'static str) {
        self.queries.add(self.label(source), outcome);
    }

    pub fn submission(&self, source: &str, end: &'static str) {
        self.submissions.add(self.label(source), end);
    }

    pub fn rate_limited(&self, source: &str, calls: &'static str) {
        self.rate_limits.add(self.label(source), calls);
    }

    pub fn rejections(&self) -> Vec<Rejection> {
        self.recent.lock().rejections()
    }

    /// The callbacks by source, and the attempts to deliver by client.
    pub fn last_hour(&self, now: Time) -> (Activity, Activity) {
        let recent = self.recent.lock();
        (recent.callbacks.until(now), recent.deliveries.until(now))
    }

    /// Writes all metrics in Prometheus's text format.
    pub fn render(&self, gauges: &Gauges) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = prometheus_text::encode(&mut text, &self.registry);
        _ = prometheus_text::encode(&mut text, &gauges.0);
        text
    }
}
