"""Removes what this server keeps of a table's past: copies, and entries of the index."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sharing_server import threads
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.erasure.aliases import targets_in
from sharing_server.errors import SharingError, Unavailable
from sharing_server.jobs.needs import Needs, wanted_ids
from sharing_server.jobs.targets import CopyTarget
from sharing_server.rewrite import erasure
from sharing_server.scan.copy_plans import plan_copies
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.storage.folder import Folder


@dataclass(frozen=True)
class Erasure:
    """What was removed of one table."""

    counts: Counter[str]
    version: int | None
    """The version whose needs were spared. None if the table could not be read, and none were."""
    fault: SharingError | None
    has_deletion_vectors: bool
    failures: Sequence[tuple[CopyTarget, SharingError]] = ()
    """The targets that could not be planned, and for which nothing was spared."""


async def erase(table: GrantedTable, targets: Sequence[CopyTarget], started: float) -> Erasure:
    """Removes a table's copies and index entries, but for those that are still needed.

    It spares the latest version's files, and its copies for those targets that are of this table.

    Planning may itself have built index entries since it `started`. They go, but are not counted.
    """
    version, files, fault = None, FileSet(), None
    try:
        snapshot = await table.attempt(lambda: table.snapshot(None))
        files, version = await table.attempt(snapshot.files), snapshot.version
        folder: Folder = snapshot.latest.folder
    except SharingError as error:
        location = table.grant.table.location
        if isinstance(error, Unavailable) or location.is_in_catalog:
            raise  # It may pass, or only the catalog knows where the table is.
        fault, folder = error, await table.tables.folder(location)

    store, needs = (
        await table.rewriter.store(table.rewriter.store_name([folder])),
        Needs(plan_copies),
    )
    own = await targets_in(folder, targets)
    await store.look()
    counts = await erasure.purge(store, await wanted_ids(own, needs, await store.stored_ids()))
    has_vectors = files.has_deletion_vectors()
    entries, size = await threads.blocking(
        table.tables.cache.index.purge, folder.location, files, started
    )
    counts.update({"index entries": entries, "bytes": size})
    return Erasure(counts, version, fault, has_vectors, needs.failures)
