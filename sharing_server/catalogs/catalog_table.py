"""Keeps up with a table that a catalog names: each check asks the catalog first."""

import math
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from sharing_server.catalogs.ratified import RatifiedFolder
from sharing_server.catalogs.unity import CatalogEntry, UnityCatalog
from sharing_server.delta.index.table_cache import TableCache
from sharing_server.delta.log.listing import LogListing, list_log
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.delta.table import Table
from sharing_server.errors import BrokenTable, SharingError, Unavailable
from sharing_server.storage.bucket import RENEWAL_MARGIN, VendedCredentials
from sharing_server.storage.folder import Folder
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores

_SHORTEST_RENEWAL_SECONDS = 60
_LONGEST_RENEWAL_SECONDS = 600
_LAST_MOMENT = timedelta(seconds=30)


class CatalogTable(Table):
    """A table whose location, credentials and latest commits come from a catalog."""

    def __init__(self, catalog: UnityCatalog, name: str, stores: Stores, cache: TableCache) -> None:
        super().__init__(cache)
        self._catalog, self._name, self._stores = catalog, name, stores
        self._folder: RatifiedFolder | None = None
        self._unmanaged: CatalogEntry | None = None
        """The catalog's last answer, if the log has proved not to depend on it."""
        self._vended: VendedCredentials | None = None
        self._renew_at = -math.inf

    async def latest_snapshot(self, max_staleness: float = 0) -> LatestSnapshot:
        """Gives the newest version, never a stale one, as the catalog may have withdrawn it."""
        return await super().latest_snapshot()

    async def _checked(self) -> LatestSnapshot:
        entry = await self._catalog.load(self._name)
        folder = self._folder
        if folder is None or (folder.entry.id, folder.location) != (entry.id, entry.location):
            self.forget()
            self._folder = None
            folder = self._folder = RatifiedFolder(await self._storage(entry), entry)
        elif time.monotonic() > self._renew_at:
            await self._renew(folder, entry)
        self.folder = folder
        if entry.latest is not None and entry != self._unmanaged:
            snapshot = await self._ratified_snapshot(folder, entry)
            if snapshot:
                return snapshot
            self.forget()
        # The log is the whole truth, of an external table and of one without `catalogManaged`.
        self._unmanaged = None
        folder.entry, self._is_managed = replace(entry, latest=None), False
        snapshot = await super()._checked()
        self._require_reached(snapshot, entry)
        self._unmanaged = entry
        return snapshot

    async def _ratified_snapshot(
        self, folder: RatifiedFolder, entry: CatalogEntry
    ) -> LatestSnapshot | None:
        """Gives the version that the catalog has ratified; None if the log lacks `catalogManaged`.

        Writers of such a table need not tell the catalog of commits, and it then says 0 for ever.
        """
        if not self._is_managed:
            self.forget()
        folder.entry, self._is_managed = entry, True
        if entry.latest == 0 and not self.is_open:
            listing = LogListing(0).including(await list_log(folder, 0))
            if listing.latest is None:
                return None  # Log cleanup has taken version 0.
        snapshot = await super()._checked()
        self._require_reached(snapshot, entry)
        return snapshot if snapshot.configuration.is_catalog_managed else None

    def _require_reached(self, snapshot: LatestSnapshot, entry: CatalogEntry) -> None:
        if entry.latest is not None and snapshot.version < entry.latest:
            self.forget()
            raise BrokenTable(
                f"The catalog has ratified version {entry.latest} of this table, but its log ends "
                f"at {snapshot.version}. The provider must restore the missing commits."
            )

    async def _renew(self, folder: RatifiedFolder, entry: CatalogEntry) -> None:
        try:
            folder.stored = await self._storage(entry)
        except Unavailable:
            if _life_left(self._vended) < _LAST_MOMENT:
                raise
            self._renew_at = renewal_time(self._vended)

    async def _storage(self, entry: CatalogEntry) -> Folder:
        """Opens the table's folder, under vended credentials or within `allowedLocations`.

        Otherwise whoever can register a table could share any folder that this server can read.
        """
        places = map(Location.parse, self._catalog.settings.allowed_locations)
        is_allowed = any(place.resolved().contains(entry.location.resolved()) for place in places)
        try:
            vended = await self._catalog.credentials(self._name, entry.location)
        except SharingError:
            if not is_allowed:
                raise
            vended = None
        if vended is None and not is_allowed:
            raise BrokenTable(
                "The catalog gives no credentials for this table's storage. The provider must "
                "have it do so, or list the table's folder under the catalog's allowedLocations.",
                detail=str(entry.location),
            )
        self._vended, self._renew_at = vended, renewal_time(vended)
        return self._stores.folder(entry.location, vended)


def _life_left(vended: VendedCredentials | None) -> timedelta:
    return vended.expires - datetime.now(UTC) if vended and vended.expires else timedelta.max


def renewal_time(vended: VendedCredentials | None) -> float:
    """Gives the time to renew credentials: early enough to spare URLs, but not at every poll."""
    left = _life_left(vended)
    seconds = min(
        max((left - RENEWAL_MARGIN).total_seconds(), _SHORTEST_RENEWAL_SECONDS),
        _LONGEST_RENEWAL_SECONDS,
    )
    return time.monotonic() + min(seconds, (left - _LAST_MOMENT).total_seconds())
