"""The names and policies under which one stored table is shared."""

from collections.abc import Sequence
from contextlib import suppress

from sharing_server.access.recipient import Grant, Recipient
from sharing_server.erasure.places import TablePlaces
from sharing_server.errors import SharingError
from sharing_server.jobs.targets import CopyTarget, all_tables, targets_of
from sharing_server.policy.policy import Policy
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState
from sharing_server.storage.folder import Folder
from sharing_server.storage.location import Location


async def aliases_of(places: TablePlaces, shared: SharedTable) -> list[SharedTable]:
    """Lists a table, and all others that share its folder under any name or link."""
    own = await places.of([shared.location])
    others = [t for t in await places.shared_tables() if own & await places.of([t.location])]
    return [*dict.fromkeys([shared, *others])]


async def targets_near(state: ServerState, aliases: Sequence[SharedTable]) -> list[CopyTarget]:
    """Lists the policies of some tables, and of any that a catalog may place in their folder."""
    places = {alias.location for alias in aliases}
    is_in_catalog = any(place.is_in_catalog for place in places)

    def may_be_the_same(other: Location) -> bool:
        return other in places or other.is_in_catalog or is_in_catalog

    tables = [table for table in await all_tables(state) if may_be_the_same(table.location)]
    return await targets_of(state, tables)


async def targets_in(folder: Folder, targets: Sequence[CopyTarget]) -> list[CopyTarget]:
    """Keeps the targets whose files are in a folder, or may be."""

    async def is_in_it(table: GrantedTable) -> bool:
        with suppress(SharingError):
            own = await table.tables.folder(table.grant.table.location)
            return own.location == folder.location
        return True

    return [target for target in targets if await is_in_it(target.table)]


def without_policy(
    state: ServerState, shared: SharedTable, aliases: Sequence[SharedTable] = ()
) -> GrantedTable:
    """Gives a whole table with no limit on its time. It may have files wherever an alias may."""
    places = {text for each in (shared, *aliases) for text in each.options.auxiliary_locations}
    policy = Policy(auxiliary_locations=tuple(map(Location.parse, sorted(places))))
    grant = Grant(Recipient("", state.shares), shared, policy)
    return state.granted_table(grant).without_deadline()
