//! What is kept of callbacks outside any task: unreadable ones, and marks of those already seen.

use serde::{Deserialize, Serialize};

use super::{ConflictKind, Conflicts, Context, Decision, Payload, Print, Step, Time};

/// Says that an event was seen, for events that don't fit in their task or have none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub expires_at: Time,
}

/// A correctly signed callback that could not be read. There is one for each distinct body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stray {
    pub source: String,
    pub task_id: Option<String>,
    pub complaint: String,
    /// The event id from a signed header.
    pub signed_id: Option<String>,
    /// The event type from a header.
    pub header_type: Option<String>,
    pub size: u64,
    pub sha256: [u8; 32],
    pub form: StrayBody,
    pub body: Option<Payload>,
    pub conflicts: Conflicts,
    pub expires_at: Time,
}

/// How the body of a [`Stray`] is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StrayBody {
    /// As the parsed and redacted document.
    Parsed,
    /// As a base64 string of its bytes.
    Raw,
    /// Like `Raw`, but never shown, because it may hold what the source redacts.
    Sealed,
}

impl Stray {
    /// Notes one arrival of this body, and gives its conflict.
    pub fn arrive(&mut self, cx: &mut Context) -> Print {
        self.expires_at = cx.now + cx.policy.retention;
        self.conflicts.raise(ConflictKind::Unreadable, Print::default(), None, cx).id
    }

    /// A `replay` is recorded once the callback has been read again.
    pub fn resolve(&mut self, id: Print, decision: &Decision, cx: &Context) -> Step<()> {
        if self.conflicts.get(id)?.admits(decision)? {
            self.conflicts.close(id, decision.resolution(cx.now), None);
            self.expires_at = cx.now + cx.policy.retention;
        }
        Ok(())
    }

    /// When it is to be deleted.
    pub fn timer(&self) -> Option<Time> {
        (!self.conflicts.any_open()).then_some(self.expires_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::fixtures::*;
    use crate::domain::{Choice, Policy};

    #[test]
    fn it_has_one_conflict_and_expires_only_once_that_is_closed() {
        let (source, task_id, complaint, signed_id, header_type, size, sha256, body, conflicts, expires_at) =
            Default::default();
        let form = StrayBody::Raw;
        let stray = Stray {
            source,
            task_id,
            complaint,
            signed_id,
            header_type,
            size,
            sha256,
            form,
            body,
            conflicts,
            expires_at,
        };
        let mut stray = Bench::of(stray, Policy { retention: SECOND, ..Policy::default() });
        let id = stray.with(Stray::arrive);
        assert_eq!((stray.with(Stray::arrive), stray.record.timer()), (id, None));
        stray.now = Time::from_millis(5000);
        stray.step(|stray, cx| stray.resolve(id, &decision(Choice::Keep), cx)).unwrap();
        assert_eq!(stray.record.timer(), Some(Time::from_millis(6000)));
    }
}
