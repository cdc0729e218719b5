"""One Table per location, however many shares expose it, over one cache."""

from sharing_server.delta.cache import Cache
from sharing_server.delta.table import Table
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores


class Tables:
    def __init__(self, stores: Stores, cache_bytes: int) -> None:
        self.stores = stores
        self.cache = Cache(cache_bytes)
        self._tables: dict[Location, Table] = {}

    def at(self, location: Location) -> Table:
        if location not in self._tables:
            self._tables[location] = Table(self.stores.folder(location), self.cache)
        return self._tables[location]
