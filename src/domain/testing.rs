//! A bench for the domain's tests: one record, a policy, a clock, and the blobs that the record refers to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::message::Content;
use super::policy::{ClientSettings, Recipients};
use super::record::IngestResult;
use super::registration::Registration;
use super::task::Created;
use super::*;
use crate::json::{Json, Pointer, differences};

pub const SECOND: Duration = Duration::from_secs(1);

thread_local! {
    static BLOBS: RefCell<BTreeMap<BlobId, Json>> = RefCell::default();
}

pub struct Bench {
    pub record: Record,
    pub policy: Policy,
    pub recipients: Recipients,
    pub now: Time,
    /// Each message about the task or request so far, as its type, state and revision.
    pub told: Vec<String>,
    pub alerts: usize,
    pub external: External,
}

/// What the store would hold beside the record.
#[derive(Default)]
pub struct External {
    pub seen: Vec<Fingerprint>,
    /// The callbacks so far, by their hashes, as the source's config would read them.
    reports: BTreeMap<[u8; 32], TaskReport>,
}

impl Lookup for External {
    fn differ(&self, a: Payload, b: Payload, compare: &[Pointer]) -> Fact<bool> {
        Fact::Known(
            !differences(json_of(Some(a)).document().root(), json_of(Some(b)).document().root(), compare)
                .is_empty(),
        )
    }

    fn equal(&self, a: Option<Payload>, b: Option<Payload>) -> Fact<bool> {
        let fingerprint = |payload| Fingerprint::of_json(Some(json_of(payload).document().root()));
        Fact::Known(fingerprint(a) == fingerprint(b))
    }

    fn unmet(&self, expectation: &Expectation, result: Payload) -> Fact<Unmet> {
        Fact::Known(expectation.unmet_by(Some(json_of(Some(result)).document().root())))
    }

    fn read_as(&self, arrival: &Arrival, kind: Option<&str>) -> Fact<Option<Reading>> {
        Fact::Known(Some(self.reports[&arrival.sha256].read_as(kind).clone()))
    }

    fn is_erased(&self, _: &TaskId) -> bool {
        false
    }

    fn has_seen(&self, identity: Fingerprint) -> bool {
        self.seen.contains(&identity)
    }

    fn has_notification(&self, _: NotificationId) -> bool {
        false
    }
}

impl Bench {
    /// An empty record of the task `T-1`. The client `shop` and the alerts are notified.
    pub fn new(policy: Policy) -> Self {
        let clients = [("shop".into(), ClientSettings { receives: true, progress: false })].into();
        Self {
            record: Record::new("exports".into(), Some("T-1".into())),
            policy,
            recipients: Recipients { clients, alerts: true },
            now: Time::default(),
            told: Vec::new(),
            alerts: 0,
            external: External::default(),
        }
    }

    /// Like a transaction, this keeps nothing of a mutation that is refused.
    pub fn mutate<T>(
        &mut self,
        mutation: impl FnOnce(&mut Record, &mut Context) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let Self { policy, recipients, now, external, .. } = self;
        let mut cx = Context {
            span: None,
            now: *now,
            jitter: 0.0,
            policy,
            recipients,
            lookup: external,
            events: Vec::new(),
            newly_seen: Vec::new(),
        };
        let mut record = self.record.clone();
        let decided = record.mutate(&mut cx, mutation)?;
        let newly_seen = cx.newly_seen;
        self.external.seen.extend(newly_seen);
        for Message { topic, content, .. } in
            record.journal.messages.iter().filter(|message| !self.record.journal.has_message(message.key))
        {
            match content {
                Content::Task(task) => self.told.push(format!("{topic} {} {}", task.state, task.revision)),
                Content::Request(request) => self.told.push(format!("{topic} {}", request.revision)),
                Content::Conflict(_) => self.alerts += 1,
                Content::Event(_) | Content::Rendered(_) => {}
            }
        }
        self.record = record;
        Ok(decided)
    }

    pub fn with<T>(&mut self, change: impl FnOnce(&mut Record, &mut Context) -> T) -> T {
        self.mutate(|record, cx| Ok(change(record, cx))).unwrap()
    }

    pub fn register(&mut self, registration: Registration) -> Result<Created, Refusal> {
        self.mutate(|record, cx| record.register(&registration, cx))
    }

    pub fn ingest(&mut self, callback: &Callback) -> IngestResult {
        self.external
            .reports
            .extend(callback.report().cloned().map(|report| (callback.arrival.sha256, report)));
        self.with(|record, cx| {
            record.apply_callback(callback, &|_| callback.event_id.as_bytes().into(), None, cx)
        })
    }

    pub fn send_from(&mut self, owner: Option<&str>, event_id: &str, text: &str) -> IngestResult {
        let event = observation(Via::Callback, text, &self.policy);
        self.ingest(&callback(
            None,
            Observation { event_id: Some(event_id.into()), owner: owner.map(String::from), ..event },
        ))
    }

    /// Sends a callback, and gives the name of its outcome.
    pub fn send(&mut self, event_id: &str, text: &str) -> &'static str {
        self.send_from(None, event_id, text).outcome.name()
    }

    pub fn task(&self) -> &Task {
        self.record.task().unwrap()
    }

    pub fn open(&self) -> Vec<&'static str> {
        self.record.conflicts().unwrap().open().map(|conflict| conflict.kind.name()).collect()
    }
}

pub fn payload(text: &str) -> Payload {
    let blob = Blob::new(text.to_owned());
    BLOBS.with_borrow_mut(|blobs| blobs.insert(blob.id(), Json::parse(text).unwrap()));
    blob.whole()
}

pub fn json_of(payload: Option<Payload>) -> Json {
    payload.map_or(Json::of(&()), |payload| BLOBS.with_borrow(|blobs| blobs[&payload.blob].clone()))
}

/// `text` is `STATE` or `STATE RESULT`.
pub fn observation(via: Via, text: &str, policy: &Policy) -> Observation {
    let (state, result) =
        text.split_once(' ').map_or((text, None), |(state, result)| (state, Some(payload(result))));
    let json = json_of(result);
    let document = json.document();
    let result = result.map(|result| (document.root(), result));
    Observation {
        provider_status: Some(state.into()),
        ..Observation::new(via, State::from_name(state).unwrap(), result, None, &policy.rules.compare)
    }
}

/// A callback about `T-1` that is read in one way.
pub fn callback(kind: Option<&str>, observation: Observation) -> Callback {
    callback_read_as(vec![Reading {
        kind: kind.map(String::from),
        request_id: None,
        observation: Ok(observation),
    }])
}

/// The first of `readings` is the suggested one.
pub fn callback_read_as(mut readings: Vec<Reading>) -> Callback {
    let body = Json::of(&format!("{readings:?}"));
    let document = payload(body.text());
    let suggested = readings.remove(0);
    let Observation { event_id, owner, .. } = suggested.observation.clone().unwrap();
    Callback {
        request_token: None,
        related_id: None,
        arrived_at: None,
        event_id: event_id.unwrap_or("E".into()),
        event_type: Some("export.done".into()),
        owner,
        arrival: Arrival {
            sha256: Blob::new(body.text().to_owned()).sha256,
            body: Some(document),
            ..Arrival::default()
        },
        document,
        about: About::Report(TaskReport { task_id: "T-1".into(), suggested, others: readings }),
    }
}

pub fn shop() -> Registration {
    Registration { client: "shop".into(), ..Registration::default() }
}

pub fn registered(policy: Policy) -> Bench {
    let mut bench = Bench::new(policy);
    bench.register(shop()).unwrap();
    bench
}

pub fn decision(choice: Choice) -> Decision {
    Decision::new(choice, "ops".into(), None)
}

/// An operator's `set`.
pub fn set(state: State, result: Option<&str>) -> Choice {
    let result = result.map(|text| json_of(Some(payload(text))));
    Choice::Set(decision::StatedOutcome::new(state, result, None, &[Pointer::default()]).unwrap().into())
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(20_261_225);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
