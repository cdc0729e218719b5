"""Makes the commits that bring a derived log up to one state of an Iceberg table."""

import logging
from contextlib import ExitStack
from dataclasses import replace

from sharing_server import threads
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.derived.commits import NewVersion
from sharing_server.derived.foreign_table import ForeignTable
from sharing_server.derived.iceberg.difference import SnapshotDifference
from sharing_server.derived.iceberg.layout import Layout
from sharing_server.derived.iceberg.metadata import Json, Step, TableMetadata
from sharing_server.derived.iceberg.source_files import SourceFiles, decoding_metadata
from sharing_server.derived.iceberg.statistics import NoPartition
from sharing_server.derived.table import Head
from sharing_server.errors import (
    BrokenTable,
    DamagedLog,
    FileChanged,
    OutOfResources,
    UnsupportedTable,
)

logger = logging.getLogger(__name__)


class CatchUp:
    """One pass from a log's head to a metadata file, with a commit for each step between."""

    def __init__(
        self, table: ForeignTable, source: SourceFiles, metadata: TableMetadata, head: Head | None
    ) -> None:
        self._table, self._source, self._metadata, self._head = table, source, metadata, head
        self._unpartitioned: set[int] = set()
        """The ids of the columns that have proved unfit to be partitions."""
        self._trusts_manifests = True
        """Whether the head's own snapshot is compared with the next, and not the log's files."""

    async def run(self) -> Head:
        if self._head:
            await self._take_every_step(self._head.sources)
        await self._take(self._metadata.current)
        assert self._head
        return self._head

    async def _take_every_step(self, start: Json) -> None:
        try:
            for step in self._metadata.steps_after(start["snapshotId"], start["loggedAt"]):
                await self._take(step)
        except DamagedLog:
            raise
        except (BrokenTable, UnsupportedTable, FileChanged) as error:
            # An earlier snapshot may have been expired meanwhile, or have had ORC files.
            logger.info(
                "Going straight to the last snapshot of %s: %s", self._table.location, error
            )
            self._trusts_manifests = False
            await self._table.discard_drafts()

    async def _take(self, step: Step) -> None:
        """Commits a step, unless the head has it already."""
        try:
            await self._commit(step)
        except NoPartition as fault:
            await self._table.discard_drafts()
            self._unpartitioned.update(fault.ids)
            earlier = self._head.sources if self._head and self._trusts_manifests else None
            if earlier and earlier["snapshotId"] in self._metadata.snapshots:
                # In a version of its own, so that a stream can start again just after it.
                await self._take(
                    replace(step, snapshot_id=earlier["snapshotId"], logged_at=earlier["loggedAt"])
                )
            await self._take(step)
        except OSError as error:
            raise OutOfResources(error) from None

    async def _commit(self, step: Step) -> None:
        head, metadata = self._head, self._metadata
        earlier_id, state = (head.sources[k] if head else None for k in ("snapshotId", "layout"))
        with decoding_metadata("its schema"):
            layout = await threads.compute(Layout, metadata, step, state, self._unpartitioned)
            shape = layout.shape
        sources = {
            "uuid": metadata.uuid,
            "location": str(self._source.location),
            "snapshotId": step.snapshot_id,
            "loggedAt": step.logged_at,
            "schemaId": step.schema.get("schema-id"),
            "layout": layout.state,
        }
        if head and earlier_id == step.snapshot_id and not layout.outdates_files:
            if not shape.is_that_of(head.snapshot.configuration):
                self._head = await self._table.commit_last(
                    head, NewVersion("ALTER", sources, shape)
                )
            return
        live = await head.snapshot.files() if head else FileSet()
        with ExitStack() as stack:
            files = SnapshotDifference(self._table, self._source, metadata, layout, live, stack)
            is_known = earlier_id is None or earlier_id in metadata.snapshots
            if is_known and self._trusts_manifests and not layout.outdates_files:
                await files.from_snapshot(earlier_id, step.snapshot_id)
            else:
                await files.from_log(step.snapshot_id)
            changes_rows = not (head and metadata.only_rearranges(earlier_id, step.snapshot_id))
            new = NewVersion(
                operation="WRITE" if changes_rows else "OPTIMIZE",
                sources=sources,
                shape=shape,
                added=files.added,
                removed=files.removed,
                restated=files.restated,
                changes_rows=changes_rows,
            )
            self._head = await self._table.commit_last(head, new)
