"""The source of a plain table: without mapped columns, deletion vectors or anything hidden."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.config.column_releases import BEFORE_ANY_VERSION
from sharing_server.delta.actions.batch_parts import joined, map_commits
from sharing_server.delta.actions.file_batch import FileBatch, Kind
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.changes import VersionChange
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.rewrite.spec import CopySpec, copy_spec_for
from sharing_server.rewrite.tasks import needs_copy_by_the_log, with_copy_ids
from sharing_server.scan.copied_changes import copied_changes
from sharing_server.scan.copy_sources import FEW_BYTES, FEW_FILES, CopySource
from sharing_server.scan.inspection import Inspected, Inspection
from sharing_server.scan.reader import Engine
from sharing_server.scan.sources import Candidates


@dataclass(frozen=True)
class PlainSource(CopySource):
    """A source of a plain table: copies of the files that need one, and metadata to match."""

    simplified: frozenset[str] = frozenset()
    """The types that are replaced by simpler ones."""
    engine: Engine | None = None
    """The engine that reads the files, if any. A file that it would misread is copied too."""
    version: int = BEFORE_ANY_VERSION
    """The version whose released columns are shown."""
    is_for_change_files: bool = False
    """Whether the files are that version's change files, and it releases a column."""

    def at(self, version: int) -> Self:
        if not self.table.policy.column_changes.versions:
            return self
        return replace(self, version=version, is_for_change_files=False)

    def sources_of(self, change: VersionChange) -> Sequence[Self]:
        """Gives the source of a commit's files, and then any other for the files that it removes.

        The rows that a release's own commit removes are earlier versions', and lack its columns.
        """
        source = self.at(change.version)
        if change.version not in self.table.policy.column_changes.versions:
            return [source]
        if change.files.has_kind(Kind.CDC):
            return [replace(source, is_for_change_files=True)]
        removes = change.files.has_kind(Kind.REMOVE)
        return [source, self.at(change.version - 1)] if removes else [source]

    def shown(self, configuration: TableConfiguration) -> TableConfiguration:
        return self.spec(configuration).configuration

    def spec(self, configuration: TableConfiguration) -> CopySpec:
        redaction = self.table.policy.redaction
        in_force = redaction.in_change_files_of if self.is_for_change_files else redaction.at
        latest = self.latest.configuration
        return copy_spec_for(configuration, latest, in_force(self.version), self.simplified)

    async def inspected(self, files: FileBatch, configuration: TableConfiguration) -> Inspected:
        """Inspects, for this source's engine, the files that the log does not show to need a copy.

        One that holds a dropped column counts as misread, where the past is not shared.
        """
        assert self.engine
        spec, inspection = self.spec(configuration), Inspection(self.table, self.latest)
        among = pc.invert(needs_copy_by_the_log(files, spec))
        found = await inspection.for_engine(files, among, spec, self.engine)
        dropped = await self.dropped_column_mask(files, configuration)
        return replace(found, is_misread=pc.or_(found.is_misread, dropped))

    async def with_ids(
        self, files: FileBatch, configuration: TableConfiguration, change_feed: bool = False
    ) -> FileBatch:
        if self.engine is None:
            return await super().with_ids(files, configuration, change_feed)
        forced = (await self.inspected(files, configuration)).is_misread
        return await threads.compute(with_engine_copy_ids, files, self.spec(configuration), forced)

    async def candidates(self, files: FileSet, configuration: TableConfiguration) -> Candidates:
        """Gives the files to choose among, with their copies made or only identified.

        A large table that is only being converted is copied as far as it is asked for.

        For doing that under a redaction, see `redacted.py`.
        """
        if not self.table.policy.redaction:
            files = await self.identified(files, configuration)
            if not await threads.compute(is_little_work, files):
                spec = self.spec(configuration)
                for_hints = spec.unaltered if spec.presentation.names else configuration
                return Candidates(files, for_hints, are_ready=False)
        return Candidates(await self.ready(files, configuration), self.shown(configuration))

    async def of_changes(
        self, changes: list[VersionChange], *, change_feed: bool
    ) -> list[VersionChange]:
        """Gives the changes with their copies. A release counts as a change of the metadata."""
        batches: list[FileBatch] = []
        schedule = self.table.policy.column_changes
        for first, group in groupby(changes, lambda c: schedule.last_release_until(c.version)):
            source, own = self.at(first), [*group]
            if own[0].version == first:
                batches.append(await source._files_of_release(own.pop(0), change_feed))
            batches += await copied_changes(source, own, change_feed=change_feed)
        shown = [self.at(change.version).shown(change.configuration) for change in changes]
        # A change of what is hidden is none for the recipient.
        is_news = [True, *(old.metadata != new.metadata for old, new in pairwise(shown))]
        is_plain = not self.table.policy.redaction
        changes = [
            self._announcing_release(c) if c.version in schedule.versions else c for c in changes
        ]
        return [
            replace(
                change,
                files=batch,
                configuration=configuration,
                changes_metadata=change.changes_metadata and (differs or is_plain),
            )
            for change, batch, configuration, differs in zip(
                changes, batches, shown, is_news, strict=True
            )
        ]

    def _announcing_release(self, change: VersionChange) -> VersionChange:
        old, new = (
            self.at(version).shown(change.configuration)
            for version in (change.version - 1, change.version)
        )
        return replace(
            change,
            changes_metadata=change.changes_metadata or old.metadata != new.metadata,
            changes_protocol=change.changes_protocol or old.protocol != new.protocol,
        )

    async def _files_of_release(self, change: VersionChange, change_feed: bool) -> FileBatch:
        made = [
            files
            for source in self.sources_of(change)
            for files in await copied_changes(source, [change], change_feed=change_feed)
        ]
        if len(made) == 1:
            return made[0]

        def own_side(index: int, files: FileBatch) -> FileBatch:
            return files.where(files.is_kind((Kind.ADD, Kind.REMOVE)[index]))

        sides = await threads.compute(map_commits, made, own_side, self.latest.spilled)
        return joined([batch for side in sides for batch in side.batches], self.latest.spilled)


def with_engine_copy_ids(files: FileBatch, spec: CopySpec, forced: pa.Array | bool) -> FileBatch:
    """Marks the files that need a copy for an engine. None is let off for looking plain. Blocks."""
    return with_copy_ids(files, spec, change_feed=False, forced=forced, strict=True)


def is_little_work(identified: FileSet) -> bool:
    """Whether the files that need a copy are few and small enough to copy all at once. Blocks."""
    work = identified.where(lambda batch: batch["needs_copy"]).totals()
    return work.files <= FEW_FILES and work.size <= FEW_BYTES
