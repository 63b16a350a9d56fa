"""A worker that writes a ledger. The tests in Rust run it, and its twin in TypeScript, in the same way.

With the argument `balances` it prints each order's balance. An outcome's result can be `raise`, or a
file for whose deletion the handler waits. `CRASH_AT` kills the worker at its Nth outcome, before the
commit if N is even and after it if N is odd. `UNGUARDED` makes it forget what it has handled.
"""

import json
import os
import signal
import sqlite3
import sys
import time

from settlehook import Client, Inbox

DATABASE, CRASH_AT = os.environ["DATABASE_URL"], int(os.environ.get("CRASH_AT", -1))
handled = 0


def connect():
    if not DATABASE.startswith("postgres"):
        return sqlite3.connect(DATABASE)
    import psycopg

    return psycopg.connect(DATABASE)


def crash_if(parity):
    if 0 < CRASH_AT <= handled and CRASH_AT % 2 == parity:
        os.kill(os.getpid(), signal.SIGKILL)


class Crashing(Client):
    def ack(self, receipts):
        crash_if(1)
        super().ack(receipts)


inbox = Inbox(connect)


@inbox.on_outcome
def book(tx, outcome):
    global handled
    handled += 1
    change = (outcome.state == "succeeded") - (outcome.previous == "succeeded")
    tx.execute(f"insert into ledger values ('{outcome.task_id}', {change})")
    if outcome.result == "raise":
        raise RuntimeError("out of stock")
    if isinstance(outcome.result, str):
        print("waiting", flush=True)
        while os.path.exists(outcome.result):
            time.sleep(0.01)
    if "UNGUARDED" in os.environ:
        tx.execute("delete from settlehook_inbox")
    crash_if(0)


if sys.argv[1:] == ["balances"]:
    inbox.install()
    with connect() as tx:
        tx.execute("create table if not exists ledger (task text, change integer)")
        print(json.dumps(dict(tx.execute("select task, sum(change) from ledger group by task").fetchall())))
else:
    inbox.run(Crashing(os.environ["SETTLEHOOK_URL"], os.environ["SETTLEHOOK_TOKEN"], retry_for=1))
