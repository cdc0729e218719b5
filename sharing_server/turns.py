"""Lets short requests pass long work.

Python runs one thread at a time, so a request that shares the process with a busy thread waits for
it at every step. Long work therefore comes in turns of a few milliseconds, and between two it
stands aside for other recipients' requests that have only just begun. It keeps a third of its speed
however many of those there are.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

recipient_at_work: ContextVar[str | None] = ContextVar("recipient_at_work", default=None)
"""The recipient for whom this task or thread works. None for the server's own work."""

_SHORT_SECONDS = 0.05
_SHORTEST_TURN_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.03
_PAUSE_PER_TURN = 2

_begun: dict[object, tuple[str, float]] = {}
_one_has_ended = threading.Condition()
_thread = threading.local()


@contextmanager
def request_of(recipient: str) -> Iterator[None]:
    """Marks a request as under way.

    Others stand aside for it, until it proves to be long itself.
    """
    recipient_at_work.set(recipient)
    key = object()
    _begun[key] = recipient, time.monotonic()
    try:
        yield
    finally:
        del _begun[key]
        with _one_has_ended:
            _one_has_ended.notify_all()


@contextmanager
def turn() -> Iterator[None]:
    """Marks a step of long work, in a thread. It may first wait for others' new requests."""
    worked: float = getattr(_thread, "worked", 0)
    if worked >= _SHORTEST_TURN_SECONDS:
        seconds, worked = min(_PAUSE_PER_TURN * worked, _LONGEST_PAUSE_SECONDS), 0
        with _one_has_ended:
            _one_has_ended.wait_for(_nobody_else_is_new, seconds)
    started = time.monotonic()
    try:
        yield
    finally:
        _thread.worked = worked + time.monotonic() - started


def _nobody_else_is_new() -> bool:
    own, since = recipient_at_work.get(), time.monotonic() - _SHORT_SECONDS
    return all(name == own or at < since for name, at in list(_begun.values()))
