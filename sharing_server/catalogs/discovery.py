"""Finds the Delta tables in a folder, and the tables in a catalog's schema or namespace."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from sharing_server.catalogs.iceberg import IcebergCatalog
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.delta.log.listing import LOG_DIRECTORY
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores

_DEEPEST = 3
_PARALLEL_LISTINGS = 16


async def find_tables(tables: TableRegistry, root: Location) -> dict[Location, Location]:
    """Finds the tables under a root, and maps each one's location to that of its files."""
    if root.is_in_catalog:
        listed = await tables.catalog(root).tables(root.path)
        return {replace(root, path=name): listed[name] for name in sorted(listed)}
    return {location: location for location in await _in_folder(tables.stores, root)}


def is_searched_from(root: Location, location: Location) -> bool:
    """Whether a search would come upon a table, as far as their names can tell."""
    if root.is_in_catalog or location.is_in_catalog:
        return str(location).lower().rpartition(".")[0] == str(root).lower()
    names = [*filter(None, location.prefix.removeprefix(root.prefix).split("/"))]
    return root.contains(location) and len(names) <= _DEEPEST and all(map(_is_visible, names))


async def entries_in(
    tables: TableRegistry, place: Location, choose: Callable[[list[str]], list[str]]
) -> dict[Location, bool]:
    """Tells for each chosen name in a place whether it is a table. A table holds only itself."""
    if place.is_in_catalog and isinstance(catalog := tables.catalog(place), IcebergCatalog):
        found = {replace(place, path=n): t for n, t in (await catalog.names_in(place.path)).items()}
        wanted = set(choose([each.name for each in found]))
        return {each: found[each] for each in sorted(found, key=str) if each.name in wanted}
    if place.is_in_catalog:
        named = {table.name: table for table in await find_tables(tables, place)}
        return {named[name]: True for name in choose([*named])}
    slots = asyncio.Semaphore(_PARALLEL_LISTINGS)

    async def is_table(location: Location) -> bool:
        async with slots:
            return await tables.stores.folder(location / LOG_DIRECTORY).exists()

    if await is_table(place):
        return {place: True} if choose([place.name]) else {}
    names = await tables.stores.folder(place).subfolders()
    chosen = [place / name for name in choose([*filter(_is_visible, names)])]
    return dict(zip(chosen, await asyncio.gather(*map(is_table, chosen)), strict=True))


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "_"))


async def _in_folder(stores: Stores, root: Location) -> list[Location]:
    """Finds the tables up to three levels below a folder, or the folder itself if it is one."""
    slots = asyncio.Semaphore(_PARALLEL_LISTINGS)

    async def search(location: Location, depth: int) -> list[Location]:
        async with slots:
            if await stores.folder(location / LOG_DIRECTORY).exists():
                return [location]
            names = await stores.folder(location).subfolders() if depth < _DEEPEST else []
        visible = filter(_is_visible, sorted(names))
        found = await asyncio.gather(*(search(location / name, depth + 1) for name in visible))
        return [table for tables in found for table in tables]

    return await search(root, 0)
