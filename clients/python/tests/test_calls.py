"""The client and the outbox, against a real settlehook."""

import socket
import time
import uuid

import pytest
from settlehook import ApiError, Client, Inbox, Unavailable, testing


def test_the_client_follows_a_task(client):
    id = f"订单/{uuid.uuid4()} ?#%"
    assert client.register("exports", id, reference="order-7", request_id=id).task_id == id
    assert client.wait("exports", id, 0.05).state == "pending"
    with pytest.raises(ApiError) as refusal:
        client.cancel("exports", id)
    assert (refusal.value.status, refusal.value.code) == (409, "not_cancelable")
    assert client.observe("exports", id, "succeeded", result={"rows": 1}).outcome == "applied"
    assert client.wait("exports", id).result == client.get("exports", id).result == {"rows": 1}
    request = client.submit("exports", uuid.uuid4().hex, {"rows": 1}, wait=30)
    assert request.state == "accepted" and client.get_request("exports", request.request_id) == request


def test_a_platform_manages_its_sources(client):
    name = f"merchant.{uuid.uuid4().hex}"
    assert client.put_source(name, {"secret": ["a", "b"]}) == client.get_source(name)
    assert name in [source.name for source in client.list_sources("merchant")]
    client.delete_source(name)
    with pytest.raises(ApiError, match="404"):
        client.get_source(name)


def test_only_a_409_or_a_422_ends_a_call_and_none_holds_up_another(books, client):
    inbox, id, rejected = Inbox(books.connect), uuid.uuid4().hex, []
    inbox.on_rejected(lambda _, notice: rejected.append((notice.reference, notice.error["code"])))
    client.register("exports", id, reference="first")
    with books.connect() as tx:
        inbox.register(tx, "forbidden", id)
        inbox.register(tx, "exports", id, reference="second")
        inbox.submit(tx, "exports", id + "-bad", {}, reference="third", deadline="soon")
        inbox.submit(tx, "exports", id, {"rows": 1})
    assert (inbox.relay(client), inbox.relay(client)) == (1, 0)
    assert client.get_request("exports", id, wait=30).state == "accepted"
    assert sorted(rejected) == [("second", "parameters_differ"), ("third", "invalid")]
    left = sorted((call.reason[: call.reason.index(": ")], call.state) for call in inbox.calls())
    assert left == [
        ("409 parameters_differ", "rejected"),
        ("422 invalid", "rejected"),
        ("ApiError", "queued"),
    ]


def test_a_call_outlives_an_outage_and_a_relay_that_dies(books, client):
    inbox, id = Inbox(books.connect), uuid.uuid4().hex
    with books.connect() as tx:
        inbox.register(tx, "exports", id)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = Client(f"http://127.0.0.1:{unused.getsockname()[1]}", "token", retry_for=0.2)
        with pytest.raises(Unavailable):
            down.get("exports", id)
        assert inbox.relay(down) == 0

    class Dying(Client):
        def send_queued(self, call, timeout):
            raise SystemExit

    books.run("update settlehook_outbox set due_at = 0")
    with pytest.raises(SystemExit):
        inbox.relay(Dying("http://127.0.0.1", "token"))
    assert 0 < books.run("select due_at from settlehook_outbox")[0] - time.time() * 1000 < 9000
    assert inbox.relay(client) == 0
    books.run("update settlehook_outbox set due_at = due_at - 9000")
    assert inbox.relay(client) == 1 and inbox.calls() == []
    assert client.get("exports", id).state == "pending"


def test_a_refused_repeat_does_not_undo_an_outcome(books, client):
    inbox, id, rejected = Inbox(books.connect), uuid.uuid4().hex, []
    inbox.on_outcome(lambda *_: None)
    inbox.on_rejected(lambda _, notice: rejected.append(notice.reference))
    client.register("exports", id, reference="7")
    inbox.process(testing.outcome(id, "succeeded", source="exports", reference="7"))
    with books.connect() as tx:
        inbox.register(tx, "exports", id, reference="7", expect={"/amount": 1})
        inbox.register(tx, "exports", id, reference=8)
    assert inbox.relay(client) == 0
    assert (rejected, [call.state for call in inbox.calls()]) == (["8"], ["rejected"] * 2)
