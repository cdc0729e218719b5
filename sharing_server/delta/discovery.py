"""Finds the Delta tables in a folder."""

import asyncio

from sharing_server.delta.listing import LOG_DIRECTORY
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores

_DEEPEST = 3
_PARALLEL_LISTINGS = 16


async def find_tables(stores: Stores, root: Location) -> list[Location]:
    """The folder itself if it is a table, or else the tables up to three levels below it."""
    slots = asyncio.Semaphore(_PARALLEL_LISTINGS)

    async def search(location: Location, depth: int) -> list[Location]:
        async with slots:
            if await stores.folder(location / LOG_DIRECTORY).exists():
                return [location]
            names = await stores.folder(location).subfolders() if depth < _DEEPEST else []
        visible = (name for name in sorted(names) if not name.startswith((".", "_")))
        found = await asyncio.gather(*(search(location / name, depth + 1) for name in visible))
        return [table for tables in found for table in tables]

    return await search(root, 0)
