"""Works out the files that a commit adds and removes, to bring the log to a snapshot.

Manifests never change, so only those are read that one of the two snapshots lacks. If the earlier
one has been expired, the new one is compared with the log itself.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

from pyroaring import BitMap64

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.derived.foreign_table import ForeignTable
from sharing_server.derived.iceberg.data_files import DataFiles, LiveFiles, stem_of
from sharing_server.derived.iceberg.deletes import DeletedRows, DeleteIndex
from sharing_server.derived.iceberg.layout import Layout
from sharing_server.derived.iceberg.manifests import Entry, Manifest, Manifests
from sharing_server.derived.iceberg.metadata import Json, TableMetadata
from sharing_server.derived.iceberg.source_files import SourceFiles
from sharing_server.derived.iceberg.statistics import NoPartition, with_loose_bounds
from sharing_server.derived.iceberg.vectors import VectorFiles
from sharing_server.derived.spool import Spool
from sharing_server.errors import UnsupportedTable
from sharing_server.storage.scratch import scratch_file
from sharing_server.writing.log import LoggedFile

T = TypeVar("T")
Item = TypeVar("Item")

_PARALLEL_MANIFESTS = 4
_PARALLEL_VECTORS = 8
_FILES_AT_ONCE = 20_000
_VECTORS_AT_ONCE = 64


class _Staying(NamedTuple):
    """A file that both snapshots have, and whose deleted rows may differ."""

    entry: Entry
    deletes: frozenset[Entry]
    earlier_deletes: frozenset[Entry] | None
    """The delete files behind its logged vector, or None if they are not known."""


class SnapshotDifference:
    """The file actions of one commit. They last as long as the `ExitStack` that it is given."""

    def __init__(
        self,
        table: ForeignTable,
        source: SourceFiles,
        metadata: TableMetadata,
        layout: Layout,
        live: FileSet,
        stack: ExitStack,
    ) -> None:
        self.added, self.removed, self.restated = (
            Spool(stack.enter_context(scratch_file(table.scratch))) for _ in range(3)
        )
        self._metadata, self._layout = metadata, layout
        self._manifests = Manifests(source, metadata, table.tables.cache)
        self._live = LiveFiles(table, source, live)
        self._data = DataFiles(table, source, metadata, layout)
        self._deleted = DeletedRows(source, metadata, table.tables.cache, table.scratch)
        self._vectors = VectorFiles(table, stack)
        self._now_ms = time.time_ns() // 1_000_000
        self._deletes = DeleteIndex(metadata, ())
        self._urls: set[str] = set()
        """The data files that have been come upon."""
        self._new_urls: list[str] = []
        self._logged: set[str] = set()
        """The names of the logged files that may have gone, until they are come upon."""
        self._staying: list[_Staying] = []

    async def from_snapshot(self, earlier_id: int | None, snapshot_id: int | None) -> None:
        """Compares a snapshot with the one that the log's head has."""
        before, after = await self._manifests.of(earlier_id), await self._manifests.of(snapshot_id)
        earlier_deletes, self._deletes = await self._index(before), await self._index(after)
        both = set(before) & set(after)
        only_before = [m for m in before if m not in both and not m.has_deletes]
        earlier = {entry.url: entry for entry in await self._entries(only_before)}
        self._logged = set(await threads.compute(self._live.of_urls, earlier))

        def note(entry: Entry) -> None:
            was = earlier_deletes.applying_to(earlier.get(entry.url, entry))
            if (deletes := self._deletes.applying_to(entry)) != was:
                self._staying.append(_Staying(entry, deletes, was))

        await self._go_through([m for m in after if m not in both], note)
        if await threads.compute(self._live.of_urls, self._new_urls):
            raise _named_twice()
        if any(m.has_deletes and m not in both for m in (*before, *after)):
            for manifest in (m for m in after if m in both and not m.has_deletes):
                await threads.compute(list, map(note, await self._manifests.entries(manifest)))
                await self._update_vectors(at_least=_FILES_AT_ONCE)
        await self._finish()

    async def from_log(self, snapshot_id: int | None) -> None:
        """Compares a snapshot with the files that the log's head has."""
        after = await self._manifests.of(snapshot_id)
        self._deletes = await self._index(after)
        self._logged = await threads.compute(self._live.names)
        with_vectors = await threads.compute(self._live.names, with_vectors=True)

        def note(entry: Entry) -> None:
            deletes = self._deletes.applying_to(entry)
            has_vector = self._live.name_among(with_vectors, entry.url) is not None
            if deletes or has_vector or self._layout.is_repartitioned:
                self._staying.append(_Staying(entry, deletes, None))

        await self._go_through(after, note)
        await self._finish()

    async def _index(self, manifests: Sequence[Manifest]) -> DeleteIndex:
        entries = await self._entries([m for m in manifests if m.has_deletes])
        return await threads.compute(DeleteIndex, self._metadata, entries)

    async def _entries(self, manifests: Sequence[Manifest]) -> list[Entry]:
        lists = await in_parallel(self._manifests.entries, manifests, _PARALLEL_MANIFESTS)
        return [entry for entries in lists for entry in entries]

    async def _go_through(
        self, manifests: Sequence[Manifest], note_staying: Callable[[Entry], None]
    ) -> None:
        """Adds the data files of some manifests that are new, and has the others noted."""
        manifests = [manifest for manifest in manifests if not manifest.has_deletes]
        wanted = {field.id for field in self._layout.partitions}
        for spec_id in {m.spec_id for m in manifests if m.spec_id is not None}:
            if lacking := wanted - self._metadata.identity_positions(spec_id).keys():
                raise NoPartition(lacking)

        def new_among(
            part: list[tuple[Entry, Json]], outdated: Collection[int]
        ) -> list[tuple[Entry, Json]]:
            new = []
            for place, (entry, about) in enumerate(part):
                if entry.url in self._urls:
                    raise _named_twice()
                self._urls.add(entry.url)
                name = self._live.name_among(self._logged, entry.url)
                if name is None:
                    self._new_urls.append(entry.url)
                is_conversion = self._layout.outdates_files and name == stem_of(entry.url)
                if name is None or place in outdated or is_conversion:
                    new.append((entry, about))
                else:
                    self._logged.remove(name)
                    note_staying(entry)
            return new

        async for part in self._manifests.parts_of(manifests):
            await self._add(await threads.compute(new_among, part, await self._outdated(part)))
            await self._update_vectors(at_least=_FILES_AT_ONCE)

    async def _outdated(self, part: Sequence[tuple[Entry, Json]]) -> Collection[int]:
        """Finds the places of the logged files that the layout has to have converted anew."""
        if not self._layout.outdates_files:
            return ()
        return await self._data.misread_among([entry for entry, _ in part])

    async def _add(self, new: Sequence[tuple[Entry, Json]]) -> None:
        files = await self._data.logged(new, self._now_ms)
        deletes = await threads.compute(lambda: [self._deletes.applying_to(e) for e, _ in new])
        marked = [place for place, found in enumerate(deletes) if found]

        async def rows_of(place: int) -> BitMap64:
            return await self._deleted.of(new[place][0], deletes[place])

        async for place, rows in _in_runs(rows_of, marked):
            files[place] = await self._with_vector(files[place], rows)
        await threads.compute(self.added.extend, files)

    async def _update_vectors(self, at_least: int = 1) -> None:
        """Logs the staying files again whose deleted rows, or partition columns, have changed."""
        if len(self._staying) < at_least:
            return
        staying, self._staying = self._staying, []
        logged = await threads.compute(self._live.of_urls, [each.entry.url for each in staying])
        removed, added, restated = [], [], []

        def file_of(entry: Entry) -> LoggedFile:
            return logged[self._live.name_among(logged, entry.url) or ""]

        async def changed_rows(file: _Staying) -> BitMap64 | None:
            entry, deletes, earlier_deletes = file
            before = await self._vectors.rows_of(file_of(entry).vector)
            if earlier_deletes is not None and earlier_deletes <= deletes:
                rows = before | await self._deleted.of(entry, deletes - earlier_deletes)
            else:
                rows = await self._deleted.of(entry, deletes)
            return None if rows == before else rows

        async for (entry, _, _), rows in _in_runs(changed_rows, staying):
            old = file_of(entry)
            new = old._replace(partition=self._data.describer.partition(entry))
            if rows is not None:
                removed.append(old)
                added.append(await self._with_vector(new, rows))
            elif new != old:
                restated.append(new)
        for spool, files in (
            (self.removed, removed),
            (self.added, added),
            (self.restated, restated),
        ):
            await threads.compute(spool.extend, files)

    async def _with_vector(self, file: LoggedFile, rows: BitMap64) -> LoggedFile:
        stats = with_loose_bounds(file.stats) if rows else file.stats
        return file._replace(vector=await self._vectors.add(rows), stats=stats)

    async def _finish(self) -> None:
        await self._update_vectors()
        gone = sorted(self._logged)
        for start in range(0, len(gone), _FILES_AT_ONCE):
            files = await threads.compute(self._live.named, gone[start : start + _FILES_AT_ONCE])
            await threads.compute(self.removed.extend, list(files.values()))
        await self._vectors.store()


async def _in_runs(
    work: Callable[[Item], Awaitable[T]], items: Sequence[Item]
) -> AsyncIterator[tuple[Item, T]]:
    """Yields each item with the result of its work, of which few are held at a time."""
    for start in range(0, len(items), _VECTORS_AT_ONCE):
        run = items[start : start + _VECTORS_AT_ONCE]
        for pair in zip(run, await in_parallel(work, run, _PARALLEL_VECTORS), strict=True):
            yield pair


def _named_twice() -> UnsupportedTable:
    return UnsupportedTable(
        "This Iceberg table names a data file twice, which a Delta log cannot. The provider must "
        "rewrite the table's data files."
    )
