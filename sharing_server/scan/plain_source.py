"""The source of a plain table: without mapped columns, deletion vectors or anything hidden."""

from dataclasses import dataclass, replace
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch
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

    def shown(self, configuration: TableConfiguration) -> TableConfiguration:
        return self.spec(configuration).configuration

    def spec(self, configuration: TableConfiguration) -> CopySpec:
        latest, redaction = self.latest.configuration, self.table.policy.redaction
        return copy_spec_for(configuration, latest, redaction, self.simplified)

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
                return Candidates(files, configuration, are_ready=False)
        return Candidates(await self.ready(files, configuration), self.shown(configuration))

    async def of_changes(
        self, changes: list[VersionChange], *, change_feed: bool
    ) -> list[VersionChange]:
        batches = await copied_changes(self, changes, change_feed=change_feed)
        shown = [self.shown(change.configuration) for change in changes]
        # A change of what is hidden is none for the recipient.
        is_news = [True, *(old.metadata != new.metadata for old, new in pairwise(shown))]
        is_plain = not self.table.policy.redaction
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


def with_engine_copy_ids(files: FileBatch, spec: CopySpec, forced: pa.Array | bool) -> FileBatch:
    """Marks the files that need a copy for an engine. None is let off for looking plain. Blocks."""
    return with_copy_ids(files, spec, change_feed=False, forced=forced, strict=True)


def is_little_work(identified: FileSet) -> bool:
    """Whether the files that need a copy are few and small enough to copy all at once. Blocks."""
    work = identified.where(lambda batch: batch["needs_copy"]).totals()
    return work.files <= FEW_FILES and work.size <= FEW_BYTES
