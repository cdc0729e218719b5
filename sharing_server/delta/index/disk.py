"""The index's folder: how much of it is used, and what gives way when it is full. It blocks."""

import errno
import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

logger = logging.getLogger(__name__)

_LAYOUT = "v1"
"""To be raised with any change to a segment's columns, or to what is derived from them."""
_LEFT_FREE_BYTES = 64 << 20  # The audit log may be on the same disk.
_SURVEYS_PER_FILLING = 32
_REST_SECONDS = 5
_QUIET_SECONDS = 60


class IndexDisk:
    """Entries lie at ROOT/v1/TABLE/ENTRY. Workers share them, and each counts them now and then."""

    def __init__(self, root: Path, max_bytes: int) -> None:
        self.root, self.max_bytes = root, max_bytes
        self._lock = threading.Lock()
        self._room = 0
        """What may be written before the folder is looked over again."""
        self.discarded: set[Path] = set()
        """Segments that are not to be opened again, even if the disk will not let them go."""
        self._full_until = self._quiet_until = 0.0

    def folder(self, table: str, entry: str) -> Path:
        return self.root / _LAYOUT / table / entry

    def create(self, folder: Path) -> None:
        """Statistics are data, so only the server's own user may look."""
        self.root.parent.mkdir(parents=True, exist_ok=True)
        for each in (self.root, *reversed(folder.parents[:2]), folder):
            each.mkdir(mode=0o700, exist_ok=True)

    def reserve(self, size: int, folder: Path) -> None:
        """Makes room by deleting the entries that were used longest ago, or raises OSError."""
        self._require_free(size)
        with self._lock:
            if size > self._room and time.monotonic() > self._full_until:
                self._room = min(self._cleared(size, folder), size + self._step)
                self._full_until = time.monotonic() + _REST_SECONDS * (size > self._room)
            if size > self._room:
                raise OSError(errno.EDQUOT, "it would be over indexBytes")
            self._room -= size

    def discard(self, segment: Path) -> None:
        """Deletes a segment with all of its entry."""
        self.discarded.add(segment)
        if segment.exists():  # Or else the folder may be a new entry's already.
            shutil.rmtree(segment.parent, ignore_errors=True)

    def scratch(self, size: int) -> BinaryIO:
        """A file without a name, which not even SIGKILL leaves behind."""
        self.root.parent.mkdir(parents=True, exist_ok=True)
        self.root.mkdir(mode=0o700, exist_ok=True)
        self._require_free(size)
        return tempfile.TemporaryFile(dir=self.root)

    @contextmanager
    def optional(self) -> Iterator[None]:
        """Goes around a use of the disk that can be done without."""
        try:
            yield
        except OSError as error:
            self.report(error)

    def report(self, error: OSError) -> None:
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            logger.warning(
                "Cannot write to the index in %s (%s), so more is kept in memory. "
                "The tables' own storage is not at fault.",
                self.root,
                error.strerror or error,
            )

    @property
    def _step(self) -> int:
        return self.max_bytes // _SURVEYS_PER_FILLING

    def _require_free(self, size: int) -> None:
        if shutil.disk_usage(self.root).free < size + _LEFT_FREE_BYTES:
            raise OSError(errno.ENOSPC, "its disk is nearly full")

    def _cleared(self, size: int, spared: Path) -> int:
        """The room that there is, once there is enough or nothing more to delete."""
        entries = sorted((*use_of(folder), folder) for folder in self.root.glob("*/*/*/"))
        room = self.max_bytes - sum(used for _, used, _ in entries)
        for _, used, folder in entries:
            if room < size and folder != spared:
                shutil.rmtree(folder, ignore_errors=True)
                room += used
        return room


def use_of(folder: Path) -> tuple[float, int]:
    """When an entry was last used, and its bytes. Another worker may be deleting it."""
    with suppress(OSError), os.scandir(folder) as files:
        return folder.stat().st_mtime, sum(file.stat().st_size for file in files)
    return 0, 0
