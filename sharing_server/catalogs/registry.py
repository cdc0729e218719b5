"""Keeps the tables that are open: one per location, however many shares expose it."""

import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from hashlib import sha256

from sharing_server.cache import Cache
from sharing_server.catalogs.catalog_table import CatalogTable
from sharing_server.catalogs.iceberg import IcebergCatalog
from sharing_server.catalogs.path_table import PathTable
from sharing_server.catalogs.unity import UnityCatalog
from sharing_server.concurrency import Turnstile
from sharing_server.config.settings import Settings
from sharing_server.delta.index.store import Index
from sharing_server.delta.index.table_cache import TableCache
from sharing_server.delta.table import Table
from sharing_server.delta.watcher import Watcher
from sharing_server.storage.folder import Folder
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores

_SHARE_OF_THE_CACHE = 1 / 8
_LEAST_BYTES = 1 << 20
_TRIM_SECONDS = 1

OpenDerived = Callable[["TableRegistry", Location], Table]
"""A function that opens a table whose log this server writes. `derived/` has it."""


class TableRegistry:
    """Opens a table on first use, with the stores, catalogs and cache that all tables share.

    An open table holds its log's listing. Once those outweigh an eighth of the cache, the tables
    that were used longest ago are closed.
    """

    def __init__(self, settings: Settings, open_derived: OpenDerived | None = None) -> None:
        self.settings, self.open_derived = settings, open_derived
        """The settings in force. Other stores or places get another registry."""
        self._derived_root = Location.parse(settings.derived_location).resolved()
        self.require_shared_logs: Callable[[], Awaitable[None]] | None = None
        """The check that other replicas have the same derived logs. `admin/` has it."""
        self.stores = Stores(settings.storage)
        self.cache = TableCache(
            settings.cache_bytes, Index(settings.state_dir / "index", settings.index_bytes)
        )
        self.rendered = Cache(int(settings.cache_bytes * _SHARE_OF_THE_CACHE))
        """Bytes that were made for clients, kept apart so that they push out no table."""
        self._catalogs = {
            each.name.lower(): UnityCatalog(each)
            if each.url
            else IcebergCatalog(each, settings.storage)
            for each in settings.catalogs
        }
        self._tables: OrderedDict[Location, Table] = OrderedDict()
        self._watchers: dict[Location, Watcher] = {}
        self._next_trim = 0.0
        self.is_stopping = False
        self.judging = Turnstile(places=4, patience_seconds=0.1)
        """Paces the plans that one commit sets off for all who wait for their own rows."""

    def at(self, location: Location) -> Table:
        """Gives the table at a location, and opens it if need be."""
        if (table := self._tables.get(location)) is None:
            table = self._tables[location] = self._opened(location)
        self._tables.move_to_end(location)
        if (now := time.monotonic()) > self._next_trim:
            self._next_trim = now + _TRIM_SECONDS
            self._trim()
        return table

    def _opened(self, location: Location) -> Table:
        if self.is_derived(location):
            assert self.open_derived
            return self.open_derived(self, location)
        if location.is_in_catalog:
            catalog = self.catalog(location)
            assert isinstance(catalog, UnityCatalog)
            return CatalogTable(catalog, location.path, self.stores, self.cache)
        return PathTable(self.stores, location, self.cache)

    def is_derived(self, location: Location) -> bool:
        """Whether this server writes the log of the table at a location."""
        if location.is_in_catalog:
            return isinstance(self._catalogs.get(location.bucket.lower()), IcebergCatalog)
        return location.derivation is not None

    def derived_place(self, location: Location) -> Location:
        """Gives the folder of a derived table's log, and of the files that are written for it."""
        if location.is_in_catalog:
            location = Location(location.scheme, location.bucket.lower(), location.path)
        return self._derived_root / sha256(ascii(str(location)).encode()).hexdigest()[:32]

    def own_files(self, location: Location) -> Location:
        """Gives the folder of the data files that this server writes for a derived table."""
        return self.derived_place(location) / "files"

    def resize(self, cache_bytes: int) -> None:
        """Holds both caches to a new `cacheBytes`."""
        self.cache.max_bytes = cache_bytes
        self.rendered.max_bytes = int(cache_bytes * _SHARE_OF_THE_CACHE)

    def _trim(self) -> None:
        """Closes the tables that were used longest ago, until the rest fit their budget.

        Spares the table that was just asked for, and those that requests are waiting on.
        """
        self._watchers = {place: w for place, w in self._watchers.items() if w.has_waiters}
        budget = max(_LEAST_BYTES, self.cache.max_bytes * _SHARE_OF_THE_CACHE)
        excess = sum(table.nbytes for table in self._tables.values()) - budget
        if excess <= 0:
            return
        for location in list(self._tables)[:-1]:
            if excess > 0 and location not in self._watchers:
                table = self._tables.pop(location)
                excess -= table.nbytes
                table.close()

    def has_catalog(self, location: Location) -> bool:
        """Whether the config has the catalog that a `catalog://` location names."""
        return any(each.name.lower() == location.bucket.lower() for each in self.settings.catalogs)

    def catalog(self, location: Location) -> UnityCatalog | IcebergCatalog:
        """Gives the client of the catalog that a `catalog://` location names."""
        return self._catalogs[location.bucket.lower()]

    async def folder(self, location: Location) -> Folder:
        """Gives the folder that holds a location's files, which for some only a catalog can say."""
        if location.is_in_catalog or self.is_derived(location):
            return await self.at(location).data_folder()
        return self.stores.folder(location)

    def watcher(self, location: Location) -> Watcher:
        """Gives a table's watcher. Wait on it at once, as one without waiters is soon dropped."""
        table = self.at(location)
        if location not in self._watchers:
            self._watchers[location] = Watcher(table)
        return self._watchers[location]

    def wake_waiters(self) -> None:
        """Ends every long poll, as the server is stopping."""
        self.is_stopping = True
        for watcher in self._watchers.values():
            watcher.wake_all()
