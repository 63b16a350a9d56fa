"""As much of Stripe as the shop uses. It sends every event twice."""

import hmac
import json
import os
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from typing import Any

from web import Answer, Call, button, page

Object = dict[str, Any]

objects: dict[str, Object] = {}
answers_by_key: dict[str, Answer] = {}
lock = threading.Lock()


def create(prefix: str, **fields: object) -> Object:
    id = f"{prefix}_{len(objects) + 1}"
    objects[id] = {"id": id, "currency": "eur", **fields}
    return objects[id]


def announce(type: str, subject: Object, **changes: object) -> Object:
    subject.update(changes)
    now = int(time.time())
    body = json.dumps(
        {"id": f"evt_{time.time_ns()}", "type": type, "created": now, "data": {"object": subject}}
    )
    mac = hmac.new(os.environ["STRIPE_WEBHOOK_SECRET"].encode(), f"{now}.{body}".encode(), "sha256")
    for _ in range(2):
        with suppress(OSError), closing(HTTPConnection(os.environ["HOOKS_ADDRESS"], timeout=5)) as hook:
            hook.request("POST", "/hooks/stripe", body, {"Stripe-Signature": f"t={now},v1={mac.hexdigest()}"})
            hook.getresponse()
    return subject


def reply(subject: Object, status: int = 200) -> Answer:
    return Answer(json.dumps(subject), status)


def refund(payment: str, amount: int) -> Answer:
    """The event goes out before the answer, as it can at Stripe."""
    related = [each for each in objects.values() if each["payment_intent"] == payment]
    refunded = sum(each["amount"] for each in related if each["status"] == "succeeded")
    if refunded + amount > related[0]["amount_total"]:
        return reply({"error": {"message": "The refund is greater than the unrefunded amount."}}, 400)
    return reply(
        announce("refund.created", create("re", payment_intent=payment, amount=amount, status="succeeded"))
    )


def api(call: Call) -> Answer:
    match call.method, call.path[1:]:
        case "POST", ["checkout", "sessions"]:
            amount = int(call.form["line_items[0][price_data][unit_amount]"])
            session = create(
                "cs", amount_total=amount, status="open", payment_status="unpaid", payment_intent=None
            )
            session.update(
                url=f"{os.environ['STRIPE_URL']}/pay/{session['id']}", success_url=call.form["success_url"]
            )
            return reply(session)
        case "POST", ["checkout", "sessions", id, "expire"] if objects[id]["status"] == "open":
            return reply(announce("checkout.session.expired", objects[id], status="expired"))
        case "POST", ["refunds"]:
            return refund(call.form["payment_intent"], int(call.form["amount"]))
        case "GET", [*_, id] if id in objects:
            return reply(objects[id])
    return reply({"error": {"message": "That can't be done."}}, 400)


def dashboard() -> Answer:
    rows = ""
    for id, each in objects.items():
        buttons = {
            "complete": button(f"/refund/{id}", "Refund €2") + button(f"/dispute/{id}", "Dispute €3"),
            "succeeded": button(f"/bounce/{id}", "The bank returns it"),
        }
        rows += f"<tr><td>{id}<td>{each['status']}<td>{buttons.get(each['status'], '')}"
    return page(
        "A stand-in for Stripe", f'<a href="{os.environ["SHOP_URL"]}">The shop</a><table>{rows}</table>'
    )


def web(call: Call) -> Answer:
    match call.method, call.path:
        case "GET", ["pay", id] if id in objects:
            choices = button(f"/pay/{id}/all", "Pay") + button(f"/pay/{id}/less", "Pay too little")
            return page("Checkout", f'{choices}<a href="{objects[id]["success_url"]}">Walk away</a>')
        case "GET", _:
            return dashboard()
        case _, ["pay", id, share] if objects[id]["status"] == "open":
            objects[id].update(status="complete", payment_status="paid", payment_intent=f"pi_{id}")
            amount = objects[id]["amount_total"] if share == "all" else 100
            announce("checkout.session.completed", objects[id], amount_total=amount)
            return Answer(location=objects[id]["success_url"])
        case _, ["refund", id]:
            refund(objects[id]["payment_intent"], 200)
        case _, ["bounce", id]:
            announce("refund.failed", objects[id], status="failed")
        case _, ["dispute", id]:
            dispute = create(
                "dp", payment_intent=objects[id]["payment_intent"], amount=300, status="needs_response"
            )
            announce("charge.dispute.funds_withdrawn", dispute)
    return Answer(location="/")


def route(call: Call) -> Answer:
    with lock:
        if call.key is None:
            return api(call) if call.path[0] == "v1" else web(call)
        if call.key not in answers_by_key:
            answers_by_key[call.key] = api(call)
        return answers_by_key[call.key]
