"""Messages for testing your handlers without a server. Pass them to `Inbox.process` or `Inbox.handle`."""

import itertools
import json
from datetime import UTC, datetime, timedelta

from standardwebhooks.webhooks import Webhook

from ._types import Json, Message, camel_case

_START = datetime.now(UTC)
_sequence = itertools.count(1)


def message(type: str, **data: Json) -> Message:
    """A notification of any type. Each one is later than the one before."""
    timestamp = _START + timedelta(milliseconds=next(_sequence))
    fields = {"source": "test", "revision": 0} | {camel_case(name): value for name, value in data.items()}
    return {"type": type, "timestamp": timestamp.isoformat(timespec="milliseconds"), "data": fields}


def outcome(task_id: str, state: str, *, revision: int = 1, **data: Json) -> Message:
    """A `task.settled`, or from revision 2 a `task.corrected`."""
    type = "task.settled" if revision == 1 else "task.corrected"
    return message(type, task_id=task_id, state=state, revision=revision, **data)


def rejected(request_id: str, *, revision: int = 1, **data: Json) -> Message:
    return message("request.rejected", request_id=request_id, state="rejected", revision=revision, **data)


def event(event_id: str, event_type: str, payload: Json, **data: Json) -> Message:
    return message("event.received", event_id=event_id, event_type=event_type, payload=payload, **data)


def signed(message: Message, secret: str) -> tuple[bytes, dict[str, str]]:
    """The body and the headers of a push, for testing your HTTP route."""
    body, id, at = json.dumps(message), f"msg_{next(_sequence)}", datetime.now(UTC)
    signature = Webhook(secret).sign(id, at, body)
    seconds = str(int(at.timestamp()))
    return body.encode(), {"webhook-id": id, "webhook-timestamp": seconds, "webhook-signature": signature}
