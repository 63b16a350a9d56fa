"""The pull loop."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from ._client import Client, SettlehookError
from ._records import milliseconds, now
from ._types import Delivery, Message

log = logging.getLogger("settlehook")

# The pull waits no longer than this, so that a worker stops promptly.
_WAIT_SECONDS = 2


def describe(error: Exception) -> str:
    text = f"{type(error).__name__}: {error}"[:512]
    return "".join(character if character.isprintable() else " " for character in text)


def repeat(step: Callable[[], object], gap: float, stop: threading.Event) -> None:
    """Repeats a step until `stop` is set, and waits longer after each failure in a row."""
    failures = 0
    while not stop.is_set():
        try:
            step()
            failures = 0
        except Exception as error:
            failures += 1
            log.warning("trying again after %s", describe(error))
        stop.wait(min(0.1 * 2 ** min(failures, 5), 2) if failures else gap)


class Worker:
    def __init__(
        self,
        client: Client,
        process: Callable[[Message], object],
        database_is_up: Callable[[], bool],
        stop: threading.Event,
    ) -> None:
        self._client, self._process, self._database_is_up, self._stop = client, process, database_is_up, stop

    def take_batch(self) -> None:
        held = self._client.pull(wait=_WAIT_SECONDS)
        if not held:
            return
        done = threading.Event()
        # The bounds keep a clock that is wrong from making the gap useless.
        gap = min(max((milliseconds(held[0].leased_until) - now()) / 3000, 0.1), 2)
        threading.Thread(target=self._extend_leases, args=(held, gap, done), daemon=True).start()
        try:
            while held and not self._stop.is_set():
                if self._answer(held[0]):
                    held.pop(0)
            if held:
                self._client.nack([item.receipt for item in held], "the worker stopped", delay="0s")
        finally:
            done.set()

    def _answer(self, item: Delivery) -> bool:
        """Returns False while the database is down, so that an outage uses up no attempts."""
        try:
            self._process(item.body)
        except Exception as error:
            if not self._database_is_up():
                log.warning("waiting for the database after %s", describe(error))
                self._stop.wait(1)
                return False
            log.exception("the handler failed for the notification %s", item.id)
            self._client.nack([item.receipt], describe(error))
        else:
            self._client.ack([item.receipt])
        return True

    def _extend_leases(self, held: list[Delivery], gap: float, done: threading.Event) -> None:
        while not done.wait(gap):
            # A lease that runs out only brings a repeat, which the inbox drops.
            with suppress(SettlehookError):
                self._client.extend([item.receipt for item in held.copy()])
