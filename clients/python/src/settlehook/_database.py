"""The differences between psycopg and sqlite3."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

from ._client import SettlehookError

Connect = Callable[[], Any]

_ENDED = "the handler ended or aborted the transaction; after a commit, it will not run again"


class Database:
    """Runs statements on the connection behind `tx`, which Django or SQLAlchemy may have wrapped."""

    def __init__(self, tx: Any) -> None:
        if hasattr(tx, "get_bind"):  # A session of SQLAlchemy.
            tx = tx.connection()
        if hasattr(tx, "exec_driver_sql"):  # A connection of SQLAlchemy, which only commits what it began.
            if not tx.in_transaction():
                tx.begin()
            tx = tx.connection.driver_connection
        if hasattr(tx, "ensure_connection"):  # A connection of Django.
            tx.ensure_connection()
            tx = tx.connection
        self.is_sqlite = isinstance(tx, sqlite3.Connection)
        if not self.is_sqlite and (not hasattr(tx, "pgconn") or hasattr(tx, "__aenter__")):
            raise TypeError("expected a synchronous connection of psycopg 3, sqlite3, Django or SQLAlchemy")
        self._connection = tx

    def run(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        """The rows are tuples, whichever row factory the application has set."""
        if self.is_sqlite:
            cursor = self._connection.cursor()
            cursor.row_factory = None
        else:
            cursor, sql = self._connection.cursor(row_factory=lambda _: tuple), sql.replace("?", "%s")
        with closing(cursor):
            cursor.execute(sql, values)
            return list(cursor.fetchall()) if cursor.description else []

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undoes the block if it fails, even if the caller then commits."""
        if self._lacks_transaction():
            raise SettlehookError("the connection is in autocommit, so begin a transaction first")
        if self.is_sqlite and not self._connection.in_transaction:
            self.run("begin immediate")
        self.run("savepoint settlehook")
        try:
            yield
            try:
                self.run("release savepoint settlehook")
            except Exception as error:
                raise SettlehookError(f"{_ENDED}: {error}") from error
        except BaseException:
            # If the transaction is gone there is nothing to undo, and the first error says more.
            with suppress(Exception):
                self.run("rollback to savepoint settlehook")
                self.run("release savepoint settlehook")
            raise

    def _lacks_transaction(self) -> bool:
        connection = self._connection
        if not self.is_sqlite:
            return bool(connection.autocommit) and connection.info.transaction_status.name == "IDLE"
        commits_itself = connection.isolation_level is None or getattr(connection, "autocommit", 0) is True
        return commits_itself and not connection.in_transaction


@contextmanager
def transaction(connect: Connect) -> Iterator[Any]:
    """Gives a new connection in a transaction, and commits unless the block raises."""
    opened = connect()
    # A pool gives a context manager, which takes the connection back.
    lent: AbstractContextManager[Any] = closing(opened) if hasattr(opened, "cursor") else opened
    with lent as tx:
        if not Database(tx).is_sqlite:
            with tx.transaction():
                yield tx
            # The block was only a savepoint if the application had already run a statement.
            tx.commit()
            return
        if not tx.in_transaction:
            tx.execute("begin immediate")
        try:
            with _kept_open(tx):
                yield tx
            tx.execute("commit")
        finally:
            if tx.in_transaction:
                tx.execute("rollback")


@contextmanager
def _kept_open(tx: sqlite3.Connection) -> Iterator[None]:
    """Refuses a commit or a rollback, since a handler's `with tx:` would store half of its work."""

    def authorize(action: int, *_: str | None) -> int:
        return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK

    tx.set_authorizer(authorize)
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_AUTH:
            raise
        raise SettlehookError("a handler must not begin, commit or roll back, or use `with tx:`") from error
    finally:
        tx.set_authorizer(None)
