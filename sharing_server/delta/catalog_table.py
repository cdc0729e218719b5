"""Keeps up with a table that a catalog names: each check asks the catalog first."""

import math
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from sharing_server.delta.cache import Cache
from sharing_server.delta.listing import LOG_DIRECTORY
from sharing_server.delta.ratified import RatifiedFolder
from sharing_server.delta.table import Head, Table
from sharing_server.delta.unity import Entry, UnityCatalog
from sharing_server.errors import BrokenTable, SharingError, Unavailable
from sharing_server.storage.bucket import RENEW_WITH, Lease
from sharing_server.storage.folder import Folder
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores

_OFTENEST_SECONDS = 60
_SELDOMEST_SECONDS = 600
_LAST_MOMENT = timedelta(seconds=30)


class CatalogTable(Table):
    def __init__(self, catalog: UnityCatalog, name: str, stores: Stores, cache: Cache) -> None:
        super().__init__(cache)
        self._catalog, self._name, self._stores = catalog, name, stores
        self._folder: RatifiedFolder | None = None
        self._unmanaged: Entry | None = None
        """The catalog's last answer, if the log has proved not to depend on it."""
        self._lease: Lease | None = None
        self._renew_at = -math.inf

    async def head(self, max_staleness: float = 0) -> Head:
        """Never stale: what a catalog has withdrawn must not be served while it is down."""
        return await super().head()

    async def _checked(self) -> Head:
        entry, folder = await self._catalog.load(self._name), self._folder
        if folder is None or (folder.entry.id, folder.location) != (entry.id, entry.location):
            self.forget()
            self._folder = None
            folder = self._folder = RatifiedFolder(await self._storage(entry), entry)
        elif time.monotonic() > self._renew_at:
            await self._renew(folder, entry)
        self.folder = folder
        if entry.latest is not None and entry != self._unmanaged:
            head = await self._ratified_head(folder, entry)
            if head:
                return head
            self.forget()
        # The log is the whole truth, of an external table and of one without `catalogManaged`.
        self._unmanaged = None
        folder.entry, self._is_managed = replace(entry, latest=None), False
        head = await super()._checked()
        self._require_reached(head, entry)
        self._unmanaged = entry
        return head

    async def _ratified_head(self, folder: RatifiedFolder, entry: Entry) -> Head | None:
        """None if writers need not tell the catalog of their commits. It then says 0 for ever."""
        if not self._is_managed:
            self.forget()
        folder.entry, self._is_managed = entry, True
        if (
            entry.latest == 0
            and not self.is_open
            and not await folder.files(LOG_DIRECTORY, "", ":")
        ):
            return None  # Log cleanup has taken version 0.
        head = await super()._checked()
        self._require_reached(head, entry)
        return head if head.definition.is_catalog_managed else None

    def _require_reached(self, head: Head, entry: Entry) -> None:
        if entry.latest is not None and head.version < entry.latest:
            self.forget()
            raise BrokenTable(
                f"The catalog has ratified version {entry.latest} of this table, but its log ends "
                f"at {head.version}. The provider must restore the missing commits."
            )

    async def _renew(self, folder: RatifiedFolder, entry: Entry) -> None:
        try:
            folder.stored = await self._storage(entry)
        except Unavailable:
            if _left(self._lease) < _LAST_MOMENT:
                raise
            self._renew_at = _renewal_time(self._lease)

    async def _storage(self, entry: Entry) -> Folder:
        """Whoever can register a table could otherwise have any folder of this server's read."""
        places = map(Location.parse, self._catalog.settings.allowed_locations)
        is_allowed = any(place.resolved().contains(entry.location.resolved()) for place in places)
        try:
            lease = await self._catalog.lease(self._name, entry.location)
        except SharingError:
            if not is_allowed:
                raise
            lease = None
        if lease is None and not is_allowed:
            raise BrokenTable(
                "The catalog gives no credentials for this table's storage. The provider must "
                "have it do so, or list the table's folder under the catalog's allowedLocations.",
                detail=str(entry.location),
            )
        self._lease, self._renew_at = lease, _renewal_time(lease)
        return self._stores.folder(entry.location, lease)


def _left(lease: Lease | None) -> timedelta:
    return lease.expires - datetime.now(UTC) if lease and lease.expires else timedelta.max


def _renewal_time(lease: Lease | None) -> float:
    """Early enough to spare URLs, yet a catalog that lends briefly is not asked at every poll."""
    left = _left(lease)
    seconds = min(max((left - RENEW_WITH).total_seconds(), _OFTENEST_SECONDS), _SELDOMEST_SECONDS)
    return time.monotonic() + min(seconds, (left - _LAST_MOMENT).total_seconds())
