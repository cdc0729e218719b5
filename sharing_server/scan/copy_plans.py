"""The copies that a scan of a table's latest version would need, for making them beforehand."""

import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sharing_server import threads
from sharing_server.config.settings import Settings
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.snapshot import Snapshot
from sharing_server.errors import Unsupported
from sharing_server.rewrite.spec import FEATURE_OF_TYPE
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.rows.table_files import TableFolders
from sharing_server.scan.authorised_files import authorised_files
from sharing_server.scan.copy_sources import CopySource
from sharing_server.scan.decisions import choose_snapshot, plan_version
from sharing_server.scan.granted_table import GrantedTable, with_deadline_and_retry
from sharing_server.scan.id_order import IdOrder, bounds_of_part
from sharing_server.scan.reader import OWN_READER, Engine, Reader, UnreadableFeatures
from sharing_server.scan.spec import ScanSpec

_TASKS_AT_ONCE = 200_000
_OF_EVERY_TYPE = Reader(frozenset(map(str.lower, FEATURE_OF_TYPE.values())))
_OF_EVERY_FEATURE = Reader(OWN_READER.features)
_OF_NEAR_TIMES = Reader(OWN_READER.features, misreads_far_times=True)


@dataclass(frozen=True)
class CopyPlan:
    """The copies that one version needs, whether or not they exist yet."""

    version: int
    sources: TableFolders
    obstacle: str | None
    """Why the reader could not read copies either, where no policy demands them."""
    _snapshot: Snapshot
    _files: FileSet
    _kinds: Sequence[CopySource]

    async def tasks(self, part: int = 0, parts: int = 1) -> list[CopyTask]:
        """Lists the copy tasks for one part of the files. All plans part the files alike."""
        files, configuration = self._files, self._snapshot.configuration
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


@with_deadline_and_retry
async def plan_copies(table: GrantedTable) -> CopyPlan:
    """Plans the copies that the clients of every open door need of the latest version."""
    snapshot = await choose_snapshot(table, ScanSpec(), Reader())
    table = table.with_window_date(snapshot)
    files = await authorised_files(table, snapshot)
    kinds: list[CopySource] = []
    obstacle = None

    async def add(reader: Reader) -> None:
        source = (await plan_version(table, snapshot, reader, table.today, files)).source
        if isinstance(source, CopySource):
            kinds.append(source)

    for reader in least_able_readers(table):
        try:
            await add(reader)
        except UnreadableFeatures as error:
            if table.policy.redaction:
                raise
            obstacle = error.cause
    for engine in engines_of(table.settings):
        with suppress(Unsupported):  # The engine is refused then, and needs none.
            await add(engine.reader(keys_issued_seconds=time.time()))
    folders = table.folders(snapshot.latest)
    return CopyPlan(
        snapshot.version, folders, obstacle, snapshot, files if kinds else FileSet(), kinds
    )


async def tasks_in_parts(plans: Sequence[CopyPlan]) -> AsyncIterator[list[list[CopyTask]]]:
    """Yields each plan's tasks, for as many files at a time as fit in memory."""
    parts = max(1, math.ceil(sum(len(plan._files) for plan in plans) / _TASKS_AT_ONCE))
    for part in range(parts):
        yield [await plan.tasks(part, parts) for plan in plans]
