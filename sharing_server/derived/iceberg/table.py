"""Keeps a derived log in step with an Iceberg table: each check asks its catalog."""

import logging
import math
import time
from contextlib import ExitStack
from functools import partial

from sharing_server import threads
from sharing_server.catalogs.catalog_table import renewal_time
from sharing_server.catalogs.iceberg import IcebergCatalog, IcebergEntry
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.derived.commits import NewVersion
from sharing_server.derived.foreign_table import ForeignTable
from sharing_server.derived.iceberg.difference import Difference
from sharing_server.derived.iceberg.layout import Layout
from sharing_server.derived.iceberg.metadata import Step, TableMetadata
from sharing_server.derived.iceberg.source_files import SourceFiles, decoding_metadata
from sharing_server.derived.iceberg.statistics import NoPartition
from sharing_server.derived.table import Head, LostRace
from sharing_server.errors import (
    BrokenTable,
    DamagedLog,
    FileChanged,
    OutOfResources,
    UnsupportedTable,
)
from sharing_server.storage.folder import Folder
from sharing_server.storage.location import Location

logger = logging.getLogger(__name__)

_BYTES_PER_SNAPSHOT = 3000


class IcebergTable(ForeignTable):
    """A table of an Iceberg catalog."""

    def __init__(self, tables: TableRegistry, location: Location, catalog: IcebergCatalog) -> None:
        super().__init__(tables, location)
        self._catalog = catalog
        self._entry: IcebergEntry | None = None
        self._renew_at = -math.inf

    @property
    def nbytes(self) -> int:
        snapshots = self._entry.metadata.get("snapshots") if self._entry else None
        return super().nbytes + _BYTES_PER_SNAPSHOT * len(snapshots or ())

    async def data_folder(self) -> Folder:
        if time.monotonic() > self._renew_at:
            self._use_storage_of(await self._loaded())
        return self._data

    async def source_version(self) -> str:
        return (await self._loaded()).version

    async def catch_up(self, head: Head | None) -> Head:
        entry = await self._loaded()
        if entry.location != self._data.location:
            self._use_storage_of(entry)
            raise LostRace
        return await self.updated(head, entry.version, partial(self._update, head, entry))

    async def _loaded(self) -> IcebergEntry:
        self._entry = await self._catalog.load(self.location.path, self._entry)
        return self._entry

    def _use_storage_of(self, entry: IcebergEntry) -> None:
        self.use_data_folder(self._catalog.folder(entry.location, entry.vended))
        self._renew_at = renewal_time(entry.vended)

    async def _update(self, head: Head | None, entry: IcebergEntry) -> Head:
        with decoding_metadata(entry.metadata_location):
            metadata = await threads.compute(TableMetadata, entry.metadata)
            current = metadata.current
        source = SourceFiles(self._catalog, self._data, entry.metadata["location"])
        if head is None:
            return await self._take(None, source, metadata, current)
        # Format version 1 may get its uuid late.
        is_same = head.sources["uuid"] in ("", metadata.uuid)
        if not is_same or head.sources["location"] != str(self._data.location):
            await self.start_over(head, "The catalog has another table under its name.")
            raise LostRace
        try:
            for step in metadata.steps_after(head.sources["snapshotId"], head.sources["loggedAt"]):
                head = await self._take(head, source, metadata, step)
        except DamagedLog:
            raise
        except (BrokenTable, UnsupportedTable, FileChanged) as error:
            # An earlier snapshot may have been expired meanwhile, or have had ORC files.
            logger.info("Going straight to the last snapshot of %s: %s", self.location, error)
            head = await self._take(head, source, metadata, current, from_log=True)
        return head

    async def _take(
        self,
        head: Head | None,
        source: SourceFiles,
        metadata: TableMetadata,
        step: Step,
        *,
        from_log: bool = False,
    ) -> Head:
        """Commits a step, unless the head has it already, and gives the head."""
        unpartitioned: set[int] = set()
        while True:
            with decoding_metadata("its schema"):
                earlier = head.sources["layout"] if head else None
                layout = await threads.compute(Layout, metadata, step, earlier, unpartitioned)
            is_same_snapshot = head and head.sources["snapshotId"] == step.snapshot_id
            if head and is_same_snapshot and not layout.outdates_files:
                if layout.shape.is_that_of(head.snapshot.configuration):
                    return head
                sources = self._sources(metadata, step, layout)
                return await self.commit_last(head, NewVersion("ALTER", sources, layout.shape))
            try:
                with ExitStack() as stack:
                    live = await head.snapshot.files() if head else FileSet()
                    files = Difference(self, source, metadata, layout, live, stack)
                    return await self._commit_files(head, files, metadata, step, layout, from_log)
            except NoPartition as fault:
                unpartitioned.update(fault.ids)
            except OSError as error:
                raise OutOfResources(error) from None

    async def _commit_files(
        self,
        head: Head | None,
        files: Difference,
        metadata: TableMetadata,
        step: Step,
        layout: Layout,
        from_log: bool,
    ) -> Head:
        earlier_id = head.sources["snapshotId"] if head else None
        is_expired = earlier_id is not None and earlier_id not in metadata.snapshots
        if from_log or is_expired or layout.outdates_files:
            await files.from_log(step.snapshot_id)
        else:
            await files.from_snapshot(earlier_id, step.snapshot_id)
        changes_rows = not (head and metadata.only_rearranges(earlier_id, step.snapshot_id))
        new = NewVersion(
            operation="WRITE" if changes_rows else "OPTIMIZE",
            sources=self._sources(metadata, step, layout),
            shape=layout.shape,
            added=files.added,
            removed=files.removed,
            restated=files.restated,
            changes_rows=changes_rows,
        )
        return await self.commit_last(head, new)

    def _sources(self, metadata: TableMetadata, step: Step, layout: Layout) -> dict[str, object]:
        return {
            "uuid": metadata.uuid,
            "location": str(self._data.location),
            "snapshotId": step.snapshot_id,
            "loggedAt": step.logged_at,
            "schemaId": step.schema.get("schema-id"),
            "layout": layout.state,
        }
