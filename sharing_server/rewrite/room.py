"""Keeps a replica's own copies within `copyBytes`, by evicting the oldest."""

import math
import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from sharing_server.errors import SharingError, Unavailable, UnsupportedTable

EVICTION_MARK = "removal-x"

_YOUNGEST_SECONDS = 60
"""The least age for eviction.

A newer copy may belong to a reply that another worker is still putting together.
"""
_LEAST_RECOUNT_SECONDS = 5
_FILL_AFTER_EVICTING = 0.8
_NO_ROOM = "This table is shared through copies of its files, and the server has no room for them"
_REMEDY = "The provider must raise copyBytes, or set rewriteLocation."


class Room:
    """The bytes under one local folder of copies. Its methods block."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.most_bytes, self._folder = most_bytes, folder
        self._used, self._next_count = 0, -math.inf
        self._promised = 0
        """The bytes of files that have room and are still being written."""
        self._lock = threading.Lock()

    def take(self, size: int, in_use: Callable[[], Collection[str]] = set) -> None:
        """Makes room for a new file, or raises. `in_use` gives the ids of copies to spare."""
        with self._lock:
            if time.monotonic() > self._next_count or self._used + size > self.most_bytes:
                files = self._count()
                if size <= self.most_bytes < self._used + size:
                    self._evict(files, int(self.most_bytes * _FILL_AFTER_EVICTING) - size, in_use())
                if self._used + size > self.most_bytes:
                    raise self._refusal(size, files, in_use())
            self._used += size
            self._promised += size

    def require_possible(self, size: int) -> None:
        """Raises if so many bytes would not fit even an empty folder. It does not block."""
        if size > self.most_bytes:
            raise self._refusal(size, [], ())

    def written(self, size: int) -> None:
        """Notes that a file which has taken room can be counted on disk, or will never be."""
        with self._lock:
            self._promised -= size

    def _refusal(
        self, size: int, files: list[tuple[float, int, Path]], in_use: Collection[str]
    ) -> SharingError:
        """Asks for patience where other reads' copies are in the way, and will soon make room."""
        needed = size + sum(taken for _, taken, path in files if _id_of(path) in in_use)
        detail = f"copyBytes is {self.most_bytes:,}"
        if needed > self.most_bytes * _FILL_AFTER_EVICTING or not files:
            return UnsupportedTable(f"{_NO_ROOM}. {_REMEDY}", detail=detail)
        return Unavailable(f"{_NO_ROOM} just now. Try again in a minute. {_REMEDY}", detail=detail)

    def _count(self) -> list[tuple[float, int, Path]]:
        """Lists the folder's files, and counts their bytes anew.

        Other workers write here too, so this is done as often as it is cheap.
        """
        started, files = time.monotonic(), []
        for kind in ("copies", "manifests"):
            for path in self._folder.glob(f"*/*/{kind}/*"):
                with suppress(FileNotFoundError):
                    status = os.stat(path)
                    files.append((status.st_mtime, status.st_size, path))
        self._used = self._promised + sum(size for _, size, _ in files)
        took = time.monotonic() - started
        self._next_count = time.monotonic() + max(_LEAST_RECOUNT_SECONDS, 20 * took)
        return files

    def _evict(
        self, files: list[tuple[float, int, Path]], target: int, in_use: Collection[str]
    ) -> None:
        stores, oldest_kept = set(), time.time() - _YOUNGEST_SECONDS
        for modified, size, path in sorted(files):
            if self._used <= target or modified > oldest_kept:
                break
            if _id_of(path) not in in_use:
                path.unlink(missing_ok=True)
                self._used -= size
                stores.add(path.parent.parent)
        for marks in (store / "marks" for store in stores):  # Every process forgets what it saw.
            earlier = [*marks.glob(f"{EVICTION_MARK}*")]
            marks.mkdir(exist_ok=True)
            (marks / f"{EVICTION_MARK}{uuid4().hex}").touch()
            for mark in earlier:
                mark.unlink(missing_ok=True)


def _id_of(path: Path) -> str:
    return path.stem.partition("-")[0]
