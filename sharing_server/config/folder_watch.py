"""Tells cheaply whether any of thousands of files in a folder may have changed."""

import os
import time
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

_FILES_PER_LOOK = 800
_COARSEST_CLOCK_SECONDS = 2


class FolderWatch:
    """A watch for changes to the files of one folder.

    A file that comes, goes or is replaced shows in the folder's own time, and so at once.

    One that is edited in place does not. For those, each look checks some of the files, in turn.
    """

    def __init__(self) -> None:
        self._folder: Hashable = None
        self._is_settled = False
        self._since = self._read_at = 0.0
        self._files: deque[tuple[str, Hashable]] = deque()

    def may_have_changed(self, folder: Path) -> bool:
        if not self._is_settled or (folder, _stamp(folder)) != self._folder:
            return True
        for _ in range(min(len(self._files), _FILES_PER_LOOK)):
            self._files.rotate()
            name, stamps = self._files[0]
            if (_stamp(name),) != stamps:
                return True
        return False

    def begin_reading(self, folder: Path) -> None:
        """Notes that the folder is about to be read. It counts as changed until it settles."""
        self._is_settled, self._read_at = False, time.monotonic()
        if (now := (folder, _stamp(folder))) != self._folder:
            self._folder, self._since = now, self._read_at

    def settle(self, files: Mapping[Path, Hashable]) -> None:
        """Takes the stamps of the files, once each has been read as it is."""
        self._files = deque((str(path), stamps) for path, stamps in files.items())
        # A second change within one tick of the disk's clock leaves the folder's time as it was.
        self._is_settled = self._read_at > self._since + _COARSEST_CLOCK_SECONDS


def stamps_of(paths: Sequence[Path]) -> tuple[Hashable, ...]:
    """Gives values that change with the files. Links are followed, as Kubernetes swaps those."""
    return tuple(map(_stamp, paths))


def _stamp(path: Path | str) -> Hashable:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
