"""Registers a task with settlehook, and acts once on each revision of its outcome.

pip install standardwebhooks
SHOP_TOKEN=... SHOP_NOTIFY_SECRET=whsec_... python client.py T-1
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import quote
from urllib.request import Request, urlopen

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

API = os.environ.get("SETTLEHOOK_URL", "http://127.0.0.1:8081")
WEBHOOK = Webhook(os.environ["SHOP_NOTIFY_SECRET"])

# In a real application this is a column, written in the same transaction as the work.
revisions: dict[tuple[str, str], int] = {}


def register(task_id: str) -> None:
    request = Request(
        f"{API}/v1/tasks/exports/{quote(task_id, safe='')}",
        method="PUT",
        data=json.dumps({"metadata": {"order": 17}}).encode(),
        headers={"Authorization": f"Bearer {os.environ['SHOP_TOKEN']}"},
    )
    with urlopen(request, timeout=10):
        print("registered", flush=True)


def apply(task: dict[str, Any]) -> None:
    """A redelivery repeats a revision, and a correction can overtake what it corrects."""
    key = (task["source"], task["taskId"])
    if task["revision"] > revisions.get(key, 0):
        revisions[key] = task["revision"]
        print(f"revision {task['revision']}: {task['state']}", flush=True)
    else:
        print(f"revision {task['revision']}: known already", flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            message = WEBHOOK.verify(body, dict(self.headers))
        except WebhookVerificationError:
            # After a 401 settlehook keeps the notification, in case our secret is the wrong one.
            self.send_error(401)
            return
        if message["type"] in ("task.settled", "task.corrected"):
            apply(message["data"])
        self.send_response(204)
        self.end_headers()


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(os.environ.get("PORT", "3000"))), Handler)
    register(sys.argv[1])
    server.serve_forever()
