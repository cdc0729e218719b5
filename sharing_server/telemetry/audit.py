"""The audit log: a JSON line for each request, refused ones too. It holds no secret."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import orjson

from sharing_server.config.settings import Settings
from sharing_server.telemetry.audit_sink import AuditSink, log_instead
from sharing_server.telemetry.line_queue import LineQueue
from sharing_server.telemetry.readings import Charge, Reading

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_LONGEST_TEXT = 200
_FLUSH_SECONDS = 2


@dataclass(slots=True)
class Event:
    """What the audit log says of one request. It is filled in as the request goes along."""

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
    needs_provider: bool = False
    """Whether it was refused for a fault of the table or its settings."""
    requests: int | None = None
    """How many requests this stands for, if it sums up a flood."""
    is_throttled: bool = False
    """Whether it is only counted, to be summed up with others."""
    is_admitted: bool = False
    """Whether the caller had valid credentials, and so counts against a recipient's limits."""
    door: str | None = None
    """The way in that the route belongs to. None for a route that does not exist."""
    token: str | None = None
    """The id of the secret that the request goes back to."""
    granted: tuple[str, str, str] | None = None
    """The table's own names, once the recipient has been found to have it."""
    is_download: bool = False
    """Whether this server sent the bytes itself, and did not only name the files."""
    is_range: bool = False
    """Whether it was for a range of versions, as a stream's requests are."""
    is_policy_refused: bool = False
    """Whether it was refused because the table's policy could not be applied."""
    polled_after: int | None = None
    """The version that a long poll's stream has."""
    reading: Reading | None = None
    """How it got at a table's rows, if it did."""
    charges: Sequence[Charge] = ()

    @property
    def stream_version(self) -> int | None:
        """The version up to which this request shows a stream to have read, if it is of one."""
        is_read = self.is_range and self.outcome == "ok"
        return self.last_version if is_read else self.polled_after

    @property
    def outcome(self) -> str:
        """How the request ended: ok, refused, failed or disconnected."""
        if self.status is None or not self.is_complete:
            return "failed" if self.error_code else "disconnected"
        if self.status >= 500 or self.needs_provider:
            return "failed"
        return "ok" if self.status < 400 else "refused"


def new_request_id() -> str:
    return f"{random.getrandbits(64):016x}"


class AuditLog:
    """Encodes events, and queues them for the sink."""

    def __init__(self, path: Path | None, most_bytes: int = 0) -> None:
        """Opens the audit log at a path, or on standard output if that is None."""
        sink = AuditSink(path, most_bytes)
        # Workers may share a pipe, which keeps only short writes whole.
        self._lines = LineQueue(sink.write, largest_write=65_536 if path else 4096)

    @classmethod
    def from_settings(cls, settings: Settings) -> "AuditLog":
        if settings.audit_log:
            path = None if settings.audit_log == "-" else Path(settings.audit_log)
            return cls(path, settings.audit_bytes)
        try:
            return cls(settings.state_dir / "audit.jsonl", settings.audit_bytes)
        except OSError as error:
            logger.warning("The audit log goes to standard output, as %s.", error)
            return cls(None)

    def write(self, event: Event) -> None:
        record = {
            "version": _FORMAT_VERSION,
            "time": datetime.now(UTC),
            "requestId": event.request_id,
            "recipient": _short(event.recipient),
            "token": event.token,
            "address": event.address,
            "action": event.action,
            "door": event.door,
            "share": _short(event.share),
            "schema": _short(event.schema),
            "table": _short(event.table),
            "firstVersion": event.first_version,
            "lastVersion": event.last_version,
            "files": event.files,
            "bytes": event.bytes,
            "download": event.is_download,
            "status": event.status,
            "outcome": event.outcome,
            "errorCode": event.error_code,
            "seconds": round(event.seconds, 4),
        }
        if event.requests is not None:
            record["requests"] = event.requests
        line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
        if not self._lines.put(line):
            log_instead(line, "it is not being read")

    def flush(self) -> None:
        """Waits briefly until all is written. For the end of the process."""
        for line in self._lines.drain(_FLUSH_SECONDS):
            log_instead(line, "it is not being read")


def _short(text: str | None) -> str | None:
    """Cuts a text short and escapes it to ASCII, as some readers split lines at U+2028."""
    if text is None or (text.isascii() and len(text) <= _LONGEST_TEXT):
        return text
    return text.encode("ascii", "backslashreplace")[:_LONGEST_TEXT].decode()
