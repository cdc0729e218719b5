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

from sharing_server.disk_room import has_room_for_a_cache

logger = logging.getLogger(__name__)

_LAYOUT = "v1"
"""The index's version. Raise it with any change to a segment's columns or what they derive."""
_SURVEYS_PER_FILLING = 32
_REST_SECONDS = 5
_QUIET_SECONDS = 60


class IndexDisk:
    """The folder that holds the index, within a limit of bytes.

    Entries lie at ROOT/v1/TABLE/ENTRY. Workers share them, and each counts them now and then.
    """

    def __init__(self, root: Path, max_bytes: int) -> None:
        self.root, self.max_bytes = root, max_bytes
        self._lock = threading.Lock()
        self._room = 0
        """The bytes that may be written before the folder is measured again."""
        self.discarded: set[Path] = set()
        """Segments that are not to be opened again, even if the disk will not let them go."""
        self._full_until = self._quiet_until = 0.0

    def folder(self, table: str, entry: str) -> Path:
        return self.root / _LAYOUT / table / entry

    def create(self, folder: Path) -> None:
        """Creates an entry's folder for the server's own user alone, as statistics are data."""
        self.root.parent.mkdir(parents=True, exist_ok=True)
        for each in (self.root, *reversed(folder.parents[:2]), folder):
            each.mkdir(mode=0o700, exist_ok=True)

    def reserve(self, size: int, folder: Path) -> None:
        """Makes room by deleting the entries that were used longest ago, or raises OSError."""
        self._require_free(size)
        with self._lock:
            if size > self._room and time.monotonic() > self._full_until:
                self._room = min(self._make_room(size, folder), size + self._step)
                rest = _REST_SECONDS if size > self._room else 0
                self._full_until = time.monotonic() + rest
            if size > self._room:
                raise OSError(errno.EDQUOT, "it would be over indexBytes")
            self._room -= size

    def discard(self, segment: Path) -> None:
        """Deletes a segment with all of its entry."""
        self.discarded.add(segment)
        if segment.exists():  # Or else the folder may be a new entry's already.
            shutil.rmtree(segment.parent, ignore_errors=True)

    def scratch(self, size: int) -> BinaryIO:
        """Opens a file without a name, which not even SIGKILL leaves behind."""
        self.root.parent.mkdir(parents=True, exist_ok=True)
        self.root.mkdir(mode=0o700, exist_ok=True)
        self._require_free(size)
        return tempfile.TemporaryFile(dir=self.root)

    @contextmanager
    def optional(self) -> Iterator[None]:
        """Logs and swallows an OSError, around a use of the disk that can be done without."""
        try:
            yield
        except OSError as error:
            self.report(error)

    def report(self, error: OSError) -> None:
        """Warns that the index cannot be written, at most once a minute."""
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
        if not has_room_for_a_cache(self.root, size):
            raise OSError(errno.ENOSPC, "its disk is nearly full")

    def _make_room(self, size: int, spared: Path) -> int:
        """Deletes the least recently used entries until `size` fits, and gives the room."""
        entries = sorted((*use_of(folder), folder) for folder in self.root.glob("*/*/*/"))
        room = self.max_bytes - sum(used for _, used, _ in entries)
        for _, used, folder in entries:
            if room < size and folder != spared:
                shutil.rmtree(folder, ignore_errors=True)
                room += used
        return room


def use_of(folder: Path) -> tuple[float, int]:
    """Gives an entry's last use and its bytes, or zeros if another worker is deleting it."""
    with suppress(OSError), os.scandir(folder) as files:
        return folder.stat().st_mtime, sum(file.stat().st_size for file in files)
    return 0, 0
