"""The copies that a scan of a table's latest version would need, for making them beforehand."""

import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.snapshot import Snapshot
from sharing_server.doors.export.scan_rows import OWN_READER
from sharing_server.rewrite.spec import FEATURE_OF_TYPE
from sharing_server.rewrite.tasks import CopyTask, tasks_of, with_copy_ids
from sharing_server.rows.table_files import TableFolders
from sharing_server.scan.granted_table import GrantedTable, with_deadline_and_retry
from sharing_server.scan.id_order import IdOrder, bounds_of_part
from sharing_server.scan.planner import authorised_files
from sharing_server.scan.reader import Reader, Requirements, UnreadableFeatures
from sharing_server.scan.sources import Copying, choose_source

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
    _kinds: Sequence[tuple[Copying, pa.Array]]
    """Each with the keys of the files that it copies for their dropped columns."""

    def tasks(self, part: int = 0, parts: int = 1) -> list[CopyTask]:
        """Those of one part of the files. A file is in the same part of every plan. Blocks."""
        files, configuration = self._files, self._snapshot.configuration
        if parts > 1 and self._kinds:
            batch = IdOrder("sha256").between(files, *bounds_of_part(part, parts))
            files = FileSet([MaskedBatch(batch)] if batch else [])
        tasks: dict[str, CopyTask] = {}
        for kind, with_dropped_columns in self._kinds:
            spec = kind.spec(configuration)
            for batch in kind.passing(files, configuration):
                forced = pc.is_in(batch["key"], with_dropped_columns)
                named = with_copy_ids(batch, spec, change_feed=False, forced=forced)
                tasks |= {task.id: task for task in tasks_of(named, spec)}
        return list(tasks.values())


def least_able_readers(table: GrantedTable) -> list[Reader]:
    """Readers who between them need all the copies that usual clients do."""
    if not table.policy.redaction:
        return [Reader(), *([_OF_EVERY_FEATURE] if table.policy.keeps_the_past else [])]
    return [_OF_EVERY_TYPE, *([Reader()] if table.grant.table.options.simplify_types else [])]


@with_deadline_and_retry
async def plan_copies(table: GrantedTable, reader: Reader | None = None) -> CopyPlan:
    snapshot = await table.snapshot(None)
    table = table.on_one_day(snapshot)
    files = await authorised_files(table, snapshot)
    needed = Requirements([snapshot.configuration], files.has_deletion_vectors())
    readers, obstacle = [reader] if reader else least_able_readers(table), None
    kinds = []
    for each in readers:
        try:
            source = choose_source(table, snapshot.latest, needed, each)
        except UnreadableFeatures as error:
            if table.policy.redaction:
                raise
            obstacle = error.cause
            continue
        if isinstance(source, Copying):
            kinds.append((source, await _keys_with_dropped_columns(source, files, snapshot)))
    folders = table.folders(snapshot.latest)
    return CopyPlan(
        snapshot.version, folders, obstacle, snapshot, files if kinds else FileSet(), kinds
    )


async def _keys_with_dropped_columns(
    source: Copying, files: FileSet, snapshot: Snapshot
) -> pa.Array:
    keys = [pa.array([], pa.string())]
    for part in files:
        batch = FileBatch(await threads.compute(part.pick, part.batch.rows))
        keys.append(
            batch["key"].filter(await source.with_dropped_columns(batch, snapshot.configuration))
        )
    return pa.concat_arrays(keys)


async def tasks_in_parts(plans: Sequence[CopyPlan]) -> AsyncIterator[list[list[CopyTask]]]:
    """Each plan's tasks, for as many files at a time as fit in memory."""
    parts = max(1, math.ceil(sum(len(plan._files) for plan in plans) / _TASKS_AT_ONCE))
    for part in range(parts):
        yield [await threads.compute(plan.tasks, part, parts) for plan in plans]
