"""Finds the Delta tables in a folder or in a catalog's schema."""

import asyncio
from dataclasses import replace

from sharing_server.catalogs.registry import TableRegistry
from sharing_server.delta.log.listing import LOG_DIRECTORY
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores

_DEEPEST = 3
_PARALLEL_LISTINGS = 16


async def find_tables(tables: TableRegistry, root: Location) -> dict[Location, Location]:
    """Each table's location, with that of its files."""
    if root.is_in_catalog:
        listed = await tables.catalog(root).tables(root.path)
        return {replace(root, path=name): listed[name] for name in sorted(listed)}
    return {location: location for location in await _in_folder(tables.stores, root)}


async def _in_folder(stores: Stores, root: Location) -> list[Location]:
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
