"""The outbox table, which holds calls from the application's commit until settlehook has them."""

import uuid

from ._database import Database
from ._records import now, storable
from ._types import Call

# A relay has this long to send what it has claimed, before another may take over.
_CLAIM_MS = 8000
_COLUMNS = "key, call, source, id, body, state, reason, attempts"


class Outbox:
    def __init__(self, db: Database, consumer: str) -> None:
        self._db, self._consumer = db, consumer

    def add(self, call: str, source: str, id: str, body: str) -> None:
        if {source, id} & {"", ".", ".."} or "\0" in source + id:
            raise ValueError("a source or an id can't be empty, `.` or `..`, or hold the character zero")
        sql = """insert into settlehook_outbox (key, consumer, call, source, id, body, state, attempts, due_at)
            values (?, ?, ?, ?, ?, ?, 'queued', 0, ?)"""
        self._db.run(sql, uuid.uuid4().hex, self._consumer, call, source, id, body, now())

    def all(self) -> list[Call]:
        sql = f"select {_COLUMNS} from settlehook_outbox where consumer = ? order by due_at"
        return [Call(*row) for row in self._db.run(sql, self._consumer)]

    def claim(self, due_by: int, limit: int) -> list[Call]:
        sql = f"""update settlehook_outbox set due_at = ?, attempts = attempts + 1 where key in (
            select key from settlehook_outbox where consumer = ? and state = 'queued' and due_at <= ?
            order by due_at limit ? {"" if self._db.is_sqlite else "for update skip locked"}
        ) returning {_COLUMNS}"""
        return [Call(*row) for row in self._db.run(sql, now() + _CLAIM_MS, self._consumer, due_by, limit)]

    def remove(self, call: Call) -> None:
        self._db.run("delete from settlehook_outbox where key = ?", call.key)

    def postpone(self, call: Call, reason: str) -> None:
        due_at = now() + 250 * 2 ** min(call.attempts - 1, 5)
        sql = "update settlehook_outbox set due_at = ?, reason = ? where key = ? and state = 'queued'"
        self._db.run(sql, due_at, storable(reason), call.key)

    def reject(self, call: Call, reason: str) -> bool:
        """Says whether the call was still queued, so that only one relay reports the rejection."""
        sql = """update settlehook_outbox set state = 'rejected', due_at = ?, reason = ?
            where key = ? and state = 'queued' returning key"""
        return bool(self._db.run(sql, now(), storable(reason), call.key))
