"""The shop's one page, and its buttons."""

import os
import uuid
from html import escape

import shop
from web import Answer, Call, button, page

ORDERS = """select id, state,
    (select coalesce(sum(amount), 0) from ledger where ledger.payment = orders.payment),
    (select coalesce(group_concat(state, ', '), '') from refunds where order_id = orders.id)
    from orders order by id desc"""


def route(call: Call) -> Answer:
    match call.method, call.path:
        case "POST", ["buy"]:
            return Answer(location=shop.place_order(os.environ["SHOP_URL"]) or "/")
        case "POST", ["refund", order, refund_id]:
            shop.refund(int(order), refund_id, 500)
            return Answer(location="/")
        case "GET", [""]:
            return overview()
    return Answer(status=404)


def overview() -> Answer:
    rows = ""
    for order, state, balance, refunds in shop.connect().execute(ORDERS):
        action = button(f"/refund/{order}/{uuid.uuid4()}", "Refund €5") if state == "succeeded" else ""
        rows += f"<tr><td>{order}<td>{escape(state)}<td>€{balance / 100:.2f}<td>{escape(refunds)}<td>{action}"
    return page(
        "The shop",
        f"""<meta http-equiv=refresh content=2>{button("/buy", "Buy a teapot for €19")}
        <a href="{os.environ["STRIPE_URL"]}">Stripe's Dashboard</a> ·
        <a href="{os.environ["SETTLEHOOK_URL"]}/console">settlehook's console</a>
        <table><tr><th>Order<th>State<th>Balance<th>Refunds<th>{rows}</table>""",
    )
