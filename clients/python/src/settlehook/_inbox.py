"""Handlers, and the ways in which notifications reach them."""

import inspect
import json
import re
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from importlib.resources import files
from typing import Any, TypeVar, Unpack

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from ._client import ApiError, Client, SettlehookError, encode
from ._database import Connect, Database, transaction
from ._outbox import Outbox
from ._records import Record, Row, judge, now
from ._types import Call, Event, Json, Message, Notice, Outcome, Progress, RegisterFields, SubmitFields
from ._worker import Worker, describe, log, repeat

Subject = TypeVar("Subject")
Handler = Callable[[Any, Subject], object]

_CALLS_AT_ONCE = 32
# This is shorter than the time for which a relay claims a call.
_SEND_SECONDS = 5
_INSTALL_LOCK = 0x5E77_1E00
# A refusal counts as later than any notification.
_LATEST = 2**53
_NOT_ASYNC = "a handler can't be async, because it runs inside a transaction"


class InvalidSignature(SettlehookError):
    """A pushed notification is not signed with the secret, or its signature is too old."""


def verify(body: bytes | str, headers: Mapping[str, str], secret: str) -> Message:
    """Checks the raw body of a pushed notification, and returns the message for `Inbox.handle`."""
    webhook = Webhook(secret)
    try:
        message: Message = webhook.verify(body, dict(headers.items()))
    except (WebhookVerificationError, ValueError) as error:
        raise InvalidSignature(str(error)) from error
    return message


def _add(handlers: list[Handler[Subject]], handler: Handler[Subject]) -> Handler[Subject]:
    if inspect.iscoroutinefunction(handler):
        raise TypeError(_NOT_ASYNC)
    handlers.append(handler)
    return handler


def _run(handlers: list[Handler[Subject]], tx: Any, subject: Subject) -> bool:
    for handler in handlers:
        if inspect.isawaitable(handler(tx, subject)):
            raise TypeError(_NOT_ASYNC)
    return bool(handlers)


class Inbox:
    """Runs handlers once, in the same transaction as the record that they ran.

    `connect` returns a new connection, which the inbox closes. The `connection` method of a psycopg pool
    will do too. `name` keeps apart several consumers that share a database.
    """

    def __init__(self, connect: Connect, *, name: str = "default") -> None:
        self._connect, self._name = connect, name
        self._outcome: list[Handler[Outcome]] = []
        self._rejected: list[Handler[Notice]] = []
        self._unknown: list[Handler[Notice]] = []
        self._progress: list[Handler[Progress]] = []
        self._events: dict[str, list[Handler[Event]]] = {}
        self._stop = threading.Event()

    def install(self) -> None:
        """Creates the two tables, if they are not there."""
        with self._database() as db:
            if not db.is_sqlite:
                db.run(f"select pg_advisory_xact_lock({_INSTALL_LOCK})")
            for statement in files("settlehook").joinpath("tables.sql").read_text().split(";")[:-1]:
                db.run(statement)

    def on_outcome(self, handler: Handler[Outcome]) -> Handler[Outcome]:
        """Runs when a task ends, and again only if that outcome is corrected."""
        return _add(self._outcome, handler)

    def on_rejected(self, handler: Handler[Notice]) -> Handler[Notice]:
        """Runs when the provider refuses a request, or settlehook refuses a queued call."""
        return _add(self._rejected, handler)

    def on_unknown(self, handler: Handler[Notice]) -> Handler[Notice]:
        """Runs when nobody knows what became of a request or a task. This is not a failure."""
        return _add(self._unknown, handler)

    def on_progress(self, handler: Handler[Progress]) -> Handler[Progress]:
        """Runs for news of an open task. Steps can be left out, but none comes after a later one."""
        return _add(self._progress, handler)

    def on_event(self, pattern: str) -> Callable[[Handler[Event]], Handler[Event]]:
        """Runs once for each forwarded event whose type fits the pattern, in which `*` is any text."""
        expression = ".*".join(map(re.escape, pattern.split("*")))
        return lambda handler: _add(self._events.setdefault(expression, []), handler)

    def handle(self, tx: Any, message: Message) -> bool:
        """Handles a message in a transaction that you began and will commit. Says whether a handler ran."""
        db = Database(tx)
        with db.savepoint():
            match message["type"]:
                case "task.settled" | "task.corrected":
                    return self._take_outcome(db, tx, message)
                case "request.rejected":
                    return self._take_notice(db, tx, message, self._rejected)
                case "request.unknown" | "task.unknown":
                    return self._take_notice(db, tx, message, self._unknown)
                case "task.progress":
                    return self._take_progress(db, tx, message)
                case "event.received":
                    return self._take_event(db, tx, message)
            return False

    def process(self, message: Message) -> bool:
        """Handles a message in a transaction of its own. Says whether a handler ran."""
        with transaction(self._connect) as tx:
            return self.handle(tx, message)

    def receive(self, body: bytes | str, headers: Mapping[str, str], secret: str) -> int:
        """Verifies and handles a pushed notification, and returns the HTTP status to answer with."""
        try:
            self.process(verify(body, headers, secret))
        except InvalidSignature:
            return 401
        except Exception:
            log.exception("a pushed notification failed")
            return 500
        return 200

    def submit(
        self, tx: Any, source: str, request_id: str, params: Json, **fields: Unpack[SubmitFields]
    ) -> None:
        """Queues a submission, which is sent only if your transaction commits."""
        body = encode({"params": params, **fields})
        Outbox(Database(tx), self._name).add("submit", source, str(request_id), body)

    def register(self, tx: Any, source: str, task_id: str, **fields: Unpack[RegisterFields]) -> None:
        """Queues a registration, which is sent only if your transaction commits."""
        Outbox(Database(tx), self._name).add("register", source, str(task_id), encode(fields))

    def calls(self) -> list[Call]:
        """The calls that are queued or were rejected."""
        with self._database() as db:
            return Outbox(db, self._name).all()

    def relay(self, client: Client) -> int:
        """Makes one attempt at each queued call that is due, and returns how many were taken."""
        taken, began = 0, now()
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
            while calls := self._claim(began):
                errors = threads.map(lambda call: _send(client, call), calls)
                taken += sum(self._note_answer(*answer) for answer in zip(calls, errors, strict=True))
        return taken

    def run(self, client: Client, *, pull: bool = True, stop: threading.Event | None = None) -> None:
        """Pulls notifications and relays queued calls, until `stop()`, SIGINT or SIGTERM.

        A handler that is running is finished first. With `pull=False` it only relays.
        With an event as `stop`, it leaves the signals to you.
        """
        on_signals = nullcontext() if stop else _stop_on_signals(self._stop)
        stop = self._stop = stop or self._stop
        relay = threading.Thread(target=repeat, args=(lambda: self.relay(client), 0.25, stop), daemon=True)
        with on_signals:
            relay.start()
            try:
                if pull:
                    repeat(Worker(client, self.process, self._database_is_up, stop).take_batch, 0, stop)
                stop.wait()
            finally:
                stop.set()
                relay.join()
                self._stop = threading.Event()

    def stop(self) -> None:
        """Makes `run` return."""
        self._stop.set()

    def prune(self, older_than: timedelta = timedelta(days=365)) -> int:
        """Deletes old records and rejected calls. Keep them for longer than the source's `remember`."""
        before = now() - round(older_than.total_seconds() * 1000)
        tables = "settlehook_inbox where updated_at", "settlehook_outbox where state = 'rejected' and due_at"
        with self._database() as db:
            statements = [f"delete from {table} <= ? and consumer = ? returning 1" for table in tables]
            return sum(len(db.run(sql, before, self._name)) for sql in statements)

    def _take_outcome(self, db: Database, tx: Any, message: Message) -> bool:
        data, incoming = message["data"], Record.of(message)
        task = Row(db, self._name, "task", data["source"], data["taskId"])
        recorded = task.lock()
        verdict = judge(recorded, incoming, message["type"] == "task.corrected")
        # Without a handler no state has been committed, so a handler that is added later gets a replay.
        task.write(verdict.record if self._outcome else replace(verdict.record, state=recorded.state))
        if verdict.runs and data.get("requestId"):
            request = Row(db, self._name, "request", data["source"], data["requestId"])
            request.lock()
            request.write(verdict.record)
        return verdict.runs and _run(self._outcome, tx, Outcome.from_json(data, previous=verdict.previous))

    def _take_notice(self, db: Database, tx: Any, message: Message, handlers: list[Handler[Notice]]) -> bool:
        data, incoming = message["data"], Record.of(message)
        subject = message["type"].partition(".")[0]
        ids = data["source"], data[f"{subject}Id"]
        if not handlers or not incoming.begins_new_task(Row(db, self._name, subject, *ids).lock()):
            return False
        occasion = incoming.sent_at if subject == "task" else incoming.revision
        is_new = Row(db, self._name, message["type"], *ids, occasion, data.get("reference")).claim()
        return is_new and _run(handlers, tx, Notice.from_json(data))

    def _take_progress(self, db: Database, tx: Any, message: Message) -> bool:
        data, progress = message["data"], message["data"]["progress"]
        ids = data["source"], data["taskId"]
        incoming = replace(Record.of(message), revision=progress["sequence"])
        if not self._progress or not incoming.begins_new_task(Row(db, self._name, "task", *ids).lock()):
            return False
        latest = Row(db, self._name, "task.progress", *ids)
        if not incoming.is_later_than(latest.lock()):
            return False
        latest.write(incoming)
        news = Progress.from_json(data, result=progress.get("result"), error=progress.get("error"))
        return _run(self._progress, tx, news)

    def _take_event(self, db: Database, tx: Any, message: Message) -> bool:
        event = Event.from_json(message["data"])
        fitting = (each for each in self._events if re.fullmatch(each, event.event_type or "", re.DOTALL))
        handlers = [handler for expression in fitting for handler in self._events[expression]]
        row = Row(db, self._name, "event", event.source, event.event_id, event.event_type, event.owner)
        return bool(handlers) and row.claim() and _run(handlers, tx, event)

    def _claim(self, due_by: int) -> list[Call]:
        with self._database() as db:
            return Outbox(db, self._name).claim(due_by, _CALLS_AT_ONCE)

    def _note_answer(self, call: Call, error: Exception | None) -> bool:
        """Records how an attempt ended, and says whether settlehook took the call."""
        if isinstance(error, ApiError) and error.status in (409, 422) and error.code != "http":
            try:
                self._reject(call, error)
                return False
            except Exception as failure:
                error = failure
        with self._database() as db:
            if error is None:
                Outbox(db, self._name).remove(call)
            else:
                log.warning("the queued call %s is tried again after %s", call.key, describe(error))
                Outbox(db, self._name).postpone(call, describe(error))
        return error is None

    def _reject(self, call: Call, error: ApiError) -> None:
        data = json.loads(call.body) | {"source": call.source}
        subject = "request" if call.call == "submit" else "task"
        data |= {f"{subject}Id": call.id, "error": {"code": error.code, "message": error.detail}}
        if data.get("reference") is not None:
            data["reference"] = str(data["reference"])
        refused = Record(data.get("reference"), data.get("requestId"), None, None, _LATEST, None)
        with transaction(self._connect) as tx, Database(tx).savepoint():
            db = Database(tx)
            # A repeat with other values can be refused after the first call's task has been booked.
            is_news = refused.begins_new_task(Row(db, self._name, subject, call.source, call.id).lock())
            if Outbox(db, self._name).reject(call, str(error)) and is_news:
                _run(self._rejected, tx, Notice.from_json(data))

    def _database_is_up(self) -> bool:
        try:
            with self._database() as db:
                return bool(db.run("select 1"))
        except Exception:
            return False

    @contextmanager
    def _database(self) -> Iterator[Database]:
        with transaction(self._connect) as tx:
            yield Database(tx)


def _send(client: Client, call: Call) -> Exception | None:
    try:
        client.send_queued(call, _SEND_SECONDS)
    except Exception as error:
        return error
    return None


@contextmanager
def _stop_on_signals(stop: threading.Event) -> Iterator[None]:
    """Only the main thread can take signals."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()

    # The interrupted code may hold the event's lock, so another thread sets the event.
    def on_signal(*_: object) -> None:
        threading.Thread(target=stop.set).start()

    earlier = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
