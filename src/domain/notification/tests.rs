use super::*;
use crate::domain::End;
use crate::domain::fixtures::SECOND;

fn fresh() -> Notification {
    let (source, subject, body, borrows, size, created_at, lease, attempts, first_attempt, recent) =
        Default::default();
    let (recipient, topic, due) = (Recipient::Alerts, Topic::ConflictOpened, Some(Time::default()));
    Notification {
        recipient,
        topic,
        source,
        subject,
        body,
        borrows,
        size,
        created_at,
        due,
        lease,
        attempts,
        first_attempt,
        recent,
    }
}

fn fail(notification: &mut Notification, holder: u32, status: u16, asked: Option<Duration>) {
    let (now, retry) =
        (Time::default(), Retry { attempts: 2, base: SECOND, cap: SECOND, budget: 60 * SECOND });
    notification.fail(
        holder,
        Attempt { at: now, status: Some(status), end: End::Complete },
        &retry,
        Wait { now, asked, jitter: 0.0 },
    );
}

#[test]
fn each_status_has_its_consequence() {
    let cases = [(500, 1, Some(1000)), (404, 1, Some(1000)), (429, 1, Some(9000))].into_iter();
    let cases = cases
        .chain([400, 413, 415, 422].map(|status| (status, 1, None)))
        .chain([401, 403, 410].map(|status| (status, 0, Some(0))));
    for (status, attempts, due) in cases {
        let mut notification = fresh();
        notification.take(1, SECOND, Time::default());
        fail(&mut notification, 1, status, (status == 429).then_some(9 * SECOND));
        assert_eq!((notification.attempts, notification.due.map(Time::millis)), (attempts, due), "{status}");
    }
}

#[test]
fn only_the_holder_of_the_lease_counts() {
    let (mut notification, at) = (fresh(), Time::from_millis);
    assert!(
        notification.take(1, SECOND, at(0))
            && !notification.take(2, SECOND, at(3999))
            && notification.take(2, SECOND, at(4000))
    );
    let before = notification.clone();
    fail(&mut notification, 1, 400, None);
    notification.release(1, at(4000));
    notification.revive(at(4000));
    assert_eq!(notification, before);

    assert!(notification.take(2, SECOND, at(4001)));
    fail(&mut notification, 2, 400, None);
    assert!(!notification.take(2, SECOND, Time::MAX));
    notification.revive(at(5000));
    assert_eq!((notification.attempts, notification.due), (0, Some(at(5000))));
}

#[test]
fn an_operator_retries_what_is_not_in_flight_and_discards_what_would_never_go() {
    let (mut notification, at) = (fresh(), Time::from_millis);
    notification.take(1, SECOND, at(0));
    notification.release(1, at(10));
    assert_eq!((notification.lease, notification.due), (None, Some(at(10))));

    notification.take(2, SECOND, at(10));
    fail(&mut notification, 2, 500, None);
    notification.revive(at(20));
    assert_eq!((notification.attempts, notification.due), (1, Some(at(20))));

    assert!(notification.may_be_discarded(true).is_err() && notification.may_be_discarded(false).is_ok());
    notification.take(3, SECOND, at(20));
    fail(&mut notification, 3, 500, None);
    assert!(notification.may_be_discarded(true).is_ok());
    let delivered = |status| DeliveryResult::of(Some(status)) == DeliveryResult::Delivered;
    assert_eq!([199, 200, 299, 302].map(delivered), [false, true, true, false]);
}
