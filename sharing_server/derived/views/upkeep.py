"""Keeps a view's storage in order: merges its small files, and deletes its past."""

import re
import time
from collections import defaultdict
from contextlib import suppress

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.delta.log.listing import LOG_DIRECTORY
from sharing_server.derived.commits import NewVersion, logged_files
from sharing_server.derived.own_files import vacuum
from sharing_server.derived.table import Head, LostRace
from sharing_server.derived.views.children import clear_abandoned_scratch, run_in_a_child
from sharing_server.derived.views.layout import ViewLayout
from sharing_server.derived.views.table import ViewTable
from sharing_server.derived.views.tasks import FedQuery, WriteDifferences
from sharing_server.derived.views.writing import FILE_BYTES, FileTarget

LOG_RETENTION_SECONDS = 30 * 86_400
_SMALL_BYTES = FILE_BYTES // 4
_MOST_SMALL_FILES = 10
_PARALLEL_DELETES = 16


async def compact(table: ViewTable, head: Head) -> Head:
    """Merges the small files of partitions that have many, in a commit that streams pass over."""
    live = await threads.compute(list, logged_files(await head.snapshot.files()))
    small = defaultdict[str, list[int]](list)
    for position, file in enumerate(live):
        if file.size < _SMALL_BYTES:
            small[repr(sorted(file.partition.items()))].append(position)
    merged = [each for group in small.values() if len(group) > _MOST_SMALL_FILES for each in group]
    if not merged:
        return head
    layout = ViewLayout.stored_in(head.snapshot.configuration)
    target = FileTarget(table.own_folder.location, layout)
    rows = FedQuery.all_of((await table.stored_files(head)).only(merged))
    added = (await run_in_a_child(table.tables, WriteDifferences(rows, target))).added
    removed = [live[position] for position in merged]
    new = NewVersion("OPTIMIZE", head.sources, layout.shape, added, removed, changes_rows=False)
    return await table.commit_files(head, new)


async def tidy(table: ViewTable) -> None:
    """Deletes the data files and the log files that have been out of use for long enough."""
    await table.register.note_use(table.location)
    await vacuum(table)
    await table.start_over_if_files_are_lost()
    if head := await table.head():
        await _clean_log(head, time.time() - LOG_RETENTION_SECONDS)


async def erase_past(table: ViewTable) -> int:
    """Deletes all but the latest version, and gives the number of data files that went."""
    await threads.blocking(clear_abandoned_scratch, table.scratch)
    while True:
        with suppress(LostRace):
            stored = {file.name async for page in table.own_folder.walk() for file in page}
            if (head := await table.head()) is None:
                return 0
            history = await table.history(head.snapshot, 0, head.snapshot.version)
            if not (
                head.sources["lastRemoval"] >= min(history.commit_versions)
                or stored - await _live_names(head)
                or await _retired_logs(table, head)
            ):
                return 0
            # No refresh that is under way can commit after this, so its files can go as well.
            sealed = await _sealed(table, head)
            break
    past = stored - await _live_names(sealed)
    await in_parallel(table.own_folder.delete, sorted(past), _PARALLEL_DELETES)
    await _clean_log(sealed, time.time() + LOG_RETENTION_SECONDS)
    place = table.tables.stores.folder(table.place)
    await in_parallel(place.delete, await _retired_logs(table, sealed), _PARALLEL_DELETES)
    return len(past)


async def _sealed(table: ViewTable, head: Head) -> Head:
    """Adds a version that changes nothing, with a checkpoint, so that no earlier one is needed."""
    shape = ViewLayout.stored_in(head.snapshot.configuration).shape
    sealed = await table.commit_files(head, NewVersion("VACUUM", head.sources, shape))
    if sealed.snapshot.version != head.snapshot.version + 1:
        raise LostRace
    if sealed.snapshot.checkpoint_version != sealed.snapshot.version:
        await sealed.stored_log.checkpoint(sealed.snapshot, table.scratch)
    return sealed


async def _clean_log(head: Head, before: float) -> None:
    """Deletes the log's files behind the last checkpoint that was written before a time."""
    folder = head.stored_log.folder
    files = await folder.files(LOG_DIRECTORY, "", ":")
    versions = {
        file: int(found[1]) for file in files if (found := re.search(r"/(\d{20})\.", file.name))
    }
    checkpoints = (
        version
        for file, version in versions.items()
        if ".checkpoint." in file.name and file.modified_ms < 1000 * before
    )
    first_kept = max(checkpoints, default=0)
    for name in sorted(file.name for file, version in versions.items() if version < first_kept):
        await folder.delete(name)  # The oldest go first, as readers expect of a cleanup.


async def _live_names(head: Head) -> set[str]:
    files = await head.snapshot.files()
    return await threads.compute(lambda: {file.path for file in logged_files(files)})


async def _retired_logs(table: ViewTable, head: Head) -> list[str]:
    """Lists the commits and checkpoints of the logs that were given up before the head's."""
    place, names = table.tables.stores.folder(table.place), list[str]()
    for number in range(1, head.stored_log.number):
        names += (f.name for f in await place.files(f"log-{number:06}/{LOG_DIRECTORY}", "", ":"))
    return names
