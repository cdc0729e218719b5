"""Deletes a derived table's past: once it is old, or at once for a purge.

That is the files which this server wrote for it, and its commits. Those have the statistics and the
partition values of files that are gone.
"""

import re
import time
from contextlib import suppress

from sharing_server.concurrency import in_parallel
from sharing_server.delta.actions.file_batch import Kind
from sharing_server.delta.log.listing import LOG_DIRECTORY
from sharing_server.derived.commits import NewVersion, TableShape
from sharing_server.derived.own_files import commits_from_last, live_names, vacuum
from sharing_server.derived.table import DerivedTable, Head, LostRace
from sharing_server.storage.folder import FileInfo

LOG_RETENTION_SECONDS = 30 * 86_400
_PARALLEL_DELETES = 16
_VERSION = re.compile(r"/(\d{20})\.")


async def expire_past(table: DerivedTable) -> None:
    """Deletes the own files and the log files that have been out of use for long enough."""
    await table.start_over_if_files_are_lost()
    await vacuum(table)
    if head := await table.head():
        before_ms = 1000 * (time.time() - LOG_RETENTION_SECONDS)
        old_checkpoints = (
            version
            for file, version in (await _log_files(head)).items()
            if ".checkpoint." in file.name and file.modified_ms < before_ms
        )
        await _delete_log_before(head, max(old_checkpoints, default=0))


async def erase_past(table: DerivedTable) -> int:
    """Deletes each version up to the last that removed a file, and counts the own files that go."""
    while True:
        with suppress(LostRace):
            stored = await _own_names(table)
            if (head := await table.head()) is None:
                return 0
            has_unused_files = bool(stored - await live_names(table, head))
            if has_unused_files or await _last_removal(table, head) == head.snapshot.version:
                head = await _sealed(table, head)
            break
    unused = stored - await live_names(table, head)
    await in_parallel(table.own_folder.delete, sorted(unused), _PARALLEL_DELETES)
    if (removal := await _last_removal(table, head)) is not None:
        await _begin_log_at(table, head, removal + 1)
    await _delete_retired_logs(table, head.stored_log.number)
    return len(unused)


async def erase_whole(table: DerivedTable, reason: str) -> int:
    """Deletes every version, and counts the own files. The table comes back under another id."""
    stored = await _own_names(table)
    number = await table.give_up_log(reason)
    await in_parallel(table.own_folder.delete, sorted(stored), _PARALLEL_DELETES)
    await _delete_retired_logs(table, number + 1)
    return len(stored)


async def _own_names(table: DerivedTable) -> set[str]:
    return {file.name async for page in table.own_folder.walk() for file in page}


async def _last_removal(table: DerivedTable, head: Head) -> int | None:
    async for version, commit in commits_from_last(table, head):
        if commit.files.has_kind(Kind.REMOVE):
            return version
    return None


async def _sealed(table: DerivedTable, head: Head) -> Head:
    """Adds a version that changes nothing.

    No commit that is under way can be made after it, so the files that wait for one can go.
    """
    shape = TableShape.of(head.snapshot.configuration)
    sealed = await table.commit(head, NewVersion("VACUUM", head.sources, shape))
    if sealed.snapshot.version != head.snapshot.version + 1:
        raise LostRace
    return sealed


async def _begin_log_at(table: DerivedTable, head: Head, version: int) -> None:
    latest = await table.history(head.snapshot, version, head.snapshot.version)
    await head.stored_log.checkpoint(await latest.at(version), table.scratch)
    await _delete_log_before(head, version)


async def _log_files(head: Head) -> dict[FileInfo, int]:
    """Lists the commits and the checkpoints, each with its version."""
    files = await head.stored_log.folder.files(LOG_DIRECTORY, "", ":")
    return {file: int(found[1]) for file in files if (found := _VERSION.search(file.name))}


async def _delete_log_before(head: Head, first_kept: int) -> None:
    files = await _log_files(head)
    for name in sorted(file.name for file, version in files.items() if version < first_kept):
        await head.stored_log.folder.delete(name)  # The oldest go first, as in Delta's cleanup.


async def _delete_retired_logs(table: DerivedTable, number_in_use: int) -> None:
    """Deletes the commits and checkpoints of the logs that were given up. Their marks stay."""
    place = table.tables.stores.folder(table.place)
    for number in range(1, number_in_use):
        files = await place.files(f"log-{number:06}/{LOG_DIRECTORY}", "", ":")
        await in_parallel(place.delete, [file.name for file in files], _PARALLEL_DELETES)
