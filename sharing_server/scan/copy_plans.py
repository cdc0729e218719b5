"""The copies that scans would need, for making them beforehand."""

import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.config.settings import Settings
from sharing_server.delta.actions.file_batch import FileBatch, Kind
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.errors import Unsupported
from sharing_server.rewrite.spec import FEATURE_OF_TYPE
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.rows.table_files import TableFolders
from sharing_server.scan.authorised_files import authorised_files
from sharing_server.scan.copied_changes import CommitPiece, identified, pieces_of
from sharing_server.scan.copy_sources import CopySource
from sharing_server.scan.decisions import choose_snapshot, choose_source, plan_version
from sharing_server.scan.granted_table import GrantedTable, with_deadline_and_retry
from sharing_server.scan.id_order import IdOrder, bounds_of_part
from sharing_server.scan.planner import read_range
from sharing_server.scan.reader import OWN_READER, Engine, Reader, UnreadableFeatures
from sharing_server.scan.sources import Source
from sharing_server.scan.spec import ScanSpec, VersionRange

_MOST_COMMITS_TO_READ = 1000
_TASKS_AT_ONCE = 200_000
_OF_EVERY_TYPE = Reader(frozenset(map(str.lower, FEATURE_OF_TYPE.values())))
_OF_EVERY_FEATURE = Reader(OWN_READER.features)
_OF_NEAR_TIMES = Reader(OWN_READER.features, misreads_far_times=True)


@dataclass(frozen=True)
class CopyPlan(ABC):
    """The copies that some files need, whether or not they exist yet."""

    version: int
    sources: TableFolders
    latest: LatestSnapshot
    obstacle: str | None
    """Why a reader could not read copies either, where no policy demands them."""
    _kinds: Sequence[CopySource]

    @property
    @abstractmethod
    def file_count(self) -> int: ...

    @abstractmethod
    async def tasks(self, part: int = 0, parts: int = 1) -> list[CopyTask]:
        """Lists the copy tasks for one part of the files. All plans part the files alike."""

    @abstractmethod
    def among(self, keys: pa.Array) -> Self:
        """Keeps only the originals with these keys. Blocks."""


@dataclass(frozen=True)
class _SnapshotPlan(CopyPlan):
    _files: FileSet
    _configuration: TableConfiguration

    @property
    def file_count(self) -> int:
        return len(self._files) if self._kinds else 0

    async def tasks(self, part: int = 0, parts: int = 1) -> list[CopyTask]:
        files, configuration = self._files, self._configuration
        if parts > 1 and self._kinds:
            bounds = bounds_of_part(part, parts)
            batch = await threads.compute(IdOrder("sha256").between, files, *bounds)
            files = FileSet([MaskedBatch(batch)] if batch else [])
        tasks: dict[str, CopyTask] = {}
        for kind in self._kinds:
            for each in await threads.compute(kind.passing, files, configuration):
                named = await kind.with_ids(FileBatch(each.pick(each.batch.rows)), configuration)
                own = await threads.compute(kind.tasks, [(named, configuration)])
                tasks |= {task.id: task for task in own}
        return list(tasks.values())

    def among(self, keys: pa.Array) -> Self:
        return replace(self, _files=self._files.where(lambda batch: pc.is_in(batch["key"], keys)))


@dataclass(frozen=True)
class ChangePlan(CopyPlan):
    """The copies that a range of commits needs."""

    _pieces: Sequence[CommitPiece]
    _change_feed: bool
    _keys: pa.Array | None = None

    @property
    def file_count(self) -> int:
        return sum(len(piece.rows) for piece in self._pieces) if self._kinds else 0

    async def tasks(self, part: int = 0, parts: int = 1) -> list[CopyTask]:
        tasks: dict[str, CopyTask] = {}
        pairs = product(self._kinds, self._pieces[part::parts])
        for kind, piece in ((k, p) for each, p in pairs for k in each.sources_of(p.change)):
            named = await identified(kind, piece, self._change_feed)
            if self._keys is not None:
                named = named.where(pc.is_in(named["key"], self._keys))
            own = await threads.compute(kind.tasks, [(named, piece.change.configuration)])
            tasks |= {task.id: task for task in own}
        return list(tasks.values())

    async def net_tasks(self) -> list[tuple[CopyTask, int]]:
        """Lists each task with how many more times its file is added than removed, unless none."""
        tasks, times = dict[str, CopyTask](), Counter[str]()
        for kind, piece in product(self._kinds, self._pieces):
            named, at = await identified(kind, piece, self._change_feed), piece.change.configuration
            for action, sign in ((Kind.ADD, 1), (Kind.REMOVE, -1)):
                files = named.where(named.is_kind(action))
                for task in await threads.compute(kind.tasks, [(files, at)]):
                    tasks[task.id] = task
                    times[task.id] += sign
        return [(task, times[id]) for id, task in tasks.items() if times[id]]

    def among(self, keys: pa.Array) -> Self:
        return replace(self, _keys=keys)


def least_able_readers(table: GrantedTable) -> list[Reader]:
    """Gives readers who between them need all the copies that Delta Sharing's usual clients do."""
    if not table.policy.redaction:
        trimmed = [_OF_EVERY_FEATURE] if table.policy.withholds_the_past else []
        return [Reader(), *trimmed, _OF_NEAR_TIMES]
    if table.grant.table.options.simplify_types:
        return [_OF_EVERY_TYPE, Reader()]
    return [_OF_EVERY_TYPE]


def engines_of(settings: Settings) -> list[Engine]:
    """Gives the kinds of engine whose doors are open."""
    is_open = {Engine.ICEBERG: settings.doors.iceberg, Engine.DELTA: settings.doors.s3}
    return [engine for engine in Engine if is_open[engine]]


def usual_readers(table: GrantedTable) -> list[Reader]:
    """Gives readers who between them need all the copies that any open door's clients do."""
    engines = (engine.reader(time.time()) for engine in engines_of(table.settings))
    return [*least_able_readers(table), *engines]


@with_deadline_and_retry
async def plan_copies(
    table: GrantedTable, readers: Sequence[Reader] | None = None, after: int | None = None
) -> CopyPlan:
    """Plans the copies that some readers, or else the usual ones, need of the latest version.

    It may leave out the files whose copies were the same at the version `after`.
    """
    snapshot = await choose_snapshot(table, ScanSpec(), Reader())
    table = table.with_window_date(snapshot)
    files = await authorised_files(table, snapshot)

    async def source_for(reader: Reader) -> Source:
        return (await plan_version(table, snapshot, reader, table.today, files)).source

    kinds, obstacle = await _copy_sources(table, readers or usual_readers(table), source_for)
    latest = snapshot.latest
    plan = _SnapshotPlan(
        snapshot.version,
        table.folders(latest),
        latest,
        obstacle,
        kinds,
        files,
        snapshot.configuration,
    )
    last_release = table.policy.column_changes.last_release_until(snapshot.version)
    if after is None or after < last_release:
        return plan
    if (keys := await _keys_added(latest, after)) is not None:
        return await threads.compute(plan.among, keys)
    return plan


@with_deadline_and_retry
async def plan_change_copies(
    table: GrantedTable, readers: Sequence[Reader], asked: VersionRange
) -> ChangePlan:
    """Plans the copies that some readers need of a range, or raises the range's refusal."""
    read = await read_range(table, ScanSpec(asked))

    async def source_for(reader: Reader) -> Source:
        return await choose_source(table, read.latest, read.requirements, reader, read.cursor.last)

    kinds, obstacle = await _copy_sources(table, readers, source_for)
    pieces = await threads.compute(lambda: [p for each in read.changes for p in pieces_of(each)])
    sources = table.folders(read.latest)
    return ChangePlan(
        read.cursor.last, sources, read.latest, obstacle, kinds, pieces, asked.change_feed
    )


async def tasks_in_parts(plans: Sequence[CopyPlan]) -> AsyncIterator[list[list[CopyTask]]]:
    """Yields each plan's tasks, for as many files at a time as fit in memory."""
    parts = max(1, math.ceil(sum(plan.file_count for plan in plans) / _TASKS_AT_ONCE))
    for part in range(parts):
        yield [await plan.tasks(part, parts) for plan in plans]


async def _copy_sources(
    table: GrantedTable,
    readers: Sequence[Reader],
    source_for: Callable[[Reader], Awaitable[Source]],
) -> tuple[list[CopySource], str | None]:
    """Gives the sources of the readers that get copies, and why any other is refused.

    Under a redaction, it raises if all are refused.
    """
    kinds, obstacle, refusals = [], None, []
    for reader in readers:
        try:
            if isinstance(source := await source_for(reader), CopySource):
                kinds.append(source)
        except Unsupported as error:
            refusals.append(error)
            if isinstance(error, UnreadableFeatures) and not (
                reader.engine or table.policy.redaction
            ):
                obstacle = error.cause
    if table.policy.redaction and refusals and not kinds:
        raise refusals[0]
    return kinds, obstacle


async def _keys_added(latest: LatestSnapshot, after: int) -> pa.Array | None:
    """Gives the keys of the files that were added after a version.

    None if that is not quickly known, or a new schema or protocol may call for other copies.
    """
    versions = range(after + 1, latest.version + 1)
    if len(versions) > _MOST_COMMITS_TO_READ or not all(
        v in latest.commit_versions for v in versions
    ):
        return None
    commits = await latest.commits(versions)
    if any(commit.metadata or commit.protocol for commit in commits):
        return None
    if sum(len(commit.files) for commit in commits) > _TASKS_AT_ONCE:
        return None
    batches = (batch for commit in commits for batch in commit.files.batches)
    keys = (batch["key"].filter(batch.is_kind(Kind.ADD)) for batch in batches)
    return await threads.compute(lambda: pa.concat_arrays([pa.array([], pa.string()), *keys]))
