"""The audit log: a JSON line for each request, refused ones too. It holds no secret."""

import asyncio
import logging
import os
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import orjson

from sharing_server.config.settings import Settings

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_LONGEST_TEXT = 200


@dataclass(slots=True)
class Event:
    """Filled in as a request goes along."""

    request_id: str
    action: str
    address: str
    recipient: str | None = None
    share: str | None = None
    schema: str | None = None
    table: str | None = None
    first_version: int | None = None
    last_version: int | None = None
    files: int | None = None
    bytes: int | None = None
    """The size of the files named, or of what a download sent."""
    status: int | None = None
    error_code: str | None = None
    is_complete: bool = True
    seconds: float = 0

    @property
    def outcome(self) -> str:
        if self.status is None or not self.is_complete:
            return "failed" if self.error_code else "disconnected"
        return "ok" if self.status < 400 else "refused" if self.status < 500 else "failed"


class AuditLog:
    def __init__(self, path: Path | None) -> None:
        """None for standard output."""
        self._path = path
        self._descriptor = self._open(path) if path else sys.stdout.fileno()
        self._next_look = 0.0
        self._pending = bytearray()
        # Workers may share a pipe, which keeps only short writes whole.
        self._largest_write = 65_536 if path else 4096

    @classmethod
    def from_settings(cls, settings: Settings) -> "AuditLog":
        if settings.audit_log:
            return cls(None if settings.audit_log == "-" else Path(settings.audit_log))
        try:
            return cls(settings.state_dir / "audit.jsonl")
        except OSError as error:
            logger.warning("The audit log goes to standard output, as %s.", error)
            return cls(None)

    def write(self, event: Event) -> None:
        record = {
            "version": _FORMAT_VERSION,
            "time": datetime.now(UTC),
            "requestId": event.request_id,
            "recipient": _short(event.recipient),
            "address": event.address,
            "action": event.action,
            "share": _short(event.share),
            "schema": _short(event.schema),
            "table": _short(event.table),
            "firstVersion": event.first_version,
            "lastVersion": event.last_version,
            "files": event.files,
            "bytes": event.bytes,
            "status": event.status,
            "outcome": event.outcome,
            "errorCode": event.error_code,
            "seconds": round(event.seconds, 4),
        }
        line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
        if len(self._pending) + len(line) > self._largest_write:
            self._flush()
        if not self._pending:
            # The requests that end in one turn of the event loop share a write.
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending += line

    def _flush(self) -> None:
        lines, self._pending = self._pending, bytearray()
        try:
            self._follow_rotation()
            os.write(self._descriptor, lines)
        except OSError as error:
            logger.error("Cannot write the audit log (%s): %s", error.strerror, lines.decode())

    def _follow_rotation(self) -> None:
        if self._path is None or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + 1
        if not (
            self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._descriptor))
        ):
            old, self._descriptor = self._descriptor, self._open(self._path)
            os.close(old)

    @staticmethod
    def _open(path: Path) -> int:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def _short(text: str | None) -> str | None:
    """In ASCII, since some readers split lines at characters such as U+2028."""
    if text is None or (text.isascii() and len(text) <= _LONGEST_TEXT):
        return text
    return text.encode("ascii", "backslashreplace")[:_LONGEST_TEXT].decode()
