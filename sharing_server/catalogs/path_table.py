"""A Delta table that is given by its folder."""

import math
import time
from contextlib import suppress

from sharing_server.catalogs.formats import what_it_holds
from sharing_server.delta.index.table_cache import TableCache
from sharing_server.delta.log.listing import LOG_DIRECTORY
from sharing_server.delta.table import Table
from sharing_server.errors import NoTable, SharingError
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores

_GUESS_SECONDS = 10


class PathTable(Table):
    """A table whose log in storage is the whole truth."""

    def __init__(self, stores: Stores, location: Location, cache: TableCache) -> None:
        super().__init__(cache)
        self.folder = self._stored = stores.folder(location)
        self._guess, self._guessed_at = "The provider must correct it.", -math.inf

    async def _missing_table(self) -> NoTable:
        if time.monotonic() > self._guessed_at + _GUESS_SECONDS:
            with suppress(SharingError):
                self._guess = await what_it_holds(self._stored)
            self._guessed_at = time.monotonic()
        return NoTable(
            f"There is no Delta table at this table's location. {self._guess}",
            detail=f"no commits in {self.folder.location / LOG_DIRECTORY}",
        )
