"""The cases that all libraries share."""

import itertools
import json
from importlib.resources import files
from pathlib import Path

from settlehook import Inbox, testing

SHARED = Path(__file__).parents[2]
CASES = json.loads((SHARED / "cases.json").read_text())


def runs_of(books, name, messages):
    inbox, runs = Inbox(books.connect, name=name), []
    inbox.on_outcome(lambda _, it: runs.append(f"{it.state} after {it.previous or 'nothing'}"))
    inbox.on_unknown(lambda _, it: runs.append(f"unknown {it.task_id or it.request_id}"))
    inbox.on_rejected(lambda _, it: runs.append(f"rejected {it.request_id}"))
    inbox.on_progress(lambda _, it: runs.append(f"progress {it.result}"))
    inbox.on_event("charge.dispute.*")(lambda _, it: runs.append(f"event {it.event_id}"))
    with books.connect() as tx:
        for message in messages:
            inbox.handle(tx, message)
    return runs


def test_each_case_runs_the_right_handlers(books):
    for case in CASES["inOrder"]:
        assert runs_of(books, case["name"], case["messages"]) == case["runs"], case["name"]


def test_every_order_ends_in_the_latest_outcome(books):
    for case in CASES["inEveryOrder"]:
        for number, order in enumerate(itertools.permutations(case["messages"])):
            runs = [run.split(" after ") for run in runs_of(books, f"{case['name']} {number}", order * 2)]
            states = ["nothing"] + [state for state, _ in runs]
            assert [previous for _, previous in runs] == states[:-1]
            assert states[-1] == case["ends"] and len(runs) <= len(order)


def test_tables_and_keys_are_the_shared_ones(books):
    assert files("settlehook").joinpath("tables.sql").read_text() == (SHARED / "tables.sql").read_text()
    key = CASES["key"]
    runs_of(books, "default", [testing.outcome(key["taskId"], "failed", source=key["source"])])
    assert books.run("select key from settlehook_inbox") == [key["is"]]
