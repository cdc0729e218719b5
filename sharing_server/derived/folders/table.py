"""Keeps a derived log in step with a folder of Parquet files."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import BinaryIO

import pyarrow as pa

from sharing_server import threads
from sharing_server.catalogs.formats import what_it_holds
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.concurrency import in_parallel
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.derived.commits import NewVersion, TableShape, logged_files
from sharing_server.derived.folders.footers import FolderFile, examine
from sharing_server.derived.folders.listing import (
    FolderListing,
    list_folder,
    require_no_table_above,
)
from sharing_server.derived.folders.revisions import (
    RevisedFolder,
    logged_path,
    revision_in,
    revision_of,
)
from sharing_server.derived.folders.schemas import field_of
from sharing_server.derived.folders.shape import grown_shape, shape_of
from sharing_server.derived.foreign_table import ForeignTable
from sharing_server.derived.own_files import convert
from sharing_server.derived.table import Head, LostRace
from sharing_server.errors import BrokenTable, FileChanged
from sharing_server.rewrite.statistics import statistics_of
from sharing_server.rows.data_file import DataFile
from sharing_server.storage.folder import FileInfo, Folder, StoredFile
from sharing_server.storage.location import Location
from sharing_server.writing.log import LoggedFile

LISTING_SECONDS = 5.0
"""How long after its start a listing stands for the folder."""
_LOOK_ABOVE_SECONDS = 60
_PARALLEL_FOOTERS = 16
_PARALLEL_CONVERSIONS = 2
_BYTES_PER_REVISION = 120


class FolderTable(ForeignTable):
    """A folder of Parquet files, whose `key=value` subfolders are its partitions."""

    def __init__(self, tables: TableRegistry, location: Location) -> None:
        super().__init__(tables, location)
        self._stored = tables.stores.folder(Location.parse(str(location)))
        self._revised = RevisedFolder(self._stored)
        self._listed: frozenset[str] = frozenset()
        """The revisions in the last listing."""
        self._listed_at = self._looked_above_at = -math.inf
        self._looked = "", -math.inf
        """The last answer of `source_version`, and when it began to list."""

    @property
    def nbytes(self) -> int:
        return super().nbytes + _BYTES_PER_REVISION * len(self._listed)

    async def data_folder(self) -> Folder:
        if self._data is not self._revised:
            settings, place = self.tables.settings, self._stored.location.resolved()
            own = map(Location.parse, (settings.copies_location, settings.derived_location))
            if any(each.resolved().contains(place) for each in own):
                raise BrokenTable(
                    "This folder is where the server keeps files of other tables. The provider "
                    "must correct the location, or move rewriteLocation."
                )
            self.use_data_folder(self._revised)
        return self._revised

    async def is_outdated(self) -> bool:
        """Whether the log or the folder has changed. A file that was not found may be replaced."""
        known = self._listed
        if known and known != (await list_folder(self._stored)).files.keys():
            self._listed_at = -math.inf
            return True
        return await super().is_outdated()

    async def source_version(self) -> str:
        """Gives the digest of a listing. If that has changed, the next request lists again."""
        version, at = self._looked
        if time.monotonic() > at + LISTING_SECONDS:
            started = time.monotonic()
            version = (await list_folder(self._stored)).digest
            self._looked = version, started
            if self._compared and self._compared[1] != version:
                self._listed_at = -math.inf
        return version

    async def catch_up(self, head: Head | None) -> Head:
        started, version = time.monotonic(), self.was_compared(head)
        if version is not None and started < self._listed_at + LISTING_SECONDS:
            return self.compared_head(head)
        listing = await list_folder(self._stored)
        self._listed = frozenset(listing.files)
        self._listed_at = started
        return await self.updated(head, listing.digest, partial(self._update, head, listing))

    async def _update(self, head: Head | None, listing: FolderListing) -> Head:
        if not listing.files and (head is None or self.location.is_local):
            await self._require_files(head)
        if head and head.sources["listing"] == listing.digest:
            return head
        if time.monotonic() > self._looked_above_at + _LOOK_ABOVE_SECONDS:
            await require_no_table_above(self.tables.stores, self._stored.location)
            self._looked_above_at = time.monotonic()
        if new := await self._next_version(head, listing):
            return await self.commit_last(head, new)
        assert head
        return head

    async def _require_files(self, head: Head | None) -> None:
        """Refuses a folder that has never had a file, or is gone, as an unmounted disk is."""
        if head is None or not await self._stored.exists():
            raise BrokenTable(
                "There is no Parquet file at this table's location. "
                + await what_it_holds(self._stored)
            )

    async def _next_version(self, head: Head | None, listing: FolderListing) -> NewVersion | None:
        live = await head.snapshot.files() if head else FileSet()
        logged = await threads.compute(_revisions_in, live)
        new = await self._examined([f for r, f in listing.files.items() if r not in logged])
        gone = logged - listing.files.keys()
        if head and not (new or gone):
            return None
        shape = None
        if head:
            shape = await threads.compute(grown_shape, head.snapshot.configuration, new)
        if shape is None:
            # The files that stay decide whether this is a clash, or the folder has been replaced.
            staying = await self._examined([listing.files[each] for each in logged - gone])
            if not (staying or new):
                raise BrokenTable("No file of this folder is a finished Parquet file.")
            shape = await threads.compute(shape_of, [*staying, *new])
            retyped = [found for found in staying if not _repeats_rightly(found, shape)]
            new += retyped
            gone |= {revision_of(found.file) for found in retyped}
        added = await in_parallel(partial(self._logged, shape), new, _PARALLEL_CONVERSIONS)
        removed = (file for file in logged_files(live) if revision_in(file.path) in gone)
        sources = {"listing": listing.digest}
        return NewVersion("WRITE", sources, shape, added, removed if gone else ())

    async def _examined(self, files: Sequence[FileInfo]) -> list[FolderFile]:
        """Reads the footers of the finished files among some, and gives them oldest first."""

        async def finished(file: FileInfo) -> FolderFile | None:
            try:
                return await examine(self._stored, file)
            except FileChanged:
                now = await self._stored.stat(file.name)
                if now and await self._is_finished(now):
                    raise LostRace from None  # Replaced since it was listed, so list again.
                return None

        return sorted(filter(None, await in_parallel(finished, files, _PARALLEL_FOOTERS)), key=_age)

    async def _is_finished(self, file: FileInfo) -> bool:
        try:
            return await examine(self._stored, file) is not None
        except FileChanged:
            return False

    async def _logged(self, shape: TableShape, found: FolderFile) -> LoggedFile:
        file, schema = found.file, found.schema
        if _repeats_rightly(found, shape) and not found.needs_conversion:
            return LoggedFile(
                logged_path(file), file.size, file.modified_ms, found.partition, found.stats
            )

        def batches(source: BinaryIO) -> Iterator[pa.RecordBatch]:
            return DataFile(source).batches(schema.columns)

        source, stem = StoredFile(self._stored, file), revision_of(file)
        own = await convert(self, source, stem, arrow_schema(schema.columns), batches)
        stats = statistics_of(own.footer, schema)
        return LoggedFile(own.path, own.size, file.modified_ms, found.partition, stats)


def _repeats_rightly(found: FolderFile, shape: TableShape) -> bool:
    """Whether the partition columns that a file holds are in the types that the table has."""
    return all(field_of(*column) in shape.schema["fields"] for column in found.repeated)


def _age(found: FolderFile) -> tuple[int, str]:
    return found.file.modified_ms, found.file.name


def _revisions_in(files: FileSet) -> set[str]:
    return {revision_in(p) for part in files for p in part.pick(part.batch["path"]).to_pylist()}
