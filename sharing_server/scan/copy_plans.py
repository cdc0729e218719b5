"""The copies that a scan of a table's latest version would need, for making them beforehand."""

import asyncio
from dataclasses import dataclass

from sharing_server.rewrite.making import Sources
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.scan.granted_table import GrantedTable, with_deadline_and_retry
from sharing_server.scan.planner import authorised_files
from sharing_server.scan.reader import Reader, Requirements, UnreadableFeatures
from sharing_server.scan.sources import Copies, choose_source


@dataclass(frozen=True)
class CopyPlan:
    """The copies that one version needs, whether or not they exist yet."""

    version: int
    tasks: list[CopyTask]
    sources: Sources
    obstacle: str | None = None
    """Why the reader could not read copies either, where no policy demands them."""


@with_deadline_and_retry
async def plan_copies(table: GrantedTable, reader: Reader) -> CopyPlan:
    snapshot = await table.snapshot(None)
    files, configuration = await authorised_files(table, snapshot), snapshot.configuration
    needed = Requirements([configuration], files.has_deletion_vectors())
    folders, tasks = table.folders(snapshot.latest), []
    try:
        source = choose_source(table, snapshot.latest, needed, reader)
    except UnreadableFeatures as error:
        if table.policy.redaction:
            raise
        return CopyPlan(snapshot.version, [], folders, error.cause)
    if isinstance(source, Copies):
        batches = await asyncio.to_thread(source.with_copy_ids, files, configuration)
        tasks = source.tasks([(batch, configuration) for batch in batches])
    return CopyPlan(snapshot.version, tasks, folders)
