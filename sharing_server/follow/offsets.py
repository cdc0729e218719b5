"""Where a stream goes on, as a value, as text, and as a checkpoint file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from sharing_server.atomic_files import write_atomically
from sharing_server.errors import FollowError
from sharing_server.follow.rollbacks import Mark
from sharing_server.follow.windows import WindowRoute

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Offset:
    """The place in a table's versions at which a stream goes on."""

    table_id: str
    next_version: int
    in_snapshot: bool = False
    """Whether `next_version` is to be delivered whole, and not as its changes."""
    mark: Mark | None = None
    window_date: date | None = None
    """The date that the table's window went by in the snapshot, if it has one."""

    @classmethod
    def parse(cls, text: str | bytes, table: str, origin: str) -> Self:
        """Reads an offset that must be this table's. `origin` names the text in errors."""
        try:
            saved = json.loads(text)
            if saved["version"] != _FORMAT_VERSION:
                raise FollowError(f"{origin} was written by a later release.")
            if saved["table"].lower() != table.lower():
                raise FollowError(f"{origin} belongs to {saved['table']}. Use another.")
            mark, day = saved.get("mark"), saved.get("windowDate")
            return cls(
                saved["tableId"],
                int(saved["nextVersion"]),
                saved["inSnapshot"] is True,
                _parsed_mark(mark) if mark else None,
                date.fromisoformat(day) if day else None,
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            raise FollowError(
                f"{origin} is not a checkpoint. Start a new one, or restore this one."
            ) from None

    def text(self, table: str, indent: int | None = None) -> str:
        saved: dict[str, Any] = {
            "version": _FORMAT_VERSION,
            "table": table,
            "tableId": self.table_id,
            "nextVersion": self.next_version,
            "inSnapshot": self.in_snapshot,
        }
        if mark := self.mark:  # In hex, as tools that read JSON round long numbers.
            saved["mark"] = {"route": mark.route, "first": mark.first, "digest": f"{mark.digest:x}"}
            if mark.columns is not None:
                saved["mark"] |= {"columns": f"{mark.columns:x}", "timestamp": mark.timestamp}
        if self.window_date:
            saved["windowDate"] = self.window_date.isoformat()
        return json.dumps(saved, indent=indent)


def _parsed_mark(saved: dict[str, Any]) -> Mark:
    columns = int(saved["columns"], 16) if "columns" in saved else None
    route, first = WindowRoute(saved["route"]), int(saved["first"])
    return Mark(route, first, int(saved["digest"], 16), columns, saved.get("timestamp"))


@dataclass(frozen=True)
class StreamCheckpoint:
    """The file that holds a stream's offset."""

    path: Path | None
    """The file's path. With None, nothing is kept."""
    table: str

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Keeps other processes out. The system frees the lock if this one is killed."""
        if self.path is None:
            yield self
            return
        path = self.path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0)
        except Timeout:
            raise FollowError(f"Another process is using the checkpoint {self.path}.") from None
        with lock:
            yield replace(self, path=path)

    def load(self) -> Offset | None:
        if self.path is None or not self.path.exists():
            return None
        return Offset.parse(self.path.read_bytes(), self.table, str(self.path))

    def save(self, offset: Offset) -> Offset:
        if self.path:
            write_atomically(self.path, offset.text(self.table, indent=2) + "\n", mode=0o644)
        return offset
