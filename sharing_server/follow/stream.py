"""Delivers a table's changes at least once. The offset is saved only after its rows are out."""

from typing import BinaryIO

from sharing_server.follow.feed import Feed, first_offset
from sharing_server.follow.loader import Loader
from sharing_server.follow.offsets import StreamCheckpoint
from sharing_server.follow.remote import Remote
from sharing_server.rows.json_lines import write_rows


class Stream:
    """Writes a shared table's rows and changes to an output, and saves its offset."""

    def __init__(
        self,
        remote: Remote,
        checkpoint: StreamCheckpoint,
        starting_version: int | None,
        output: BinaryIO | Loader,
    ) -> None:
        self._checkpoint = checkpoint
        self._output = output
        # Saved before any row: a snapshot taken again at a later version would lose deletes.
        offset = checkpoint.load() or checkpoint.save(first_offset(remote, starting_version))
        self._feed = Feed(remote, offset)

    def catch_up(self) -> int:
        """Delivers all that there is now, and gives the version reached."""
        for window, offset in self._feed.available():
            if isinstance(self._output, Loader):
                self._output.load(window)
            else:
                for rows in window.rows():
                    write_rows(rows, self._output)
            self._checkpoint.save(offset)
        return self._feed.offset.next_version - 1
