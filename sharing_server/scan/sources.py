"""Where a scan's files come from: the table itself, or plain copies where that will not do."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.changes import Change
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.rewrite.spec import CopySpec, copy_spec_for
from sharing_server.rewrite.tasks import CopyTask, tasks_of, with_copies, with_copy_ids
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.reader import Reader, Requirements
from sharing_server.storage.folder import Folder

_FEW_FILES = 100
_FEW_BYTES = 256 << 20

_Batches = Sequence[tuple[FileBatch, TableConfiguration]]


@dataclass(frozen=True)
class Candidates:
    """A snapshot's files, for hints and pages to choose among."""

    files: FileSet
    configuration: TableConfiguration
    """What their statistics and partition values follow."""
    are_ready: bool = True
    """False if some of them only stand for copies that are yet to be made."""


@dataclass(frozen=True)
class Originals:
    """Gives files and metadata as the log has them."""

    table: GrantedTable
    latest: LatestSnapshot
    requirements: Requirements
    """Of what this source gives."""

    @property
    def folders(self) -> list[Folder]:
        return self.table.folders(self.latest)

    def shown(self, configuration: TableConfiguration) -> TableConfiguration:
        """A version's protocol and metadata as the recipient sees them."""
        return configuration

    async def candidates(self, files: FileSet, configuration: TableConfiguration) -> Candidates:
        return Candidates(files, configuration)

    async def ready(self, files: FileSet, configuration: TableConfiguration) -> FileSet:
        """Candidates that were not ready, as files that exist."""
        return files

    async def of_changes(self, changes: list[Change], *, change_feed: bool) -> list[Change]:
        """The same changes, with files and configurations as the recipient gets them."""
        return changes


@dataclass(frozen=True)
class Copies(Originals):
    """Gives a plain table: copies of the files that need one, and metadata to match."""

    @property
    def folders(self) -> list[Folder]:
        assert self.table.rewriter
        return [*super().folders, self.table.tables.stores.folder(self.table.rewriter.location)]

    def shown(self, configuration: TableConfiguration) -> TableConfiguration:
        return self.spec(configuration).configuration

    def spec(self, configuration: TableConfiguration) -> CopySpec:
        return copy_spec_for(configuration, self.latest.configuration, self.table.policy.redaction)

    async def candidates(self, files: FileSet, configuration: TableConfiguration) -> Candidates:
        """Copies all files first under a redaction, so that hints and totals tell of nothing
        hidden. A large table that is only being converted is copied as far as it is asked for."""
        batches = await asyncio.to_thread(self.with_copy_ids, files, configuration)
        files = FileSet(map(MaskedBatch, batches))
        work = files.where(lambda batch: batch["needs_copy"]).totals()
        is_small = work.files <= _FEW_FILES and work.size <= _FEW_BYTES
        if self.table.policy.redaction or is_small:
            return Candidates(await self.ready(files, configuration), self.shown(configuration))
        return Candidates(files, configuration, are_ready=False)

    async def ready(self, files: FileSet, configuration: TableConfiguration) -> FileSet:
        def in_memory() -> _Batches:
            """The wait for copies is long, and the index's files could be harmed meanwhile."""
            return [(FileBatch.concat([p.pick(p.batch.rows)]), configuration) for p in files]

        batches = await asyncio.to_thread(in_memory)
        return FileSet(map(MaskedBatch, await self._copied(batches)))

    async def of_changes(self, changes: list[Change], *, change_feed: bool) -> list[Change]:
        def identify(change: Change) -> tuple[FileBatch, TableConfiguration]:
            spec = self.spec(change.configuration)
            return with_copy_ids(change.files, spec, change_feed=change_feed), change.configuration

        batches = await self._copied(await asyncio.to_thread(lambda: [*map(identify, changes)]))
        return [
            replace(change, files=batch, configuration=self.shown(change.configuration))
            for change, batch in zip(changes, batches, strict=True)
        ]

    def with_copy_ids(self, files: FileSet, configuration: TableConfiguration) -> list[FileBatch]:
        batches, spec = (FileBatch(p.pick(p.batch.rows)) for p in files), self.spec(configuration)
        return [with_copy_ids(batch, spec, change_feed=False) for batch in batches]

    def tasks(self, batches: _Batches) -> list[CopyTask]:
        return [task for files, at in batches for task in tasks_of(files, self.spec(at))]

    async def _copied(self, batches: _Batches) -> list[FileBatch]:
        rewriter, seconds = self.table.rewriter, self.table.settings.rewrite_wait_seconds
        assert rewriter
        tasks = await asyncio.to_thread(self.tasks, batches)
        copies = await rewriter.copies(tasks, self.table.folders(self.latest), seconds or None)
        return await asyncio.to_thread(
            lambda: [with_copies(files, self.spec(at), copies) for files, at in batches]
        )


def choose_source(
    table: GrantedTable, latest: LatestSnapshot, needed: Requirements, reader: Reader
) -> Originals:
    """Originals for a reader that can read them and may, and otherwise copies, or a refusal."""
    redaction = table.policy.redaction
    if not redaction and not (table.rewriter and reader.lacks(needed)):
        reader.require(needed)
        return Originals(table, latest, needed)
    specs = [copy_spec_for(each, latest.configuration, redaction) for each in needed.configurations]
    if redaction or reader.features is not None:
        for column in (column for spec in specs for column in spec.columns):
            arrow_type(column)  # Refuses a type that no copy can hold, for whatever reader.
    reader.require(of_copies := Requirements([spec.configuration for spec in specs]))
    return Copies(table, latest, of_copies)
