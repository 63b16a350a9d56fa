"""The inbox table, which remembers what has been handled, and the rule for what is new."""

import hashlib
import time
from dataclasses import astuple, dataclass, replace
from datetime import datetime

from ._database import Database
from ._types import Message


def now() -> int:
    return round(time.time() * 1000)


def milliseconds(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def storable(text: str) -> str:
    """PostgreSQL's text can't hold the character zero."""
    return text.replace("\0", "\ufffd")


@dataclass(frozen=True)
class Record:
    """What a notification says about a task, or what a row remembers. A new row has only None."""

    reference: str | None
    request_id: str | None
    state: str | None
    revision: int | None
    sent_at: int | None
    occurred_at: int | None

    @classmethod
    def of(cls, message: Message) -> "Record":
        data = message["data"]
        reference, request_id = (data.get(id) and storable(data[id]) for id in ("reference", "requestId"))
        occurred_at = milliseconds(data["occurredAt"]) if data.get("occurredAt") else None
        sent_at = milliseconds(message["timestamp"])
        return cls(reference, request_id, data["state"], data["revision"], sent_at, occurred_at)

    def is_later_than(self, other: "Record") -> bool:
        return (self.sent_at or 0, self.revision or 0) > (other.sent_at or 0, other.revision or 0)

    def begins_new_task(self, recorded: "Record") -> bool:
        """Whether this is the first word on a task, though its id may have been used before."""
        pairs = (self.reference, recorded.reference), (self.request_id, recorded.request_id)
        has_other_ids = any(None not in pair and pair[0] != pair[1] for pair in pairs)
        return recorded.sent_at is None or (has_other_ids and self.is_later_than(recorded))


@dataclass(frozen=True)
class Verdict:
    record: Record
    runs: bool = False
    previous: str | None = None


def judge(recorded: Record, incoming: Record, is_correction: bool) -> Verdict:
    """Decides whether an outcome runs the handler, and what is remembered afterwards."""
    if recorded.state is None or incoming.begins_new_task(recorded):
        return Verdict(incoming, runs=True)
    is_older_event = 0 < (incoming.occurred_at or 0) < (recorded.occurred_at or 0)
    if not incoming.is_later_than(recorded) or (is_older_event and not is_correction):
        return Verdict(recorded)
    kept = replace(
        recorded,
        sent_at=incoming.sent_at,
        reference=recorded.reference or incoming.reference,
        request_id=recorded.request_id or incoming.request_id,
    )
    if incoming.state == recorded.state and (incoming.revision or 0) <= (recorded.revision or 0):
        return Verdict(kept)
    occurred_at = incoming.occurred_at or recorded.occurred_at
    changed = replace(kept, state=incoming.state, revision=incoming.revision, occurred_at=occurred_at)
    return Verdict(changed, runs=True, previous=recorded.state)


_INSERT = "insert into settlehook_inbox (key, consumer, subject, source, id, updated_at) values (?,?,?,?,?,?)"


class Row:
    """One row of the inbox table. `parts` tell apart the rows that share an id."""

    def __init__(self, db: Database, consumer: str, subject: str, source: str, id: str, *parts: object):
        names = consumer, subject, source, id
        # An id can be too long for an index, so the key is a hash.
        texts = [b"" if part is None else str(part).encode() for part in (*names, *parts)]
        self._key = hashlib.sha256(b"".join(b"%d:%b" % (len(text), text) for text in texts)).hexdigest()
        self._db, self._values = db, (self._key, *map(storable, names), now())

    def claim(self) -> bool:
        """Creates the row, and says whether it is new. A rival waits until this transaction ends."""
        return bool(self._db.run(f"{_INSERT} on conflict (key) do nothing returning key", *self._values))

    def lock(self) -> Record:
        """Reads the row, which is created if need be. A rival waits until this transaction ends."""
        sql = f"""{_INSERT} on conflict (key) do update set updated_at = excluded.updated_at
            returning reference, request_id, state, revision, sent_at, occurred_at"""
        return Record(*self._db.run(sql, *self._values)[0])

    def write(self, record: Record) -> None:
        sql = """update settlehook_inbox
            set reference = ?, request_id = ?, state = ?, revision = ?, sent_at = ?, occurred_at = ?
            where key = ?"""
        self._db.run(sql, *astuple(record), self._key)
