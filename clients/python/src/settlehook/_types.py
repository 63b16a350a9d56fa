"""What the server answers, and what handlers are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypedDict

Json = Any
Message = Mapping[str, Json]


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


@dataclass(frozen=True, kw_only=True)
class _Parsed:
    raw: Message = field(repr=False, compare=False)
    """The whole JSON object, with any fields that this version of the library does not know."""

    @classmethod
    def from_json(cls, data: Message, **more: Json) -> Self:
        """A field that an older server does not send is None."""
        known = {each.name: data.get(camel_case(each.name)) for each in fields(cls)}
        values: dict[str, Json] = known | more | {"raw": data}
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class Task(_Parsed):
    """A job that a provider runs."""

    source: str
    task_id: str
    kind: str | None
    reference: str | None
    request_id: str | None
    metadata: Json
    state: str
    result: Json
    error: Json
    revision: int


@dataclass(frozen=True, kw_only=True)
class Outcome(Task):
    """How a task ended: `state` is `succeeded`, `failed` or `canceled`."""

    previous: str | None
    """The state that this handler last committed for the task."""


@dataclass(frozen=True, kw_only=True)
class Progress(Task):
    """An open task. `result` and `error` are what the provider last reported."""

    provider_status: str | None


@dataclass(frozen=True, kw_only=True)
class Notice(_Parsed):
    """A request or a queued call that was rejected, or a request or task whose outcome is unknown."""

    source: str
    task_id: str | None
    request_id: str | None
    reference: str | None
    metadata: Json
    error: Json
    """For a queued call that settlehook itself refused, this has a `code` beside its `message`."""


@dataclass(frozen=True, kw_only=True)
class Event(_Parsed):
    """A provider's event that was forwarded."""

    source: str
    event_id: str
    event_type: str | None
    owner: str | None
    related_id: str | None
    payload: Json


@dataclass(frozen=True, kw_only=True)
class Request(_Parsed):
    """A submission. Its `state` is `submitting`, `accepted`, `rejected` or `unknown`."""

    source: str
    request_id: str
    reference: str | None
    state: str
    revision: int
    task_id: str | None
    answer: Json
    error: Json


@dataclass(frozen=True, kw_only=True)
class Observed(_Parsed):
    """What the server made of an observation, such as `applied` or `conflict`."""

    outcome: str
    state: str | None
    conflict_id: str | None


@dataclass(frozen=True, kw_only=True)
class Source(_Parsed):
    """A source that was made from a template."""

    name: str
    template: str
    created_at: str
    updated_at: str
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Delivery(_Parsed):
    """A notification that a worker has leased."""

    id: str
    receipt: str
    leased_until: str
    body: Message


@dataclass(frozen=True)
class Call:
    """A call that is queued, or that settlehook has refused for good."""

    key: str
    call: Literal["submit", "register"]
    source: str
    id: str
    body: str
    state: Literal["queued", "rejected"]
    reason: str | None
    attempts: int


class SubmitFields(TypedDict, total=False):
    owner: str | None
    kind: str | None
    reference: str | int | None
    metadata: Json
    deadline: str | None
    expect: Mapping[str, Json] | None


class RegisterFields(SubmitFields, total=False):
    request_id: str | None
