"""Tells which tables are the same, though a catalog names one and a link another."""

from collections.abc import Collection

from sharing_server.errors import NotFound, SharingError
from sharing_server.jobs.targets import all_tables
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState
from sharing_server.storage.location import Location


class TablePlaces:
    """The folders of tables during one purge. A catalog is asked once for each."""

    def __init__(self, state: ServerState) -> None:
        self._state, self._tables = state, state.tables
        self._folders: dict[Location, set[str]] = {}
        self.unknown: dict[Location, SharingError] = {}
        """The tables and `discover` places that failed. Any may be or hold the purged table."""

    async def shared_tables(self) -> list[SharedTable]:
        """Lists all tables, and notes where a failed search may have left some out."""
        tables = await all_tables(self._state)
        for schema in (s for share in self._state.shares.values() for s in share.schemas.values()):
            if schema.faults:
                roots = map(Location.parse, schema.settings.discover)
                self.unknown |= dict.fromkeys(roots, schema.faults[0])
        return tables

    async def of(self, tables: Collection[Location]) -> set[str]:
        """Gives the names and the folders of some tables, as one may be known by either."""
        places = set()
        for table in tables:
            if table.is_in_catalog and table not in self._folders:
                self._folders[table] = {str(table).lower(), *await self._ask(table)}
            places |= self._folders.get(table) or {str(table.resolved())}
        return places

    async def _ask(self, table: Location) -> list[str]:
        try:
            if not self._tables.has_catalog(table):
                raise NotFound("The config no longer has its catalog.")
            return [str((await self._tables.catalog(table).location_of(table.path)).resolved())]
        except SharingError as error:
            self.unknown[table] = error
            return []
