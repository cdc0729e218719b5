"""Takes out of views the rows that their sources no longer have. A view holds data of its own."""

from dataclasses import dataclass, field
from typing import cast

from sharing_server import threads
from sharing_server.derived.past import erase_past
from sharing_server.derived.views.children import clear_abandoned_scratch
from sharing_server.derived.views.failures import ViewFailure
from sharing_server.derived.views.register import ViewRegister
from sharing_server.derived.views.table import ViewTable
from sharing_server.erasure.places import TablePlaces
from sharing_server.jobs.views import former_views, remove_view, shared_views
from sharing_server.shares.share import SharedTable
from sharing_server.shares.view_locations import definition_at
from sharing_server.state import ServerState
from sharing_server.storage.location import Location


@dataclass
class ViewPurge:
    """What was done to the views of one table."""

    refreshed: list[SharedTable] = field(default_factory=list)
    """The views that now have only a current version. Their copies are still to be purged."""
    removed_files: int = 0
    warnings: list[str] = field(default_factory=list)


async def purge_views(state: ServerState, places: TablePlaces, purged: Location) -> ViewPurge:
    """Refreshes each view that reads a table, or that is it, and deletes all of its past.

    Views that read the same tables and are no longer shared are deleted whole.
    """
    done = ViewPurge()
    for shared, *others in await views_of(state, places, purged):
        table = cast(ViewTable, state.tables.at(shared.location))
        try:
            await table.refresh()
        except ViewFailure as failure:
            done.removed_files += await remove_view(state, shared.location)
            done.warnings.append(
                f"The view {shared} cannot be refreshed, so all of its rows were removed, and it "
                f"is not served until it can be: {failure.detail}"
            )
        else:
            await threads.blocking(clear_abandoned_scratch, table.scratch)
            done.removed_files += await erase_past(table)
            done.refreshed += [shared, *others]
    folders = await _source_folders(places, purged)
    for location in await former_views(state):
        if folders & await places.of(await ViewRegister(state.tables).sources_of(location)):
            done.removed_files += await remove_view(state, location)
    return done


async def views_of(
    state: ServerState, places: TablePlaces, purged: Location
) -> list[list[SharedTable]]:
    """Lists each view that reads a table, or that is it, as all the tables that share it."""
    folders, found = await _source_folders(places, purged), []
    for tables in ([table for table, _ in each] for each in shared_views(state).values()):
        location = tables[0].location
        if definition_at(purged):
            is_concerned = location.bucket == purged.bucket
        else:
            is_concerned = bool(folders & await _source_folders(places, location))
        if is_concerned:
            found.append(tables)
    return found


async def _source_folders(places: TablePlaces, location: Location) -> set[str]:
    """Gives the folders of a view's sources, or that of any other table."""
    view = definition_at(location)
    return await places.of([each.location for each in view.sources] if view else [location])
