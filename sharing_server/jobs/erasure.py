"""Removes what this server keeps of a table's past: copies, and entries of the index."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import Kind
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.actions.keys import FOREIGN_MARK, name_of
from sharing_server.errors import BrokenTable, SharingError, Unavailable
from sharing_server.jobs.needs import Needs, wanted_ids
from sharing_server.jobs.targets import CopyTarget
from sharing_server.rewrite import erasure
from sharing_server.scan.copy_plans import plan_copies
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.storage.folder import Folder
from sharing_server.storage.location import Location

_MOST_LOOKS = 1000
_MOST_KEYS = 500_000


@dataclass(frozen=True)
class Erasure:
    """What was removed of one table."""

    counts: Counter[str]
    version: int | None
    """The version whose needs were spared. None if the table could not be read, and none were."""
    fault: SharingError | None
    has_deletion_vectors: bool
    unvacuumed: str | None = None
    """A removed file or a change file that the store still has."""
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
    own = [target for target in targets if await _folder_of(target) in (folder.location, None)]
    await store.look()
    counts = await erasure.purge(store, await wanted_ids(own, needs, await store.stored_ids()))
    has_vectors = files.has_deletion_vectors()
    entries, size = await threads.blocking(
        table.tables.cache.index.purge, folder.location, files, started
    )
    counts.update({"index entries": entries, "bytes": size})
    unvacuumed = None
    with suppress(BrokenTable):  # A damaged commit keeps nothing from being purged.
        unvacuumed = None if fault else await table.attempt(lambda: _unvacuumed_file(table))
    return Erasure(counts, version, fault, has_vectors, unvacuumed, needs.failures)


async def _folder_of(target: CopyTarget) -> Location | None:
    with suppress(SharingError):
        return (await target.table.tables.folder(target.table.grant.table.location)).location
    return None


async def _unvacuumed_file(table: GrantedTable) -> str | None:
    """Looks among the newest commits for a removed file or a change file that is still stored.

    While there is one, its rows can be read and copied again.
    """
    latest = await table.with_whole_log(await table.latest_snapshot())
    listed, looks = latest.commit_versions, 0
    added: set[str] = set()
    for version in sorted(listed, reverse=True)[:_MOST_LOOKS]:
        files = (await latest.commit(version)).files
        if len(added) + len(files) > _MOST_KEYS:
            break
        is_added = files.is_kind(Kind.ADD)
        added.update(files["key"].filter(is_added).to_pylist())  # As with a new deletion vector.
        for key in files["key"].filter(pc.invert(is_added)).to_pylist():
            if key in added or FOREIGN_MARK in key:
                continue
            looks += 1
            if looks <= _MOST_LOOKS and await latest.folder.stat(name_of(key)):
                return name_of(key)
    return None
