"""One Table per location, however many shares expose it, over one cache."""

from sharing_server.delta.cache import Cache
from sharing_server.delta.table import Table
from sharing_server.delta.watcher import Watcher
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores


class Tables:
    def __init__(self, stores: Stores, cache_bytes: int) -> None:
        self.stores = stores
        self.cache = Cache(cache_bytes)
        self._tables: dict[Location, Table] = {}
        self._watchers: dict[Location, Watcher] = {}

    def at(self, location: Location) -> Table:
        if location not in self._tables:
            self._tables[location] = Table(self.stores.folder(location), self.cache)
        return self._tables[location]

    def watcher(self, location: Location) -> Watcher:
        if location not in self._watchers:
            self._watchers[location] = Watcher(self.at(location))
        return self._watchers[location]

    def wake_waiters(self) -> None:
        for watcher in self._watchers.values():
            watcher.wake_all()
