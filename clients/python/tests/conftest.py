"""These tests need PostgreSQL and a running settlehook. `scripts/test clients::` starts both."""

import os
import sqlite3
import uuid
from contextlib import closing

import psycopg
import pytest
from settlehook import Client, Inbox


class Books:
    """An empty database with a table `ledger`."""

    def __init__(self, kind, folder):
        self.kind, self.path, self.schema = kind, folder / "app.db", f"test_{uuid.uuid4().hex}"
        if kind == "postgres":
            self.run(f"create schema {self.schema}")
        self.run("create table ledger (line text)")
        Inbox(self.connect).install()

    def connect(self, autocommit=False):
        if self.kind == "sqlite":
            return sqlite3.connect(self.path, isolation_level=None if autocommit else "")
        options = f"-c search_path={self.schema}"
        return psycopg.connect(os.environ["DATABASE_URL"], options=options, autocommit=autocommit)

    def run(self, sql):
        with closing(self.connect(autocommit=True)) as connection:
            cursor = connection.execute(sql)
            return [row[0] for row in cursor.fetchall()] if cursor.description else []

    def lines(self):
        return self.run("select line from ledger")


@pytest.fixture(params=["sqlite", "postgres"])
def books(request, tmp_path):
    return Books(request.param, tmp_path)


@pytest.fixture
def client():
    return Client(os.environ["SETTLEHOOK_URL"], "other-token")
