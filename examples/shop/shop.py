"""The shop's dealings with money. `pages.py` has its web pages."""

import os
import sqlite3

from settlehook import Client, Event, Inbox, Notice, Outcome, SubmitFields

PRICE = 1900
TABLES = """
create table if not exists orders (id integer primary key, state text not null, payment text);
create table if not exists refunds (id text primary key, order_id integer not null, state text not null);
create table if not exists ledger (payment text not null, cause text not null, amount integer not null);
"""


def connect() -> sqlite3.Connection:
    return sqlite3.connect("shop.db")


client = Client(os.environ["SETTLEHOOK_URL"], os.environ["SETTLEHOOK_TOKEN"])
inbox = Inbox(connect)


@inbox.on_outcome
def take_outcome(tx: sqlite3.Connection, outcome: Outcome) -> None:
    if outcome.previous == "succeeded":  # This is a correction, so the earlier booking is void.
        tx.execute("delete from ledger where cause=?", [outcome.task_id])
    payment = outcome.result["payment_intent"] if outcome.state == "succeeded" else None
    if payment:
        amount = -outcome.result["amount"] if outcome.kind == "refund" else outcome.result["amount_total"]
        tx.execute("insert into ledger values (?, ?, ?)", [payment, outcome.task_id, amount])
    if outcome.kind == "refund":
        tx.execute("update refunds set state=? where id=?", [outcome.state, outcome.request_id])
    else:
        order = outcome.reference
        tx.execute("update orders set state=?, payment=? where id=?", [outcome.state, payment, order])


@inbox.on_rejected
def take_rejection(tx: sqlite3.Connection, notice: Notice) -> None:
    tx.execute("update refunds set state='rejected' where id=?", [notice.request_id])
    tx.execute("update orders set state='rejected' where 'order-' || id=?", [notice.request_id])


@inbox.on_event("charge.dispute.funds_*")
def take_dispute(tx: sqlite3.Connection, event: Event) -> None:
    dispute = event.payload["data"]["object"]
    amount = dispute["amount"] * (1 if event.event_type == "charge.dispute.funds_reinstated" else -1)
    tx.execute("insert into ledger values (?, ?, ?)", [dispute["payment_intent"], dispute["id"], amount])


def place_order(shop_url: str) -> str | None:
    """Stores an order with its checkout, and returns the page at which the buyer pays."""
    price = {"currency": "eur", "unit_amount": PRICE, "product_data": {"name": "Teapot"}}
    params = {
        "mode": "payment",
        "line_items": [{"quantity": 1, "price_data": price}],
        "success_url": shop_url,
    }
    with connect() as tx:
        order = tx.execute("insert into orders (state) values ('open')").lastrowid
        fields: SubmitFields = {
            "kind": "checkout_session",
            "reference": str(order),
            "expect": {"/amount_total": PRICE, "/currency": "eur"},
            "deadline": os.environ.get("CART_DEADLINE", "1m"),
        }
        inbox.submit(tx, "stripe", f"order-{order}", params, **fields)
    # The queued call survives a crash. The same call, made directly, brings the answer that the buyer needs.
    request = client.submit("stripe", f"order-{order}", params, wait=20, **fields)
    return request.answer["url"] if request.answer else None


def refund(order: int, refund_id: str, amount: int) -> None:
    """Each refund has an id of its own, so a form that is sent twice refunds once, and two forms twice."""
    with connect() as tx:
        (payment,) = tx.execute("select payment from orders where id=?", [order]).fetchone()
        if tx.execute("insert or ignore into refunds values (?, ?, 'open')", [refund_id, order]).rowcount:
            params = {"payment_intent": payment, "amount": amount}
            inbox.submit(tx, "stripe", refund_id, params, kind="refund", reference=str(order))
