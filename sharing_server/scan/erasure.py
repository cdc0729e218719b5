"""Removes what this server keeps of a table's past: copies, and entries of the index."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sharing_server.delta.actions.file_set import FileSet
from sharing_server.errors import SharingError, Unavailable
from sharing_server.rewrite import erasure
from sharing_server.scan.copy_plans import CopyPlan, tasks_in_parts
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.storage.folder import Folder


@dataclass(frozen=True)
class Erasure:
    """What was removed of one table."""

    counts: Counter[str]
    version: int | None
    """The one whose needs were spared. None if the table could not be read, and none were."""
    fault: SharingError | None
    has_deletion_vectors: bool


async def erase(table: GrantedTable, plans: Sequence[CopyPlan], started: float) -> Erasure:
    """Spares the latest version's files, and the copies in those plans that are of this table.

    Planning may itself have built index entries since it `started`. They go, but are not counted.
    """
    version, files, fault = None, FileSet(), None
    try:
        snapshot = await table.attempt(lambda: table.snapshot(None))
        files, version = await table.attempt(snapshot.files), snapshot.version
        folder: Folder = snapshot.latest.log.folder
    except SharingError as error:
        location = table.grant.table.location
        if isinstance(error, Unavailable) or location.is_in_catalog:
            raise  # It may pass, or only the catalog knows where the table is.
        fault, folder = error, table.tables.stores.folder(location)

    counts = Counter[str]()
    if rewriter := table.rewriter:
        own, wanted = [p for p in plans if p.sources[0].location == folder.location], set[str]()
        async for part in tasks_in_parts(own):
            wanted.update(task.id for tasks in part for task in tasks)
        counts = await erasure.purge(await rewriter.store(rewriter.store_name([folder])), wanted)
    has_vectors = files.has_deletion_vectors()
    entries, size = await asyncio.to_thread(
        table.tables.cache.index.purge, folder.location, files, started
    )
    counts.update({"index entries": entries, "bytes": size})
    return Erasure(counts, version, fault, has_vectors)
