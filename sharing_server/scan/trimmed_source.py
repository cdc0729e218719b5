"""The source of a table as it is logged, with copies of the few files that may not go out."""

from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.changes import VersionChange
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.rewrite.spec import CopySpec, trim_spec_for
from sharing_server.scan.copied_changes import copied_changes
from sharing_server.scan.copy_sources import FEW_BYTES, FEW_FILES, CopySource
from sharing_server.scan.dropped_columns import DroppedColumns
from sharing_server.scan.inspection import may_have_far_times, time_columns
from sharing_server.scan.sources import Candidates


@dataclass(frozen=True)
class TrimmedSource(CopySource):
    """A source with copies of the files that hold a past which is not shared, or far times."""

    def spec(self, configuration: TableConfiguration) -> CopySpec:
        return trim_spec_for(configuration, not self.table.policy.withholds_the_past)

    async def candidates(self, files: FileSet, configuration: TableConfiguration) -> Candidates:
        """Gives the files to choose among, and makes their copies now only if they are few.

        A copy keeps its original's place among the ids, so otherwise only those of a page are made.
        """
        shown = self.shown(configuration)
        if not await self._may_need_copies(files, configuration):
            return Candidates(files, shown)
        if len(files) <= FEW_FILES and files.totals().size <= FEW_BYTES:
            return Candidates(await self.ready(files, configuration), shown)
        if self.table.policy.withholds_the_past:
            files = await threads.compute(
                lambda: FileSet(map(_without_stats_of_deleted_rows, files))
            )
        return Candidates(files, shown, are_ready=False)

    async def of_changes(
        self, changes: list[VersionChange], *, change_feed: bool
    ) -> list[VersionChange]:
        def files_of(change: VersionChange) -> FileSet:
            return FileSet(map(MaskedBatch, change.files.batches))

        wanted = [c for c in changes if await self._may_need_copies(files_of(c), c.configuration)]
        copied = await copied_changes(self, wanted, change_feed=change_feed)
        made = {change.version: files for change, files in zip(wanted, copied, strict=True)}
        return [
            replace(
                c, files=made.get(c.version, c.files), configuration=self.shown(c.configuration)
            )
            for c in changes
        ]

    async def _may_need_copies(self, files: FileSet, configuration: TableConfiguration) -> bool:
        """Whether the log leaves open that some of these files need a copy."""
        dropped = None
        if self.table.policy.withholds_the_past:
            if files.has_deletion_vectors():
                return True
            dropped = await DroppedColumns.of(self.latest)
        has_times = self.avoids_far_times and time_columns(configuration)

        def is_doubtful(part: MaskedBatch) -> bool:
            if has_times and part.pick(may_have_far_times(part.batch, configuration)).true_count:
                return True
            return dropped is not None and dropped.may_be_in(part.batch, configuration)

        return await threads.compute(lambda: any(map(is_doubtful, files)))


def _without_stats_of_deleted_rows(part: MaskedBatch) -> MaskedBatch:
    """Drops the statistics of the files that have a deletion vector.

    Otherwise a recipient could probe deleted values, by which files its hints rule out.
    """
    batch, key = part.batch, "without stats of deleted rows"

    def stats() -> pa.Array:
        return pc.if_else(batch["dv_id"].is_null(), batch["stats"], None)

    def derive() -> FileBatch:
        return batch.with_stats(key, batch.persisted(key, stats))

    return MaskedBatch(batch.memo(key, derive), part.mask) if part.has_deletion_vectors else part
