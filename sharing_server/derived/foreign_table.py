"""A derived table whose log names the files of another kind of table."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Hashable

from sharing_server.derived.commits import NewVersion
from sharing_server.derived.table import DerivedTable, Head, LostRace
from sharing_server.errors import UnsupportedTable


class ForeignTable(DerivedTable):
    """An Iceberg table or a Parquet folder. Each request brings its log up to date."""

    _compared: tuple[Hashable, str] | None = None
    """The head and the source's version that were last compared. No commit is due between them."""
    _refusal: UnsupportedTable | None = None
    """The error that comparing them ended in. It is kept, as finding it may take long."""

    @abstractmethod
    async def source_version(self) -> str:
        """Gives a text that changes whenever the source does. It commits nothing."""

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
            self._compared = _identity(head), version
        return self.compared_head(head)

    def compared_head(self, head: Head | None) -> Head:
        """Gives back a head that has been compared, or raises the refusal that this ended in."""
        if self._refusal:
            raise self._refusal.with_traceback(None)
        assert head
        return head

    async def commit_last(self, head: Head | None, new: NewVersion) -> Head:
        """Commits, and raises `LostRace` too if another replica has gone on from that commit."""
        latest = await self.commit(head, new)
        if latest.snapshot.version != (head.snapshot.version + 1 if head else 0):
            raise LostRace
        return latest


def _identity(head: Head | None) -> Hashable:
    return head and (head.snapshot.configuration.id, head.snapshot.version)
