"""The handler's writes and the record that it ran commit together, or not at all."""

import os
import secrets
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import django.db.transaction
import psycopg
import psycopg_pool
import pytest
import sqlalchemy.orm
from conftest import Books
from django.conf import settings
from django.db.utils import ConnectionHandler
from settlehook import Inbox, SettlehookError, testing

PAID = testing.outcome("T", "succeeded")
BOOK = "insert into ledger values ('paid')"
SECRET = "whsec_c2VjcmV0LW9mLXRoZS10ZXN0"


def booking(connect, then=lambda tx: None, **options):
    inbox = Inbox(connect, **options)
    inbox.on_outcome(lambda tx, _: (tx.execute(BOOK), then(tx)))
    return inbox


def fail(*_):
    raise RuntimeError("out of stock")


@pytest.mark.parametrize("autocommit", [False, True])
@pytest.mark.parametrize("then", [fail, lambda tx: tx.rollback(), lambda tx: tx.execute("rollback")])
def test_a_failed_handler_leaves_nothing_and_runs_again(books, autocommit, then):
    with pytest.raises((RuntimeError, SettlehookError, psycopg.ProgrammingError)):
        booking(lambda: books.connect(autocommit), then).process(PAID)
    assert books.lines() == []
    assert booking(lambda: books.connect(autocommit)).process(PAID)
    assert books.lines() == ["paid"]


@pytest.mark.parametrize("then", [lambda tx: tx.commit(), lambda tx: tx.execute("commit")])
def test_a_handler_that_commits_has_failed_and_is_never_booked_twice(books, then):
    with pytest.raises((SettlehookError, psycopg.ProgrammingError)):
        booking(books.connect, then).process(PAID)
    booking(books.connect).process(PAID)
    assert books.lines() == ["paid"]


def test_an_error_that_aborted_the_transaction_is_a_failure_though_it_was_caught(books):
    books.run("create table one (id integer not null)")

    def swallow(tx):
        with suppress(psycopg.Error, sqlite3.Error):
            tx.execute(f"insert {'or rollback' if books.kind == 'sqlite' else ''} into one values (null)")

    with pytest.raises(SettlehookError, match="aborted"):
        booking(books.connect, swallow).process(PAID)
    assert books.lines() == books.run("select key from settlehook_inbox") == []


def test_rivals_take_turns_and_consumers_stay_apart(books):
    with ThreadPoolExecutor(8) as threads:
        ran = threads.map(lambda n: booking(books.connect, name=f"c{n % 2}").process(PAID), range(16))
        assert sum(ran) == 2
    assert books.lines() == ["paid", "paid"]


def test_handle_needs_a_transaction_and_undoes_a_failure_that_its_caller_catches(books):
    with pytest.raises(SettlehookError, match="autocommit"):
        booking(books.connect).handle(books.connect(autocommit=True), PAID)
    with books.connect() as tx, suppress(RuntimeError):
        booking(books.connect, fail).handle(tx, PAID)
    assert books.lines() == books.run("select key from settlehook_inbox") == []


def commits_with_the_caller(books, begin, book):
    inbox = Inbox(books.connect)
    inbox.on_outcome(lambda tx, _: book(tx))
    for ends_well in False, True, True:
        with suppress(RuntimeError), begin() as tx:
            if inbox.handle(tx, PAID):
                inbox.submit(tx, "pay", "R", {})
            ends_well or fail()
        assert len(books.lines()) == len(inbox.calls()) == ends_well


def test_sqlalchemy(books):
    driver = "sqlite://" if books.kind == "sqlite" else "postgresql+psycopg://"
    engine = sqlalchemy.create_engine(driver, creator=books.connect)
    for begin in engine.begin, sqlalchemy.orm.sessionmaker(engine).begin:
        commits_with_the_caller(books, begin, lambda tx: tx.execute(sqlalchemy.text(BOOK)))
        for table in "ledger", "settlehook_inbox", "settlehook_outbox":
            books.run(f"delete from {table}")


def test_django(books, monkeypatch):
    if not settings.configured:
        settings.configure()
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": books.path}
    if books.kind == "postgres":
        options = psycopg.conninfo.conninfo_to_dict(os.environ["DATABASE_URL"])
        options["options"] = f"-c search_path={books.schema}"
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": options["dbname"], "OPTIONS": options}
    connections = ConnectionHandler({"default": database})
    monkeypatch.setattr(django.db.transaction, "connections", connections)

    class Atomic(django.db.transaction.Atomic):
        def __enter__(self):
            super().__enter__()
            return connections["default"]

    commits_with_the_caller(books, lambda: Atomic(None, True, False), lambda tx: tx.cursor().execute(BOOK))


@pytest.mark.parametrize("books", ["postgres"], indirect=True)
def test_a_pool_with_its_own_row_factory_and_an_id_too_long_for_an_index(books):
    options = {"options": f"-c search_path={books.schema}", "row_factory": psycopg.rows.dict_row}
    long = testing.outcome(secrets.token_hex(2048), "succeeded")
    with psycopg_pool.ConnectionPool(os.environ["DATABASE_URL"], kwargs=options, min_size=1) as pool:
        assert [booking(pool.connection).process(long) for _ in range(2)] == [True, False]
    assert books.lines() == ["paid"]


def test_a_push_is_verified_and_answered(books):
    body, headers = testing.signed(PAID, SECRET)
    inbox = booking(books.connect)
    assert inbox.receive(body + b" ", headers, SECRET) == inbox.receive(b"\xff", {}, SECRET) == 401
    assert booking(books.connect, fail).receive(body, headers, SECRET) == 500
    assert books.lines() == []
    titled = {name.title(): value for name, value in headers.items()}
    assert inbox.receive(body, headers, SECRET) == inbox.receive(body, titled, SECRET) == 200
    assert books.lines() == ["paid"]


def test_a_handler_that_is_added_later_gets_a_replay_and_pruning_forgets(books):
    assert not Inbox(books.connect).process(PAID)
    inbox = booking(books.connect)
    assert inbox.process(PAID)
    assert (inbox.prune(), Inbox(books.connect, name="x").prune(timedelta(0))) == (0, 0)
    assert inbox.prune(timedelta(0)) == 1


def test_an_async_handler_is_refused(books):
    async def book(tx, outcome): ...

    with pytest.raises(TypeError, match="async"):
        Inbox(books.connect).on_outcome(book)
    inbox = Inbox(books.connect)
    inbox.on_outcome(lambda tx, outcome: book(tx, outcome))
    with pytest.raises(TypeError, match="async"):
        inbox.process(PAID)
    assert booking(books.connect).process(PAID)


def test_on_sqlite_a_handler_cannot_commit_half_of_its_work(tmp_path):
    books = Books("sqlite", tmp_path)

    def commit_by_habit(tx):
        with tx:
            tx.execute(BOOK)

    with pytest.raises(SettlehookError, match="with tx"):
        booking(books.connect, commit_by_habit).process(PAID)
    assert books.lines() == [] and booking(books.connect).process(PAID)
