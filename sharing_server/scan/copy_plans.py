"""The copies that a scan of a table's latest version would need, for making them beforehand."""

import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.config.settings import Settings
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.snapshot import Snapshot
from sharing_server.errors import BrokenTable, Unsupported
from sharing_server.rewrite.spec import FEATURE_OF_TYPE
from sharing_server.rewrite.tasks import CopyTask, tasks_of, with_copy_ids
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


@dataclass(frozen=True)
class CopyPlan:
    """The copies that one version needs, whether or not they exist yet."""

    version: int
    sources: TableFolders
    obstacle: str | None
    """Why the reader could not read copies either, where no policy demands them."""
    _snapshot: Snapshot
    _files: FileSet
    _kinds: Sequence[tuple[CopySource, pa.Array]]
    """The sources of copies, each with the keys of the files that it copies for their footers."""

    def tasks(self, part: int = 0, parts: int = 1) -> list[CopyTask]:
        """Lists the copy tasks for one part of the files.

        A file is in the same part of every plan. Blocks.
        """
        files, configuration = self._files, self._snapshot.configuration
        if parts > 1 and self._kinds:
            batch = IdOrder("sha256").between(files, *bounds_of_part(part, parts))
            files = FileSet([MaskedBatch(batch)] if batch else [])
        tasks: dict[str, CopyTask] = {}
        for kind, forced_keys in self._kinds:
            spec = kind.spec(configuration)
            for batch in kind.passing(files, configuration):
                forced = pc.is_in(batch["key"], forced_keys)
                named = with_copy_ids(batch, spec, change_feed=False, forced=forced)
                tasks |= {task.id: task for task in tasks_of(named, spec)}
        return list(tasks.values())


def least_able_readers(table: GrantedTable) -> list[Reader]:
    """Gives readers who between them need all the copies that Delta Sharing's usual clients do."""
    if not table.policy.redaction:
        return [Reader(), _OF_EVERY_FEATURE] if table.policy.withholds_the_past else [Reader()]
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
    kinds, obstacle = [], None

    async def add(reader: Reader) -> None:
        source = (await plan_version(table, snapshot, reader, table.today, files)).source
        if isinstance(source, CopySource):
            keys = await source.keys_copied_for_footers(files, snapshot.configuration)
            kinds.append((source, keys))

    for reader in least_able_readers(table):
        try:
            await add(reader)
        except UnreadableFeatures as error:
            if table.policy.redaction:
                raise
            obstacle = error.cause
    for engine in engines_of(table.settings):
        with suppress(Unsupported, BrokenTable):  # The engine is refused then, and needs none.
            await add(engine.reader(keys_issued_seconds=time.time()))
    folders = table.folders(snapshot.latest)
    return CopyPlan(
        snapshot.version, folders, obstacle, snapshot, files if kinds else FileSet(), kinds
    )


async def tasks_in_parts(plans: Sequence[CopyPlan]) -> AsyncIterator[list[list[CopyTask]]]:
    """Yields each plan's tasks, for as many files at a time as fit in memory."""
    parts = max(1, math.ceil(sum(len(plan._files) for plan in plans) / _TASKS_AT_ONCE))
    for part in range(parts):
        yield [await threads.compute(plan.tasks, part, parts) for plan in plans]
