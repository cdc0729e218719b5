"""A table's place at a destination: whose it is, what its readers are shown, and what is deleted.

A file is deleted only if its name has this table's own id, or is that of one of its commits.
"""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from uuid import uuid4

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.config.push import DeliveryFormat
from sharing_server.errors import PushFailed, Unsupported
from sharing_server.push.faults import PlaceTaken, PushInterrupted
from sharing_server.push.formats.batches import CsvLayout, ParquetLayout
from sharing_server.push.formats.delta import DeltaLayout
from sharing_server.push.formats.format import Publication, TableLayout
from sharing_server.push.formats.iceberg import IcebergLayout
from sharing_server.push.journal import Journal, JournalEntry
from sharing_server.push.stores.store import DestinationStore, Upload

_LAYOUTS: dict[DeliveryFormat, type[TableLayout]] = {
    "delta": DeltaLayout,
    "iceberg": IcebergLayout,
    "parquet": ParquetLayout,
    "csv": CsvLayout,
}
_SIGNS_OF_A_TABLE = {"_delta_log/": "", "metadata/": ".metadata.json", ".hoodie/": ""}
_DELETES_AT_ONCE = 8

DATA, SNAPSHOTS, CHANGES = "data/", "snapshots/", "changes/"


class TablePlace:
    """The folder `LOCATION/share/schema/table`, for one recipient and one format."""

    def __init__(
        self, root: DestinationStore, names: Sequence[str], owner: str, format: DeliveryFormat
    ) -> None:
        self._folders = [root]
        for name in names:
            if name in (".", "..", "_delta_log") or "\\" in name:
                raise Unsupported(f"{name} cannot be the name of a folder.")
            self._folders.append(self._folders[-1] / name)
        self.store, self._owner, self._format = self._folders[-1], owner, format
        self.journal, self.layout_type = Journal(self.store), _LAYOUTS[format]

    def layout(self, entry: JournalEntry) -> TableLayout:
        return self.layout_type(entry, self.store.location)

    async def own_entry(self) -> JournalEntry | None:
        """Gives the last entry, or None if the place is free. Refuses one that is somebody's."""
        if (entry := await self.journal.latest()) is None:
            for folder in reversed(self._folders):
                await require_no_table(folder)
        elif (entry.owner, entry.format) != (self._owner, self._format):
            how = "to another recipient" if entry.owner != self._owner else f"as {entry.format}"
            raise _taken(self.store, f"a table that was delivered {how}")
        return entry

    async def claimed(self) -> JournalEntry:
        """Gives the last entry, after making the first if the place is free."""
        if (entry := await self.own_entry()) is None:
            await try_writing(self.store)
            entry = JournalEntry(owner=self._owner, format=self._format, id=uuid4().hex)
            if not await self.journal.add(entry):
                raise PushInterrupted
        await self.journal.delete_before(entry)
        return entry

    def new_file_name(self, entry: JournalEntry, folder: str) -> str:
        """Names a data file for the commit after an entry's."""
        start = _start_of_names(entry, entry.commits + 1)
        return f"{folder}{start}{secrets.token_hex(8)}{self.layout_type.suffix}"

    async def require_no_later_commit(self, entry: JournalEntry) -> None:
        """Refuses to go on with a table that somebody else has written to."""
        name = self.layout_type.commit_name(entry.commits + 1)
        if await self.store.read(name) is not None:
            if await self.journal.last_number() != entry.number:
                raise PushInterrupted
            raise _taken(self.store, f"{name}, which somebody else has written")

    async def settle(self, entry: JournalEntry) -> None:
        """Shows an entry's commit to readers, and deletes what nobody needs. It can be repeated."""
        if entry.commit is None:
            return
        layout = await threads.compute(self.layout, entry)
        has_pointed = [await self._publish(entry, each) for each in layout.publications()]
        if any(has_pointed) and await self.journal.last_number() != entry.number:
            if later := await self.own_entry():  # Its pointer may have been written first.
                await self.settle(later)
            raise PushInterrupted
        await self.delete(await self._unneeded(layout))

    async def delete(self, names: Iterable[str]) -> None:
        await in_parallel(self.store.delete, [*names], _DELETES_AT_ONCE)

    async def _publish(self, entry: JournalEntry, file: Publication) -> bool:
        """Writes a file unless it is there, and says whether that overwrote a pointer."""
        assert entry.commit
        found = await self.store.read(file.name)
        if file.is_pointer:
            if found != file.content():
                await self.store.replace(file.name, Upload.of(file.content()))
            return found != file.content()
        if found is None:
            upload = await threads.compute(lambda: Upload.of(file.content()))
            if await self.store.create(file.name, upload):
                return False
            found = await self.store.read(file.name)
        is_commit = file.name == self.layout_type.commit_name(entry.commits)
        if is_commit and entry.commit.stamp.encode() not in (found or b""):
            raise _taken(self.store, f"{file.name}, which somebody else has written")
        return False

    async def _unneeded(self, layout: TableLayout) -> list[str]:
        """Lists what is retired, what tries at this commit left, and all from before a rewrite."""
        entry, now = layout.entry, time.time()
        assert entry.commit
        own = re.compile(rf"[a-z]+/(\d{{10}})-{entry.id[:12]}-[0-9a-f]{{16}}\.[a-z]+")
        found = [
            name
            for name, due in entry.retired.items()
            if due <= now and (own.fullmatch(name) or layout.commit_of(name))
        ]
        live = {file.name for file in entry.live_files()}
        start = "" if entry.commit.is_rewrite else _start_of_names(entry, entry.commits)
        for folder in (DATA,) if layout.keeps_a_table else (SNAPSHOTS, CHANGES):
            async for name in self.store.names(folder + start):
                match = own.fullmatch(name)
                if match and int(match[1]) <= entry.commits and name not in live:
                    found.append(name)
        if entry.commit.is_rewrite:
            async for name in self.store.names(layout.metadata_folder):
                if 0 < (layout.commit_of(name) or 0) < entry.commits:
                    found.append(name)
        return found


async def require_no_table(folder: DestinationStore) -> None:
    for start, end in _SIGNS_OF_A_TABLE.items():
        async for name in folder.names(start):
            if name.endswith(end):
                raise _taken(folder, "somebody else's table")


async def try_writing(folder: DestinationStore) -> None:
    """Writes, reads, lists and deletes a small file, and refuses a store that would overwrite."""
    name, content = f"_sharing-test-{secrets.token_hex(8)}", b"A test by sharing-server.\n"
    await folder.create(name, Upload.of(content))
    try:
        if await folder.create(name, Upload.of(content)):
            raise PushFailed("The store has no create-only writes, which delivering once takes.")
        listed = [each async for each in folder.names(name)]
        if await folder.read(name) != content or listed != [name]:
            raise PushFailed("The store does not give back what was written. Check the endpoint.")
    finally:
        await folder.delete(name)


def _start_of_names(entry: JournalEntry, commit: int) -> str:
    return f"{commit:010}-{entry.id[:12]}-"


def _taken(folder: DestinationStore, what: str) -> PlaceTaken:
    return PlaceTaken(f"{folder.location} holds {what}. Choose another location, or empty that.")
