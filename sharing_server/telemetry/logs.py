"""The operator's log: one line per event, marked with the request that caused it."""

import logging
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from sharing_server.telemetry.line_queue import LineQueue

request_id: ContextVar[str] = ContextVar("request_id", default="-")

_STANDARD_ERROR = 2
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class _OneLine(logging.Formatter):
    """Escapes control characters, so that a recipient's text cannot pose as a log line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        message = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], record.message)
        return f"{self.formatTime(record)} {record.levelname} [{request_id.get()}] {message}"


class _QueuedHandler(logging.Handler):
    """Writes to standard error from a thread, and drops the lines that there is no room for."""

    def __init__(self) -> None:
        super().__init__()
        self._lines = LineQueue(self._write, largest_write=4096)
        self._dropped = 0

    def emit(self, record: logging.LogRecord) -> None:
        note = f"{self._dropped} log lines were not read in time.\n" if self._dropped else ""
        line = f"{note}{self.format(record)}\n".encode(errors="backslashreplace")
        self._dropped = 0 if self._lines.put(line) else self._dropped + 1

    def flush(self) -> None:
        self._lines.drain(seconds=2)

    @staticmethod
    def _write(lines: bytes) -> None:
        with suppress(OSError):
            while lines:
                lines = lines[os.write(_STANDARD_ERROR, lines) :]


def configure_logging() -> None:
    _log_through(logging.StreamHandler())
    logging.getLogger("sharing_server").setLevel(logging.INFO)
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)


@contextmanager
def logging_without_waiting() -> Iterator[None]:
    """Logs through a queue, so that a pipe or terminal that is not read cannot stop a server."""
    if stat.S_ISREG(os.fstat(_STANDARD_ERROR).st_mode):
        yield
        return
    handler = _QueuedHandler()
    _log_through(handler)
    try:
        yield
    finally:
        handler.flush()


def _log_through(handler: logging.Handler) -> None:
    handler.setFormatter(_OneLine())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
