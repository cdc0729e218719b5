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
    own = definition_at(purged)
    folders = await places.of([each.location for each in own.sources] if own else [purged])
    done = ViewPurge()
    for shared, *others in ([table for table, _ in each] for each in shared_views(state).values()):
        table = cast(ViewTable, state.tables.at(shared.location))
        if own:
            is_concerned = shared.location.bucket == purged.bucket
        else:
            is_concerned = bool(folders & await places.of([s.location for s in table.view.sources]))
        if not is_concerned:
            continue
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
    for location in await former_views(state):
        if folders & await places.of(await ViewRegister(state.tables).sources_of(location)):
            done.removed_files += await remove_view(state, location)
    return done
