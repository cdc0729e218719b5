"""The copies that a scan of a table's latest version would need, for making them beforehand."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.snapshot import Snapshot
from sharing_server.rewrite.source_files import Sources
from sharing_server.rewrite.spec import FEATURE_OF_TYPE
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.scan.granted_table import GrantedTable, with_deadline_and_retry
from sharing_server.scan.id_order import IdOrder, bounds_of_part
from sharing_server.scan.planner import authorised_files
from sharing_server.scan.reader import Reader, Requirements, UnreadableFeatures
from sharing_server.scan.sources import Copies, choose_source

_TASKS_AT_ONCE = 200_000
_OF_EVERY_TYPE = Reader(frozenset(map(str.lower, FEATURE_OF_TYPE.values())))


@dataclass(frozen=True)
class CopyPlan:
    """The copies that one version needs, whether or not they exist yet."""

    version: int
    sources: Sources
    obstacle: str | None
    """Why the reader could not read copies either, where no policy demands them."""
    _snapshot: Snapshot
    _files: FileSet
    _kinds: Sequence[Copies]

    def tasks(self, part: int = 0, parts: int = 1) -> list[CopyTask]:
        """Those of one part of the files. A file is in the same part of every plan. Blocks."""
        files, configuration = self._files, self._snapshot.configuration
        if parts > 1 and self._kinds:
            batch = IdOrder("sha256").between(files, *bounds_of_part(part, parts))
            files = FileSet([MaskedBatch(batch)] if batch else [])
        tasks = (
            task
            for kind in self._kinds
            for batch in kind.with_copy_ids(files, configuration)
            for task in kind.tasks([(batch, configuration)])
        )
        return list({task.id: task for task in tasks}.values())


def least_able_readers(table: GrantedTable) -> list[Reader]:
    """Readers who between them need all the copies that usual clients do."""
    if not table.policy.redaction:
        return [Reader()]
    return [_OF_EVERY_TYPE, *([Reader()] if table.grant.table.options.simplify_types else [])]


@with_deadline_and_retry
async def plan_copies(table: GrantedTable, reader: Reader | None = None) -> CopyPlan:
    snapshot = await table.snapshot(None)
    table = table.on_one_day(snapshot)
    files = await authorised_files(table, snapshot)
    needed = Requirements([snapshot.configuration], files.has_deletion_vectors())
    readers, obstacle = [reader] if reader else least_able_readers(table), None
    try:
        sources = [choose_source(table, snapshot.latest, needed, each) for each in readers]
    except UnreadableFeatures as error:
        if table.policy.redaction:
            raise
        sources, obstacle = [], error.cause
    kinds = [source for source in sources if isinstance(source, Copies)]
    folders = table.folders(snapshot.latest)
    return CopyPlan(
        snapshot.version, folders, obstacle, snapshot, files if kinds else FileSet(), kinds
    )


async def tasks_in_parts(plans: Sequence[CopyPlan]) -> AsyncIterator[list[list[CopyTask]]]:
    """Each plan's tasks, for as many files at a time as fit in memory."""
    parts = max(1, math.ceil(sum(len(plan._files) for plan in plans) / _TASKS_AT_ONCE))
    for part in range(parts):
        yield [await asyncio.to_thread(plan.tasks, part, parts) for plan in plans]
