"""Keeps the files that a grant covers, and refuses a log that names files elsewhere."""

from sharing_server import threads
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.changes import VersionChange
from sharing_server.delta.snapshot import Snapshot
from sharing_server.policy.confinement import require_confined
from sharing_server.policy.policy import Policy
from sharing_server.scan.granted_table import GrantedTable


async def authorised_files(table: GrantedTable, snapshot: Snapshot) -> FileSet:
    """Loads the originals in the recipient's partitions, and refuses any outside the table."""
    return await authorised_among(table, await snapshot.files(), snapshot)


async def authorised_among(table: GrantedTable, files: FileSet, snapshot: Snapshot) -> FileSet:
    """Keeps those of some files that `authorised_files` would, under a version's schema."""
    files = await _in_partitions(table, files, snapshot)
    await threads.compute(require_confined, files, table.policy)
    return files


async def require_files_confined(changes: list[VersionChange], policy: Policy) -> FileSet:
    """Gives all files of some changes, once they are known to lie in the table's locations."""
    files = FileSet(MaskedBatch(batch) for change in changes for batch in change.files.batches)
    await threads.compute(require_confined, files, policy)
    return files


async def files_in_partitions(table: GrantedTable, snapshot: Snapshot) -> FileSet:
    return await _in_partitions(table, await snapshot.files(), snapshot)


async def _in_partitions(table: GrantedTable, files: FileSet, snapshot: Snapshot) -> FileSet:
    policy = table.policy
    if not policy.limits_partitions:
        return files
    return await threads.compute(
        files.where, lambda batch: policy.partition_mask(batch, snapshot.configuration)
    )
