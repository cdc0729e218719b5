"""Loads the configured tables in the background, so that no recipient's query is the first."""

import asyncio
import logging
import time
from collections.abc import Iterable

from sharing_server.catalogs.registry import TableRegistry
from sharing_server.errors import SharingError
from sharing_server.storage.location import Location

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 10
_SHARE_OF_THE_CACHE = 0.5


async def warm(tables: TableRegistry, locations: Iterable[Location]) -> None:
    """Loads tables one at a time, until the cache is half full.

    A table that does not open is passed by.
    """
    started, count = time.monotonic(), 0
    for location in dict.fromkeys(locations):
        if tables.cache.nbytes > _SHARE_OF_THE_CACHE * tables.cache.max_bytes:
            break
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                latest = await tables.at(location).latest_snapshot()
            await latest.files()
            count += 1
        except Exception as error:  # A query will meet it too, and tell more.
            cause = error if isinstance(error, SharingError) else type(error).__name__
            logger.info("Did not load %s ahead of its first query: %s", location, cause)
    logger.info("Loaded %d tables in %.1f seconds.", count, time.monotonic() - started)
