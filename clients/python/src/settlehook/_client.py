"""The calls of settlehook's `/v1` API."""

import json
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Unpack
from urllib.parse import quote, urlencode, urlsplit

from ._types import (
    Call,
    Delivery,
    Json,
    Observed,
    RegisterFields,
    Request,
    Source,
    SubmitFields,
    Task,
    camel_case,
)


class SettlehookError(Exception):
    """The base of this library's errors."""


class ApiError(SettlehookError):
    """The server refused a call. `code` is stable, and `detail` is for people."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(f"{status} {code}: {detail}")
        self.status, self.code, self.detail = status, code, detail


class Unavailable(SettlehookError):
    """No answer came in time. The call may have taken effect, and repeating it is safe."""


def encode(fields: Mapping[str, Json]) -> str:
    return json.dumps({camel_case(name): value for name, value in fields.items()}, allow_nan=False)


def _path(*segments: str) -> str:
    return "/v1/" + "/".join(quote(str(segment), safe="") for segment in segments)


def _duration(seconds: float) -> str:
    return f"{round(seconds * 1000)}ms"


class Client:
    """A 503 or a lost connection is retried for `retry_for` seconds. Threads can share a client."""

    def __init__(self, url: str, token: str, *, timeout: float = 10, retry_for: float = 10) -> None:
        self._url = urlsplit(url)
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError("the URL has to look like http://127.0.0.1:8081")
        # The error that http.client has for a bad header would repeat the token.
        self._token = token.strip()
        if not self._token.isprintable():
            raise ValueError("the token holds a control character")
        self._timeout, self._retry_for = timeout, retry_for

    def register(self, source: str, task_id: str, **fields: Unpack[RegisterFields]) -> Task:
        """Tells settlehook about a task that you have created at the provider."""
        return Task.from_json(self._call("PUT", _path("tasks", source, task_id), encode(fields)))

    def submit(
        self, source: str, request_id: str, params: Json, *, wait: float = 0, **fields: Unpack[SubmitFields]
    ) -> Request:
        """Has settlehook create a task, and waits up to `wait` seconds for the provider's answer."""
        path = f"{_path('requests', source, request_id)}?wait={_duration(wait)}"
        return Request.from_json(self._call("PUT", path, encode({"params": params, **fields}), wait))

    def get_request(self, source: str, request_id: str, *, wait: float = 0) -> Request:
        path = f"{_path('requests', source, request_id)}?wait={_duration(wait)}"
        return Request.from_json(self._call("GET", path, wait=wait))

    def get(self, source: str, task_id: str) -> Task:
        return Task.from_json(self._call("GET", _path("tasks", source, task_id)))

    def wait(self, source: str, task_id: str, timeout: float = 30) -> Task:
        """Returns the task once it has settled, or as it is after `timeout` seconds."""
        end = time.monotonic() + timeout
        while True:
            wait = min(max(end - time.monotonic(), 0), 60)
            path = f"{_path('tasks', source, task_id)}?wait={_duration(wait)}"
            task = Task.from_json(self._call("GET", path, wait=wait))
            if task.revision > 0 or time.monotonic() >= end:
                return task

    def cancel(self, source: str, task_id: str) -> Task:
        """Asks the provider to stop. The task can still succeed, so wait for its outcome."""
        return Task.from_json(self._call("POST", _path("tasks", source, task_id, "cancel")))

    def observe(
        self,
        source: str,
        task_id: str,
        status: str,
        *,
        result: Json = None,
        error: Json = None,
        occurred_at: str | None = None,
    ) -> Observed:
        """Reports what your own query of the provider found."""
        found = {"status": status, "result": result, "error": error, "occurred_at": occurred_at}
        body = encode({name: value for name, value in found.items() if value is not None})
        return Observed.from_json(self._call("POST", _path("tasks", source, task_id, "observations"), body))

    def put_source(self, name: str, values: Mapping[str, str | Sequence[str]]) -> Source:
        """Makes the source `TEMPLATE.ID`, or replaces its values."""
        return Source.from_json(self._call("PUT", _path("sources", name), encode({"values": dict(values)})))

    def get_source(self, name: str) -> Source:
        return Source.from_json(self._call("GET", _path("sources", name)))

    def list_sources(self, template: str) -> Iterator[Source]:
        query = {"template": template}
        while True:
            page = self._call("GET", f"{_path('sources')}?{urlencode(query)}")
            yield from map(Source.from_json, page["items"])
            if page["next"] is None:
                return
            query["cursor"] = page["next"]

    def delete_source(self, name: str) -> None:
        self._call("DELETE", _path("sources", name))

    def pull(self, *, limit: int = 10, wait: float = 0) -> list[Delivery]:
        """Leases notifications. `Inbox.run` makes this call and the next three for you."""
        body = encode({"max": limit, "wait": _duration(wait)})
        page = self._once("POST", _path("notifications", "receive"), body, self._timeout + wait)
        return [Delivery.from_json(item) for item in page["items"]]

    def ack(self, receipts: Sequence[str]) -> None:
        self._call("POST", _path("notifications", "ack"), encode({"receipts": receipts}))

    def nack(self, receipts: Sequence[str], reason: str, *, delay: str | None = None) -> None:
        body = encode({"receipts": receipts, "reason": reason, "delay": delay})
        self._call("POST", _path("notifications", "nack"), body)

    def extend(self, receipts: Sequence[str]) -> None:
        self._once("POST", _path("notifications", "extend"), encode({"receipts": receipts}), self._timeout)

    def send_queued(self, call: Call, timeout: float) -> None:
        """Makes one attempt at a call from the outbox."""
        resource = "requests" if call.call == "submit" else "tasks"
        self._once("PUT", _path(resource, call.source, call.id), call.body, timeout)

    def _call(self, method: str, path: str, body: str | None = None, wait: float = 0) -> Json:
        end, gap = time.monotonic() + self._retry_for, 0.1
        while True:
            try:
                return self._once(method, path, body, self._timeout + wait)
            except Unavailable:
                if time.monotonic() + gap > end:
                    raise
            time.sleep(random.uniform(gap / 2, gap))
            gap = min(2 * gap, 2)

    def _once(self, method: str, path: str, body: str | None, timeout: float) -> Json:
        connect = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            with closing(connect(self._url.netloc, timeout=timeout)) as connection:
                connection.request(method, self._url.path.rstrip("/") + path, body, headers)
                response = connection.getresponse()
                text = response.read()
        except (OSError, HTTPException) as error:
            raise Unavailable(f"settlehook did not answer: {error}") from error
        if response.status < 300:
            return json.loads(text) if text else None
        is_problem = response.headers.get_content_type() == "application/problem+json"
        problem = json.loads(text) if is_problem else {}
        refusal = ApiError(
            response.status, problem.get("code", "http"), problem.get("detail", response.reason)
        )
        # A proxy answers 502 or 504 for a connection that it has lost.
        raise Unavailable(str(refusal)) if response.status in (502, 503, 504) else refusal
