"""What the sources that give copies in place of a table's files have in common."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.actions.key_search import KeySearch
from sharing_server.delta.changes import VersionChange
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.skipping.evaluation import skip_files
from sharing_server.memory import MemoryShare
from sharing_server.rewrite.erasure import require_unvacuumed
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.tasks import (
    Copy,
    CopyTask,
    needs_copy_by_the_log,
    tasks_of,
    with_copies,
    with_copy_ids,
)
from sharing_server.scan.dropped_columns import dropped_column_mask
from sharing_server.scan.inspection import Inspection
from sharing_server.scan.pack_planner import PackPlanner
from sharing_server.scan.reader import Reader
from sharing_server.scan.runs import FILES_PER_RUN, Run, Runs, Span, memory_to_plan, spans_of
from sharing_server.scan.sources import Source
from sharing_server.storage.folder import Folder

FEW_FILES = 100
FEW_BYTES = 256 << 20
_WORTH_THE_LATEST_FILES = 1000

_Batches = Sequence[tuple[FileBatch, TableConfiguration]]


@dataclass(frozen=True)
class CopySource(Source):
    """A source that gives copies in place of some files.

    Subclasses say which, and what is in them. A few thousand files are planned at once, and more
    in runs of that size.
    """

    are_live: bool = field(default=False, kw_only=True)
    """Whether the files are of the table's current version, which no vacuum touches."""
    avoids_far_times: bool = field(default=False, kw_only=True)
    """Whether the reader gets copies of the files whose times it would misread."""
    reader: Reader | None = field(default=None, kw_only=True, compare=False)
    """Who the source was chosen for, so that jobs can prepare the same of later versions."""

    @property
    def folders(self) -> list[Folder]:
        rewriter = self.table.rewriter
        return [
            *super().folders,
            self.table.tables.stores.folder(rewriter.location),
            rewriter.slices,
        ]

    @abstractmethod
    def spec(self, configuration: TableConfiguration) -> CopySpec:
        """Says what the copies of one version's files hold."""

    def sources_of(self, change: VersionChange) -> Sequence[Self]:
        """Gives the source of a commit's files, and then any other for those that it removes."""
        return [self]

    def passing(self, files: FileSet, configuration: TableConfiguration) -> FileSet:
        """Leaves out the files that are known to have no row that the filter keeps. Blocks."""
        predicate = self.spec(configuration).row_predicate
        return skip_files(files, predicate, configuration) if predicate else files

    async def identified(self, files: FileSet, configuration: TableConfiguration) -> FileSet:
        """Gives the files with their copies' ids, but for those that the filter rules out."""
        return await self._planned(files, configuration, makes_copies=False)

    async def ready(self, files: FileSet, configuration: TableConfiguration) -> FileSet:
        """Gives originals or `identified` files with their copies made, and in their place."""
        return await self._planned(files, configuration, makes_copies=True)

    async def with_ids(
        self, files: FileBatch, configuration: TableConfiguration, change_feed: bool = False
    ) -> FileBatch:
        """Marks the files that need a copy, by the log or by their footers, and gives their ids."""
        spec = self.spec(configuration)
        could_go_out = pc.or_(
            pc.invert(needs_copy_by_the_log(files, spec)), spec.may_leave_originals
        )
        misread = pa.repeat(False, len(files))
        if self.avoids_far_times:
            inspection = Inspection(self.table, self.latest)
            misread = await inspection.far_times(files, could_go_out, configuration)
        forced = pc.or_(misread, await self.dropped_column_mask(files, configuration))
        identify = partial(with_copy_ids, change_feed=change_feed, forced=forced, strict=misread)
        return await threads.compute_over(len(files), identify, files, spec)

    async def dropped_column_mask(
        self, files: FileBatch, configuration: TableConfiguration
    ) -> pa.Array:
        """Marks the files that need a copy only because they hold a dropped column."""
        if not self.table.policy.withholds_the_past or self.spec(configuration).is_for_every_file:
            return pa.repeat(False, len(files))
        folders = self.table.folders(self.latest)
        return await dropped_column_mask(self.latest, folders, files, configuration)

    def tasks(self, batches: _Batches) -> list[CopyTask]:
        audience = str(self.table.grant.table).lower()
        return [task for files, at in batches for task in tasks_of(files, self.spec(at), audience)]

    async def copied(
        self, batches: _Batches, share: MemoryShare, *, for_a_stream: bool = False
    ) -> list[FileBatch]:
        """Makes the copies of a few thousand identified files, and puts them in their place."""
        rewriter, sources = self.table.rewriter, self.table.folders(self.latest)
        copies: dict[str, Copy] = {}
        count = sum(max(1, len(files)) for files, _ in batches)
        if tasks := await threads.compute_over(count, self.tasks, batches):
            if self.reader:
                self.table.reads.note_copies(self.table.grant.table, self.reader, for_a_stream)
            async with share.waiting():
                if doubtful := await self._possibly_vacuumed(tasks):
                    store = await rewriter.store(rewriter.store_name(sources))
                    await require_unvacuumed(doubtful, sources, store)
                copies = await rewriter.copies(
                    tasks,
                    sources,
                    self.table.deadline.for_copies,
                    PackPlanner(self.table, self.latest).members,
                )
        return await threads.compute_over(
            count, lambda: [with_copies(files, self.spec(at), copies) for files, at in batches]
        )

    async def in_runs(self, runs: Sequence[Run]) -> list[list[FileBatch]]:
        return await Runs(self.table, self.latest, self.are_live).results(runs)

    def in_the_background(self) -> Self:
        """Gives the source with no limit on its waits, for runs, which outlast their request."""
        return replace(self, table=self.table.in_the_background())

    def run_key(self, configuration: TableConfiguration) -> Hashable:
        """Gives a key that is equal for sources which make the same of a version's file."""
        policy, spec = self.table.policy, self.spec(configuration)
        order = spec.ordered_as and spec.ordered_as.digest
        layout = (spec.digest, order, spec.keeps_vectors, configuration.partition_keys)
        return layout, self.avoids_far_times, policy.withholds_the_past, policy.auxiliary_locations

    async def _planned(
        self, files: FileSet, configuration: TableConfiguration, *, makes_copies: bool
    ) -> FileSet:
        async def plan(source: Self, spans: Sequence[Span], share: MemoryShare) -> list[FileBatch]:
            batches = await threads.compute(lambda: [span.copied() for span in spans])
            async with share.waiting():
                batches = [
                    each if each.is_identified else await source.with_ids(each, configuration)
                    for each in batches
                ]
            if not makes_copies:
                return batches
            return await source.copied([(each, configuration) for each in batches], share)

        def cut() -> list[Span]:
            is_identified = all(part.batch.is_identified for part in files)
            return [*spans_of(files if is_identified else self.passing(files, configuration))]

        spans = await threads.compute(cut)
        if (count := sum(map(len, spans))) <= FILES_PER_RUN:
            async with memory_to_plan(count) as share:
                return FileSet(map(MaskedBatch, await plan(self, spans, share)))
        key, patient = (self.run_key(configuration), makes_copies), self.in_the_background()
        runs = [
            Run((key, span), partial(plan, patient, [span]), span.batch.is_on_disk)
            for span in spans
        ]
        return FileSet(MaskedBatch(batch) for (batch,) in await self.in_runs(runs))

    async def _possibly_vacuumed(self, tasks: list[CopyTask]) -> list[CopyTask]:
        if self.are_live:
            return []
        if len(tasks) < _WORTH_THE_LATEST_FILES or not self.latest.is_current:
            return tasks
        live = await self.latest.files()

        def without_live_files() -> list[CopyTask]:
            both = KeySearch({task.key for task in tasks}, among=len(live)).among(live)
            safe = {key for part in both for key in part.pick(part.batch["key"]).to_pylist()}
            return [task for task in tasks if task.key not in safe]

        return await threads.compute(without_live_files)


def might_pass(files: FileBatch, spec: CopySpec) -> pa.Array:
    """Marks the files that might hold a row that the filter keeps."""
    parts = [MaskedBatch(files)]
    if spec.row_predicate:
        parts = [*skip_files(FileSet(parts), spec.row_predicate, spec.source)]
    if parts and parts[0].mask is not None:
        return parts[0].mask
    return pa.repeat(bool(parts), len(files))
