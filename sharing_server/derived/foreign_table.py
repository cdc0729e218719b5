"""A derived table whose log names the files of another kind of table."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import BinaryIO

from sharing_server.catalogs.registry import TableRegistry
from sharing_server.concurrency import in_parallel
from sharing_server.derived.commits import NewVersion
from sharing_server.derived.table import DerivedTable, Head, LostRace
from sharing_server.errors import SharingError, UnsupportedTable
from sharing_server.storage.location import Location

_PARALLEL_DELETES = 16


class ForeignTable(DerivedTable):
    """An Iceberg table or a Parquet folder. Each request brings its log up to date."""

    def __init__(self, tables: TableRegistry, location: Location) -> None:
        super().__init__(tables, location)
        self._compared: tuple[Hashable, str] | None = None
        """The head and the source's version that were last compared, with no commit due."""
        self._refusal: UnsupportedTable | None = None
        """The error that comparing them ended in. It is kept, as finding it may take long."""
        self._drafts: list[str] = []
        """The own files that have been written for a commit which has not been tried yet."""

    @abstractmethod
    async def source_version(self) -> str:
        """Gives a text that changes whenever the source does. It commits nothing."""

    def distrust_source(self) -> None:
        """Has the next check look at the source, however lately that was done."""
        self._compared = None

    def was_compared(self, head: Head | None) -> str | None:
        """Gives the source's version that a head was last compared with, if it has been."""
        return (
            self._compared[1] if self._compared and self._compared[0] == _identity(head) else None
        )

    async def updated(
        self, head: Head | None, version: str, update: Callable[[], Awaitable[Head]]
    ) -> Head:
        """Gives the head for a version of the source, and calls `update` unless that is known."""
        if self.was_compared(head) != version:
            self._compared = self._refusal = None
            try:
                head = await update()
            except UnsupportedTable as refusal:
                self._refusal = refusal
            finally:
                await self.discard_drafts()
            self._compared = _identity(head), version
        return self.compared_head(head)

    def compared_head(self, head: Head | None) -> Head:
        """Gives back a head that has been compared, or raises the refusal that this ended in."""
        if self._refusal:
            raise self._refusal.with_traceback(None)
        assert head
        return head

    async def store_draft(self, name: str, content: BinaryIO) -> None:
        """Writes an own file for the next commit. It is deleted if that is not made."""
        self._drafts.append(name)
        await self.own_folder.upload(name, content)

    async def discard_drafts(self) -> None:
        drafts, self._drafts = self._drafts, []
        with suppress(SharingError):  # A vacuum takes what is left.
            await in_parallel(self.own_folder.delete, drafts, _PARALLEL_DELETES)

    async def commit_last(self, head: Head | None, new: NewVersion) -> Head:
        """Commits, and raises `LostRace` too if another replica has gone on from that commit."""
        drafts, self._drafts = self._drafts, []
        try:
            latest = await self.commit(head, new)
        except LostRace:  # After any other failure, the commit may yet name them.
            self._drafts = drafts
            raise
        if latest.snapshot.version != (head.snapshot.version + 1 if head else 0):
            raise LostRace
        return latest


def _identity(head: Head | None) -> Hashable:
    return head and (head.snapshot.configuration.id, head.snapshot.version)
