"""Takes out of the log of an Iceberg table or a Parquet folder what its source no longer has."""

import time
from dataclasses import replace
from typing import cast

from sharing_server import threads
from sharing_server.config.shares import PARQUET
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.derived.foreign_table import ForeignTable
from sharing_server.derived.past import erase_past, erase_whole
from sharing_server.erasure.places import TablePlaces
from sharing_server.errors import BrokenTable, Unsupported
from sharing_server.jobs.targets import all_tables
from sharing_server.shares.view_locations import definition_at
from sharing_server.state import ServerState
from sharing_server.storage.location import Location


async def purge_sources(state: ServerState, places: TablePlaces, purged: Location) -> int:
    """Deletes the past from each log that this server writes for a table, and counts the files.

    A table has such a log whether it is shared, is only read by a view, or once was either.
    """
    own, removed = await places.of([purged]), 0
    for location in await _with_logs(state, purged):
        if own & await places.of([location]):
            removed += await _purge(cast(ForeignTable, state.tables.at(location)))
    return removed


async def _with_logs(state: ServerState, purged: Location) -> list[Location]:
    """Lists the Iceberg tables and Parquet folders that may be a table, and have a log."""
    tables = state.tables
    known = {purged if purged.is_in_catalog or purged.derivation else _as_folder(purged)}
    for shared in await all_tables(state):
        view = definition_at(shared.location)
        known.update([source.location for source in view.sources] if view else [shared.location])
    foreign = [each for each in known if tables.is_derived(each) and not definition_at(each)]
    root = tables.stores.folder(Location.parse(state.settings.derived_location))
    names = set(await root.subfolders()) if foreign else set()
    return [each for each in foreign if tables.derived_place(each).name in names]


def _as_folder(location: Location) -> Location:
    return replace(location, derivation=PARQUET)


async def _purge(table: ForeignTable) -> int:
    started = time.time()
    try:
        table.distrust_source()
        files = await (await table.latest_snapshot()).files()
    except (BrokenTable, Unsupported) as error:
        if table.location.is_in_catalog:  # It may only be the catalog's credentials that fail.
            raise BrokenTable(
                f"{error.message} If the table is gone for good, delete {table.place}.",
                detail=error.detail,
            ) from None
        files, removed = FileSet(), await erase_whole(table, "It was purged while it was broken.")
    else:
        removed = await erase_past(table)
    await threads.blocking(table.tables.cache.index.purge, table.folder.location, files, started)
    return removed
