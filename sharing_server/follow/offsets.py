"""The checkpoint file, which says where a stream goes on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from sharing_server.atomic_files import write_atomically
from sharing_server.errors import FollowError

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Offset:
    """Where a stream goes on."""

    table_id: str
    next_version: int
    in_snapshot: bool = False
    """Whether `next_version` is to be delivered whole, and not as its changes."""


@dataclass(frozen=True)
class Checkpoint:
    """The file that holds a stream's offset."""

    path: Path | None
    """None keeps nothing."""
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
        try:
            saved = json.loads(self.path.read_bytes())
            if saved["version"] != _FORMAT_VERSION:
                raise FollowError(f"{self.path} was written by a later release.")
            if saved["table"].lower() != self.table.lower():
                raise FollowError(f"{self.path} belongs to {saved['table']}. Use another file.")
            return Offset(saved["tableId"], int(saved["nextVersion"]), saved["inSnapshot"] is True)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise FollowError(
                f"{self.path} is not a checkpoint. Name a new file, or restore this one."
            ) from None

    def save(self, offset: Offset) -> Offset:
        if self.path:
            saved = {
                "version": _FORMAT_VERSION,
                "table": self.table,
                "tableId": offset.table_id,
                "nextVersion": offset.next_version,
                "inSnapshot": offset.in_snapshot,
            }
            write_atomically(self.path, json.dumps(saved, indent=2) + "\n", mode=0o644)
        return offset
