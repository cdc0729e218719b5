"""Prints a table's changes at least once. The offset is saved only after its rows are out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO

import pyarrow as pa

from sharing_server.errors import FollowError
from sharing_server.follow.json_lines import write_rows
from sharing_server.follow.kernel import read_changes, read_snapshot
from sharing_server.follow.offsets import Checkpoint, Offset
from sharing_server.follow.reading import read_all
from sharing_server.follow.remote import VERSIONS_PER_REQUEST, Refused, Remote
from sharing_server.follow.replies import Piece, Reply


class Stream:
    """Writes a shared table's rows and changes to an output, and saves its offset."""

    def __init__(
        self, remote: Remote, checkpoint: Checkpoint, starting_version: int | None, output: BinaryIO
    ) -> None:
        self._remote = remote
        self._checkpoint = checkpoint
        self._output = output
        # Saved before any row: a snapshot taken again at a later version would lose deletes.
        self._offset = checkpoint.load() or checkpoint.save(self._start(starting_version))

    def catch_up(self) -> int:
        """Delivers all that there is now, and gives the version reached."""
        latest = self._checked(self._remote.metadata()).version
        self._remote.require_version(self._offset.next_version - 1, latest)
        if self._offset.in_snapshot:
            version = self._offset.next_version
            self._deliver(partial(self._remote.snapshot, version), read_snapshot, version)
        while (first := self._offset.next_version) <= latest:
            self._deliver_changes(first, min(latest, first + VERSIONS_PER_REQUEST - 1))
        return self._offset.next_version - 1

    def _start(self, starting_version: int | None) -> Offset:
        latest = self._remote.metadata()
        table_id = latest.definitions[0].id
        if starting_version is None:
            return Offset(table_id, latest.version, in_snapshot=True)
        if starting_version > latest.version + 1:
            raise FollowError(
                f"Cannot start at version {starting_version}: the latest is {latest.version}."
            )
        return Offset(table_id, starting_version)

    def _deliver_changes(self, first: int, last: int) -> None:
        """Where one version is refused, those before it are still delivered."""
        while True:
            ask = partial(self._remote.changes, first, last)
            try:
                reply = ask()
            except Refused:
                if first == last:
                    raise
                last = (first + last) // 2
            else:
                return self._deliver(ask, read_changes, last, reply)

    def _deliver(
        self,
        ask: Callable[[], Reply],
        read: Callable[[Sequence[Piece]], pa.Table],
        last: int,
        reply: Reply | None = None,
    ) -> None:
        for rows in read_all(self._checked(reply or ask()), ask, read):
            try:
                write_rows(rows, self._output)
            except OverflowError as error:
                raise FollowError(
                    f"A date or time lies outside the years 1 to 9999: {error}"
                ) from None
        self._offset = self._checkpoint.save(Offset(self._offset.table_id, last + 1))

    def _checked(self, reply: Reply) -> Reply:
        if any(definition.id != self._offset.table_id for definition in reply.definitions):
            raise FollowError(
                f"{self._remote.name} is no longer the table that this stream began on: it was "
                "recreated, or your part of it changed. Start again with a new checkpoint."
            )
        return reply
