"""Holds the files of a commit on disk while it is planned, as there may be millions."""

import pickle
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from sharing_server.writing.log import LoggedFile


class Spool:
    """A list of files that is added to, and then gone through once. Both block."""

    def __init__(self, scratch: BinaryIO) -> None:
        self._scratch, self._parts = scratch, 0

    def extend(self, files: Sequence[LoggedFile]) -> None:
        if files:
            pickle.dump([*map(tuple, files)], self._scratch)
            self._parts += 1

    def __iter__(self) -> Iterator[LoggedFile]:
        self._scratch.seek(0)
        for _ in range(self._parts):
            yield from map(LoggedFile._make, pickle.load(self._scratch))
