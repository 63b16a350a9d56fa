//! Who is told of what, and what makes one notification the same as another.

use super::{Hasher, Named, Print, Recipient, Request, Task, Time, Topic};

/// What a notification is about, and for whom.
///
/// Its id follows from this and not from chance, so a commit that a failover lost and a resend made
/// again gives the client the same id.
pub struct News<'a> {
    pub recipient: Recipient,
    pub topic: Topic,
    pub source: &'a str,
    /// The id of the task, request, event or conflict.
    pub subject: &'a str,
    /// What sets it apart from the subject's other notifications of its topic.
    version: Hasher,
    /// When a task was created. Its id can be used again once it is forgotten.
    born: Option<Time>,
}

impl<'a> News<'a> {
    /// `None` for a task that has no client.
    pub fn of_task(topic: Topic, task: &'a Task) -> Option<Self> {
        let count = if topic == Topic::TaskUnknown { task.watch.lapses } else { task.revision() };
        let version = Hasher::default().part(count.to_be_bytes()).part(task.state().name());
        let recipient = Recipient::Client(task.client()?.into());
        Some(Self {
            recipient,
            topic,
            source: &task.source,
            subject: &task.id,
            version,
            born: Some(task.created_at),
        })
    }

    pub fn of_request(topic: Topic, request: &'a Request) -> Self {
        let version = Hasher::default()
            .part(request.revision.to_be_bytes())
            .part(request.created_at.millis().to_be_bytes());
        let recipient = Recipient::Client(request.registration.client.clone());
        Self { recipient, topic, source: &request.source, subject: &request.id, version, born: None }
    }

    pub fn of_conflict(source: &'a str, subject: &'a str, id: Print) -> Self {
        let version = Hasher::default().part(id.0);
        Self {
            recipient: Recipient::Alerts,
            topic: Topic::ConflictOpened,
            source,
            subject,
            version,
            born: None,
        }
    }

    /// `identity` is what makes the event the same event.
    pub fn of_event(client: &str, source: &'a str, event_id: &'a str, identity: &[u8]) -> Self {
        let (recipient, version) = (Recipient::Client(client.into()), Hasher::default().part(identity));
        Self { recipient, topic: Topic::EventReceived, source, subject: event_id, version, born: None }
    }

    /// The first of these that is free serves; with none, the news is already on its way.
    ///
    /// A task has a second, because an undelivered notification outlives an earlier task of its id.
    pub fn ids(&self) -> impl Iterator<Item = Print> {
        let usual = self.version.clone().part(self.topic.name()).part(self.recipient.to_string()).print();
        let spare =
            move |born: Time| Hasher::default().part(usual.0).part(born.millis().to_be_bytes()).print();
        std::iter::once(usual).chain(self.born.into_iter().map(spare))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Policy;
    use crate::domain::fixtures::*;
    use crate::domain::task::Registration;

    fn task(created_at: u64) -> Task {
        let mut task = Bench::of(Task::new("exports", "T-1", Time::default()), Policy::default());
        task.now = Time::from_millis(created_at);
        let shop = Registration { client: "shop".into(), ..Registration::default() };
        task.step(|task, cx| task.register(&shop, cx)).unwrap();
        task.record
    }

    fn ids(topic: Topic, task: &Task) -> Vec<Print> {
        News::of_task(topic, task).unwrap().ids().collect()
    }

    #[test]
    fn an_id_follows_from_what_is_reported_and_its_spare_from_when_the_task_began() {
        let (first, mut again) = (task(0), task(1));
        let (usual, later) = (ids(Topic::TaskUnknown, &first), ids(Topic::TaskUnknown, &again));
        assert!(usual[0] == later[0] && usual[1] != later[1]);
        again.watch.lapses += 1;
        assert_ne!(ids(Topic::TaskUnknown, &again)[0], usual[0]);
        assert_eq!(ids(Topic::TaskSettled, &again)[0], ids(Topic::TaskSettled, &first)[0]);

        let event = |client| News::of_event(client, "exports", "E-1", b"E-1").ids().collect::<Vec<_>>();
        assert!(event("shop").len() == 1 && event("shop") != event("other"));
    }
}
