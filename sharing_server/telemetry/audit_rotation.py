"""Keeps the audit log and its earlier parts within a number of bytes. All here blocks."""

import logging
import re
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from sharing_server.disk_room import has_room_for_records

logger = logging.getLogger(__name__)

_PARTS = 8
_SHARE_OF_THE_DISK = 4
_LOCK_SECONDS = 2


class AuditRotation:
    """The rotation of one file, which any number of workers may write.

    It deletes only the parts that it has named itself, and never for what others put on the disk.
    """

    def __init__(self, path: Path, most_bytes: int) -> None:
        self._path = path
        disk_bytes = shutil.disk_usage(path.parent).total
        self._most_bytes = min(most_bytes, disk_bytes // _SHARE_OF_THE_DISK or most_bytes)
        self._lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_SECONDS)
        self._has_failed = False

    def make_room(self, size: int) -> None:
        """Sets the file aside as a part, if some more bytes would make it too large."""
        try:
            if self._is_due(size):
                with self._lock:
                    if self._is_due(size):  # Or another worker was first.
                        stamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
                        self._path.rename(f"{self._path}.{stamp}")
                        self._delete_oldest_parts()
                self._has_failed = False
        except OSError as error:
            if not self._has_failed:
                logger.warning("Cannot rotate the audit log, so it goes on growing: %s", error)
            self._has_failed = True

    def _is_due(self, size: int) -> bool:
        with suppress(FileNotFoundError):
            written = self._path.stat().st_size
            return written > 0 and written + size > self._most_bytes // _PARTS
        return False

    def _delete_oldest_parts(self) -> None:
        """Deletes parts until those that are left, and a new one, are within the bound.

        The newest may be larger, from a time without a bound. It stays while the disk has room.
        """
        folder, pattern = self._path.parent, re.escape(self._path.name) + r"\.\d{8}T\d{6}\.\d{6}Z"
        parts = sorted(path for path in folder.iterdir() if re.fullmatch(pattern, path.name))
        room = self._most_bytes - self._most_bytes // _PARTS
        for part in reversed(parts):
            with suppress(FileNotFoundError):  # An operator has moved it away.
                room -= part.stat().st_size
                if room < 0 and not (part == parts[-1] and has_room_for_records(folder, 0)):
                    part.unlink()
                    logger.info("Deleted %s, to keep the audit log within auditBytes.", part)
