"""The sources that give copies in place of some or all of a table's files."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.changes import VersionChange
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.skipping.evaluation import skip_files
from sharing_server.rewrite.erasure import require_unvacuumed
from sharing_server.rewrite.spec import CopySpec, copy_spec_for, trim_spec_for
from sharing_server.rewrite.tasks import CopyTask, tasks_of, with_copies, with_copy_ids
from sharing_server.scan.dropped_columns import DroppedColumns
from sharing_server.scan.inspection import Inspection
from sharing_server.scan.reader import Engine
from sharing_server.scan.sources import Candidates, Source
from sharing_server.storage.folder import Folder

_FEW_FILES = 100
_FEW_BYTES = 256 << 20
_WORTH_THE_LATEST_FILES = 1000

_Batches = Sequence[tuple[FileBatch, TableConfiguration]]


@dataclass(frozen=True)
class CopySource(Source):
    """A source that gives copies in place of some files.

    Subclasses say which, and what is in them.
    """

    are_live: bool = field(default=False, kw_only=True)
    """Whether the files are of the table's current version, which no vacuum touches."""

    @property
    def folders(self) -> list[Folder]:
        return [*super().folders, self.table.tables.stores.folder(self.table.rewriter.location)]

    @abstractmethod
    def spec(self, configuration: TableConfiguration) -> CopySpec:
        """Says what the copies of one version's files hold."""

    async def identified(self, files: FileSet, configuration: TableConfiguration) -> FileSet:
        """Gives the files with their copies' ids, but for those that the filter rules out."""
        batches = await threads.compute(self.passing, files, configuration)
        return FileSet([MaskedBatch(await self._with_ids(b, configuration)) for b in batches])

    def passing(self, files: FileSet, configuration: TableConfiguration) -> list[FileBatch]:
        """Leaves out the files that are known to have no row that the filter keeps. Blocks."""
        if predicate := self.spec(configuration).row_predicate:
            files = skip_files(files, predicate, configuration)
        return [FileBatch(part.pick(part.batch.rows)) for part in files]

    async def dropped_column_mask(
        self, files: FileBatch, configuration: TableConfiguration
    ) -> pa.Array:
        """Marks the files that need a copy only because they hold a dropped column."""
        if not self.table.policy.withholds_the_past or self.spec(configuration).is_for_every_file:
            return pa.repeat(False, len(files))
        dropped = await DroppedColumns.of(self.latest)
        return await dropped.are_in(files, configuration, self.table.folders(self.latest))

    async def keys_copied_for_footers(
        self, files: FileSet, configuration: TableConfiguration
    ) -> pa.Array:
        """Finds the files that need a copy for what only their footers show."""
        keys = [pa.array([], pa.string())]
        for batch in await threads.compute(self.passing, files, configuration):
            keys.append(batch["key"].filter(await self.dropped_column_mask(batch, configuration)))
        return pa.concat_arrays(keys)

    def tasks(self, batches: _Batches) -> list[CopyTask]:
        return [task for files, at in batches for task in tasks_of(files, self.spec(at))]

    async def _with_ids(
        self, files: FileBatch, configuration: TableConfiguration, change_feed: bool = False
    ) -> FileBatch:
        forced = await self.dropped_column_mask(files, configuration)
        return await threads.compute(
            with_copy_ids, files, self.spec(configuration), change_feed=change_feed, forced=forced
        )

    async def _copied(self, batches: _Batches) -> list[FileBatch]:
        rewriter, seconds = self.table.rewriter, self.table.deadline.for_copies
        if not (tasks := await threads.compute(self.tasks, batches)):
            copies = {}
        else:
            sources = self.table.folders(self.latest)
            if doubtful := await self._possibly_vacuumed(tasks):
                store = await rewriter.store(rewriter.store_name(sources))
                await require_unvacuumed(doubtful, sources, store)
            copies = await rewriter.copies(tasks, sources, seconds)
        return await threads.compute(
            lambda: [with_copies(files, self.spec(at), copies) for files, at in batches]
        )

    async def _possibly_vacuumed(self, tasks: list[CopyTask]) -> list[CopyTask]:
        if self.are_live:
            return []
        if len(tasks) < _WORTH_THE_LATEST_FILES or not self.latest.is_current:
            return tasks
        live = await self.latest.files()

        def without_live_files() -> list[CopyTask]:
            keys = pa.array([task.key for task in tasks], pa.string())
            both = live.where(lambda batch: pc.is_in(batch["key"], keys))
            safe = {key for part in both for key in part.pick(part.batch["key"]).to_pylist()}
            return [task for task in tasks if task.key not in safe]

        return await threads.compute(without_live_files)


@dataclass(frozen=True)
class TrimmedSource(CopySource):
    """A source of the table as logged, with copies of the files that hold bytes of its past."""

    def spec(self, configuration: TableConfiguration) -> CopySpec:
        return trim_spec_for(configuration)

    async def candidates(self, files: FileSet, configuration: TableConfiguration) -> Candidates:
        """Gives the files to choose among, and makes their copies now only if they are few.

        A copy keeps its original's place among the ids, so otherwise only those of a page are made.
        """
        if not await self._may_hold_the_past(files, configuration):
            return Candidates(files, configuration)
        if len(files) <= _FEW_FILES and files.totals().size <= _FEW_BYTES:
            return Candidates(await self.ready(files, configuration), configuration)
        parts = await threads.compute(lambda: [*map(_without_stats_of_deleted_rows, files)])
        return Candidates(FileSet(parts), configuration, are_ready=False)

    async def ready(self, files: FileSet, configuration: TableConfiguration) -> FileSet:
        identified = await self.identified(files, configuration)
        batches = [(part.batch, configuration) for part in identified]
        detached = await threads.compute(_detached, batches)
        return FileSet(map(MaskedBatch, await self._copied(detached)))

    async def of_changes(
        self, changes: list[VersionChange], *, change_feed: bool
    ) -> list[VersionChange]:
        wanted = {}
        for index, change in enumerate(changes):
            at = change.configuration
            if await self._may_hold_the_past(FileSet([MaskedBatch(change.files)]), at):
                wanted[index] = await self._with_ids(change.files, at, change_feed), at
        made = dict(zip(wanted, await self._copied([*wanted.values()]), strict=True))
        # Every change needs the same columns, as small commits are sent together.
        columns = changes[0].files.rows.schema.names
        return [
            replace(change, files=FileBatch(made[i].rows.select(columns))) if i in made else change
            for i, change in enumerate(changes)
        ]

    async def _may_hold_the_past(self, files: FileSet, configuration: TableConfiguration) -> bool:
        if files.has_deletion_vectors():
            return True
        dropped = await DroppedColumns.of(self.latest)
        return await threads.compute(
            lambda: any(dropped.may_be_in(part.batch, configuration) for part in files)
        )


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
        never_keeps_original = self.engine is not None
        return copy_spec_for(
            configuration, latest, redaction, self.simplified, never_keeps_original
        )

    async def inspection(self, configuration: TableConfiguration) -> Inspection:
        """Gives what tells which files this source's engine would misread."""
        assert self.engine
        return await Inspection.of(self.table, self.latest, self.spec(configuration), self.engine)

    async def keys_copied_for_footers(
        self, files: FileSet, configuration: TableConfiguration
    ) -> pa.Array:
        keys = [await super().keys_copied_for_footers(files, configuration)]
        if self.engine:
            inspection = await self.inspection(configuration)
            if await inspection.covers_all_of(files):
                for batch in await threads.compute(self.passing, files, configuration):
                    keys.append(await inspection.misread_keys(batch))
        return pa.concat_arrays(keys)

    async def candidates(self, files: FileSet, configuration: TableConfiguration) -> Candidates:
        """Gives the files to choose among, with their copies made or only identified.

        A large table that is only being converted is copied as far as it is asked for.

        For doing that under a redaction, see `redacted.py`.
        """
        files = await self.identified(files, configuration)
        if self.table.policy.redaction or is_little_work(files):
            return Candidates(await self.ready(files, configuration), self.shown(configuration))
        return Candidates(files, configuration, are_ready=False)

    async def ready(self, files: FileSet, configuration: TableConfiguration) -> FileSet:
        def in_memory() -> _Batches:
            return _detached(
                [(FileBatch(part.pick(part.batch.rows)), configuration) for part in files]
            )

        return FileSet(map(MaskedBatch, await self._copied(await threads.compute(in_memory))))

    async def of_changes(
        self, changes: list[VersionChange], *, change_feed: bool
    ) -> list[VersionChange]:
        async def identify(change: VersionChange) -> tuple[FileBatch, TableConfiguration]:
            files = await self._with_ids(change.files, change.configuration, change_feed)
            passing = await threads.compute(might_pass, files, self.spec(change.configuration))
            # Of a changed vector, the copy has rows that the statistics may no longer count.
            keep = pc.or_(passing, files["other_vector"].is_valid())
            return FileBatch(files.rows.filter(keep)), change.configuration

        batches = await self._copied([await identify(change) for change in changes])
        for index, change in enumerate(changes):
            if (spec := self.spec(change.configuration)).hides_values and change_feed:
                sources = self.table.folders(self.latest)
                batches[index] = await self.table.rewriter.net_changes(
                    batches[index], spec, sources
                )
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


def _detached(batches: _Batches) -> _Batches:
    """Copies rows into memory. The wait for copies is long, and the index could be harmed."""
    return [(FileBatch.concat([files.rows]), configuration) for files, configuration in batches]


def _without_stats_of_deleted_rows(part: MaskedBatch) -> MaskedBatch:
    """Drops the statistics of the files that have a deletion vector.

    Otherwise a recipient could probe deleted values, by which files its hints rule out.
    """

    def derive() -> FileBatch:
        stats = pc.if_else(part.batch["dv_id"].is_null(), part.batch["stats"], None)
        return part.batch.with_columns(stats=stats)

    if not part.has_deletion_vectors:
        return part
    return MaskedBatch(part.batch.memo("without stats of deleted rows", derive), part.mask)


def is_little_work(identified: FileSet) -> bool:
    """Whether the files that need a copy are few and small enough to copy all at once."""
    work = identified.where(lambda batch: batch["needs_copy"]).totals()
    return work.files <= _FEW_FILES and work.size <= _FEW_BYTES


def might_pass(files: FileBatch, spec: CopySpec) -> pa.Array:
    """Marks the files that might hold a row that the filter keeps."""
    parts = [MaskedBatch(files)]
    if spec.row_predicate:
        parts = [*skip_files(FileSet(parts), spec.row_predicate, spec.source)]
    if parts and parts[0].mask is not None:
        return parts[0].mask
    return pa.repeat(bool(parts), len(files))
