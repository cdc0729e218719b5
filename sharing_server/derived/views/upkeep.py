"""Keeps a view's storage in order: merges its small files, and deletes its past."""

from collections import defaultdict
from contextlib import suppress
from typing import cast

from sharing_server import threads
from sharing_server.derived.commits import NewVersion, logged_files
from sharing_server.derived.past import expire_past
from sharing_server.derived.table import DerivedTable, Head
from sharing_server.derived.views.children import run_in_a_child
from sharing_server.derived.views.layout import ViewLayout
from sharing_server.derived.views.table import ViewTable
from sharing_server.derived.views.tasks import FedQuery, WriteDifferences
from sharing_server.derived.views.writing import FILE_BYTES, FileTarget
from sharing_server.errors import SharingError

_SMALL_BYTES = FILE_BYTES // 4
_MOST_SMALL_FILES = 10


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
    """Deletes the old past of a view, and of those of its sources whose logs this server writes."""
    await table.register.note_use(table.location)
    await expire_past(table)
    for source in table.view.sources:
        with suppress(SharingError):  # The refresh will tell of it.
            if table.tables.is_derived(source.location):
                await expire_past(cast(DerivedTable, table.tables.at(source.location)))
