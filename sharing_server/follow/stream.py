"""Delivers a table's changes at least once. The offset is saved only after its rows are out."""

import threading
from collections.abc import Callable
from typing import BinaryIO

from sharing_server.follow.feed import Feed, first_offset
from sharing_server.follow.offsets import Offset, StreamCheckpoint
from sharing_server.follow.remote import Remote
from sharing_server.follow.windows import VersionWindow
from sharing_server.rows.json_lines import write_rows


class Stream:
    """Writes a shared table's rows and changes to an output, and saves its offset."""

    def __init__(
        self,
        remote: Remote,
        checkpoint: StreamCheckpoint,
        starting_version: int | None,
        deliver: Callable[[VersionWindow], None],
    ) -> None:
        """Takes a function that returns only once a window's rows are out."""
        self._checkpoint = checkpoint
        self._deliver = deliver
        # Saved before any row: a snapshot taken again at a later version would lose deletes.
        self._start = checkpoint.load() or checkpoint.save(first_offset(remote, starting_version))
        self._feed = Feed(remote, self._start)
        self._saving = threading.Lock()
        self._is_rewound = False

    def catch_up(self) -> None:
        """Delivers all that there is now."""
        for window, offset in self._feed.available():
            self._deliver(window)
            self._save(offset)

    def wait(self) -> None:
        """Waits until there may be more. The checkpoint passes the versions that have nothing."""
        for _, offset in self._feed.wait():
            self._save(offset)

    def rewind_checkpoint(self) -> None:
        """Saves the offset that this run began at, and none after it. Any thread may call it."""
        with self._saving:
            self._is_rewound = True
            self._checkpoint.save(self._start)

    def _save(self, offset: Offset) -> None:
        with self._saving:
            if not self._is_rewound:
                self._checkpoint.save(offset)


def write_window(output: BinaryIO, window: VersionWindow) -> None:
    for rows in window.rows():
        write_rows(rows, output)
