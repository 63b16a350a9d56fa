"""Take each task's outcome from settlehook once, inside your own database transaction."""

from ._client import ApiError, Client, SettlehookError, Unavailable
from ._inbox import Inbox, InvalidSignature, verify
from ._types import (
    Call,
    Delivery,
    Event,
    Notice,
    Observed,
    Outcome,
    Progress,
    RegisterFields,
    Request,
    Source,
    SubmitFields,
    Task,
)

__all__ = [
    "ApiError",
    "Call",
    "Client",
    "Delivery",
    "Event",
    "Inbox",
    "InvalidSignature",
    "Notice",
    "Observed",
    "Outcome",
    "Progress",
    "RegisterFields",
    "Request",
    "SettlehookError",
    "Source",
    "SubmitFields",
    "Task",
    "Unavailable",
    "verify",
]
