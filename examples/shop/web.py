"""A very small web framework, so that the example needs no other."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

STYLE = "body{font:16px system-ui;margin:2rem}td,th{padding:.3rem 1rem;text-align:left}form{display:inline}"


@dataclass
class Call:
    method: str
    path: list[str]
    form: dict[str, str]
    key: str | None


@dataclass
class Answer:
    text: str = ""
    status: int = 200
    location: str | None = None


def page(title: str, body: str) -> Answer:
    return Answer(
        f"<!doctype html><meta charset=utf-8><title>{title}</title><style>{STYLE}</style>"
        f"<h1>{title}</h1>{body}"
    )


def button(action: str, label: str) -> str:
    return f'<form method=post action="{escape(action)}"><button>{escape(label)}</button></form> '


def serve(route: Callable[[Call], Answer]) -> str:
    """Serves on a free port of this machine, and returns the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
            answer = route(
                Call(self.command, self.path.split("/")[1:], form, self.headers["Idempotency-Key"])
            )
            self.send_response(303 if answer.location else answer.status)
            if answer.location:
                self.send_header("Location", answer.location)
            self.send_header("Content-Type", "application/json" if answer.text[:1] == "{" else "text/html")
            self.send_header("Content-Length", str(len(answer.text.encode())))
            self.end_headers()
            self.wfile.write(answer.text.encode())

        do_GET = do_POST

        def log_message(self, *_: object) -> None:
            """The terminal is left to settlehook's log."""

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
