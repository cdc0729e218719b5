"""One Table per location, however many shares expose it, over one cache."""

from sharing_server.config.settings import Settings
from sharing_server.delta.cache import Cache
from sharing_server.delta.catalog_table import CatalogTable
from sharing_server.delta.table import PathTable, Table
from sharing_server.delta.unity import UnityCatalog
from sharing_server.delta.watcher import Watcher
from sharing_server.storage.folder import Folder
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores


class Tables:
    def __init__(self, settings: Settings) -> None:
        self.stores = Stores(settings.storage)
        self.cache = Cache(settings.cache_bytes)
        self._catalogs = {each.name.lower(): UnityCatalog(each) for each in settings.catalogs}
        self._tables: dict[Location, Table] = {}
        self._watchers: dict[Location, Watcher] = {}

    def at(self, location: Location) -> Table:
        if location not in self._tables:
            self._tables[location] = (
                CatalogTable(self.catalog(location), location.path, self.stores, self.cache)
                if location.is_in_catalog
                else PathTable(self.stores.folder(location), self.cache)
            )
        return self._tables[location]

    def catalog(self, location: Location) -> UnityCatalog:
        return self._catalogs[location.bucket.lower()]

    async def folder(self, location: Location) -> Folder:
        """Where the files of a location are, which for some only a catalog can say."""
        if location.is_in_catalog:
            return (await self.at(location).head()).log.folder
        return self.stores.folder(location)

    def watcher(self, location: Location) -> Watcher:
        if location not in self._watchers:
            self._watchers[location] = Watcher(self.at(location))
        return self._watchers[location]

    def wake_waiters(self) -> None:
        for watcher in self._watchers.values():
            watcher.wake_all()
