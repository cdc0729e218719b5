"""Everything on offer: shares, their schemas, and the tables configured or discovered there."""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from uuid import UUID, uuid5

from sharing_server import threads
from sharing_server.catalogs.discovery import find_tables
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.config.shares import (
    ANY_TABLE,
    PARQUET,
    SchemaSettings,
    ShareSettings,
    TableSettings,
)
from sharing_server.config.table_options import TableOptions
from sharing_server.config.values import catalog_named_by
from sharing_server.config.views import ViewSettings
from sharing_server.database.revision import StoredSchema, StoredShare
from sharing_server.errors import BrokenTable, SharingError
from sharing_server.shares.reserved import Reserved
from sharing_server.shares.view_locations import view_location
from sharing_server.storage.location import Location

logger = logging.getLogger(__name__)

# Recipients store ids, so this never changes.
_ID_NAMESPACE = UUID("6d1f0f0e-5c7b-4f0a-9a53-3b1c2de0a7c4")
_SHORTEST_REST_SECONDS = 1
_PARALLEL_LOOKUPS = 16


@dataclass(frozen=True, eq=False)
class SharedTable:
    """A table as it is offered: its name in a share, its location and its options."""

    share: str
    share_id: str
    schema: str
    name: str
    id: str
    location: Location
    options: TableOptions
    comment: str = ""
    mask_key: str = field(default="", repr=False)
    is_stored: bool = False
    """Whether the database defines it, and not the config."""
    config_error: str | None = None
    """The error, if the config has lost something that it had when this table was stored."""
    found_after: float = 0
    """The time when a search discovered this table after another had not, or else 0."""

    @cached_property
    def names(self) -> tuple[str, str, str]:
        return self.share, self.schema, self.name

    def __str__(self) -> str:
        return f"{self.share}.{self.schema}.{self.name}"


class SharedSchema:
    """A schema of a share, with its configured tables and those that it discovers."""

    def __init__(
        self,
        share: "Share",
        settings: SchemaSettings,
        tables: TableRegistry,
        reserved: Reserved,
        stored: StoredSchema | None = None,
    ) -> None:
        self.name = settings.name
        self.settings = settings
        self._share, self._stored = share, stored
        self._tables = tables
        self._reserved = reserved
        self.listed: Mapping[str, TableSettings]
        """The tables that are given by name."""
        self._current_names: Mapping[str, str]
        if stored:
            self.listed, self._current_names = stored.tables, stored.current_names
        else:
            self.listed = {table.name.lower(): table for table in settings.tables}
            self._current_names = {
                former.lower(): table.name.lower()
                for table in settings.tables
                for former in table.former_names
            }
        self._configured: dict[str, SharedTable] = {}
        self.found: dict[Location, dict[Location, Location]] = {}
        """The tables in each `discover` place, and where their files are."""
        self.passed_by: dict[Location, str] = {}
        """The found tables that were listed once and are not now, each with the name it had."""
        self.faults: list[SharingError] = []
        """The errors that kept the last search from being complete."""
        self._discovered: dict[str, SharedTable] = {}
        self._searching = asyncio.Lock()
        self._next_search = 0.0

    async def table_names(self) -> list[str]:
        """Gives the names of the listed and the discovered tables, in lower case."""
        await self._discover()
        return [*(sorted(self.listed) if self._share.stored else self.listed), *self._discovered]

    async def tables(self) -> list[SharedTable]:
        return [*filter(None, map(self.known_table, await self.table_names()))]

    async def missing_folders(self) -> list[Location]:
        """Searches, and gives the `discover` folders that do not exist."""
        await self._discover()
        missing = []
        for root, tables in [*self.found.items()]:
            with suppress(SharingError):  # The search has that among its faults.
                is_empty = not (tables or root.is_in_catalog)
                if is_empty and not await self._tables.stores.folder(root).exists():
                    missing.append(root)
        return missing

    async def foreign_tables(self) -> list[SharedTable]:
        """Gives its Iceberg tables and Parquet folders, with a search only if it may find some."""
        is_derived = self._tables.is_derived
        names = [
            name
            for name, table in self.listed.items()
            if table.format == PARQUET or catalog_named_by(table.location or "")
        ]
        if any(is_derived(Location.parse(root)) for root in self.settings.discover):
            await self._discover()
            names += self._discovered
        tables = filter(None, map(self.known_table, names))
        return [table for table in tables if is_derived(table.location) and not table.config_error]

    async def table(self, name: str) -> SharedTable | None:
        """Finds a table by its name or a former one, with a search if it is not known."""
        name = self._current_names.get(name.lower(), name.lower())
        if not self.knows(name):
            await self._discover()
            if self.faults and name not in self._discovered:
                raise self.faults[0].with_traceback(None)
        return self.known_table(name)

    @cached_property
    def views(self) -> dict[str, ViewSettings]:
        """The listed tables that are views, by their names in lower case."""
        return {name: table.view for name, table in self.listed.items() if table.view}

    def known_table(self, name: str) -> SharedTable | None:
        """Gives a table by its current name in lower case, without a search."""
        if name not in self._configured and (table := self.listed.get(name)):
            full_name = f"{self._share.name}.{self.name}.{table.name}"
            location = location_of(table, full_name, is_stored=self._stored is not None)
            self._configured[name] = self._shared(
                table.name, location, self.options_of(table), table.id, table.comment
            )
        return self._configured.get(name) or self._discovered.get(name)

    def any_discovered(self) -> SharedTable | None:
        """Gives a table named `*` that stands for all that the schema discovers, or None."""
        if not self.settings.discover:
            return None
        location = Location.parse(self.settings.discover[0])
        return self._shared(ANY_TABLE, location, self.options_of(ANY_TABLE))

    def options_of(self, table: TableSettings | str) -> TableOptions:
        """Gives the keys in force for a listed table, or for a discovered one of some name."""
        return self._share.settings.options_of(self.settings, table)

    @cached_property
    def properties_used(self) -> set[str]:
        """The names of the properties that its filters and its defaults use."""
        used = self.options_of(ANY_TABLE).properties_used
        if self._stored:
            return used.union(self._stored.property_uses)
        return used.union(*(table.properties_used for table in self.listed.values()))

    def knows(self, name: str) -> bool:
        """Whether a table can be had without a search."""
        known = (self._configured, self.listed, self._current_names, self._discovered)
        return any(name.lower() in names for names in known)

    async def _discover(self) -> None:
        async with self._searching:
            if not self.settings.discover or time.monotonic() < self._next_search:
                return
            started = time.monotonic()
            self.faults = await self._search()
            try:
                self._discovered = self._unambiguous(await self._unreserved())
            except SharingError as error:
                logger.warning("Cannot tell which tables are configured elsewhere: %s", error)
                self.faults.append(error)
            # However often recipients list, searching takes a tenth of the time at most.
            took = time.monotonic() - started
            self._next_search = started + max(_SHORTEST_REST_SECONDS, 10 * took)

    async def _search(self) -> list[SharingError]:
        """Looks for tables, and gives the errors. A place that fails keeps the tables it had."""
        faults = []
        for root in map(Location.parse, self.settings.discover):
            try:
                self.found[root] = await find_tables(self._tables, root)
            except SharingError as error:
                logger.warning("Cannot search %s: %s", root, error)
                faults.append(error)
        return faults

    async def _unreserved(self) -> dict[Location, str]:
        """Names the discovered tables, but for those that are reserved or excluded."""
        listed = await self._files_of(self._reserved.listed)
        unlisted = await self._files_of(self._reserved.unlisted)

        def compare() -> dict[Location, str]:
            reserved = {files.resolved() for files in listed.values()}
            ended = {files.resolved(): self._reserved.unlisted[p] for p, files in unlisted.items()}
            moved = self._unlisted_elsewhere(ended)
            names, passed_by = {}, {}
            for root, locations in self.found.items():
                for location, stored in locations.items():
                    files = stored.resolved()
                    if is_excluded(self.settings, location, root):
                        continue
                    is_listed = location in self._reserved.listed
                    if is_listed or not reserved.isdisjoint(files.ancestors()):
                        continue
                    if listed_as := ended.get(files) or moved.get(location.name):
                        passed_by[location] = listed_as
                    else:
                        names[location] = discovered_name(location, root)
            self.passed_by = passed_by
            return names

        return await threads.blocking(compare)

    def _unlisted_elsewhere(self, ended: dict[Location, str]) -> dict[str, str]:
        """Gives this schema's unlisted tables that are not where it searches, by folder name.

        When the whole lake has moved, a folder of such a name is the same table.
        """
        prefix = f"{self._share.name}.{self.name}.".lower()
        own = [place for place, name in ended.items() if name.lower().startswith(prefix)]
        if not own:
            return {}
        found = {files.resolved() for each in self.found.values() for files in each.values()}
        return {place.name: ended[place] for place in own if place not in found}

    async def _files_of(self, places: Collection[Location]) -> dict[Location, Location]:
        """Gives where each table's files are, which for some only a catalog knows."""
        found = {place: place for place in places if not place.is_in_catalog}
        named = [place for place in places if place.is_in_catalog]
        for start in range(0, len(named), _PARALLEL_LOOKUPS):
            some = named[start : start + _PARALLEL_LOOKUPS]
            stored = await asyncio.gather(*map(self._stored_at, some))
            found |= {place: files for place, files in zip(some, stored, strict=True) if files}
        return found

    async def _stored_at(self, place: Location) -> Location | None:
        with suppress(BrokenTable):  # The catalog has no such table.
            return await self._tables.catalog(place).location_of(place.path)
        return None

    def _unambiguous(self, found: dict[Location, str]) -> dict[str, SharedTable]:
        uses = Counter([*self.listed, *self._current_names, *map(str.lower, found.values())])
        tables = {}
        for location, name in found.items():
            if uses[name.lower()] > 1:
                logger.warning("Not sharing %s: another table is also named %s.", location, name)
            else:
                known = self._discovered.get(name.lower())
                if known is None or known.location != location:
                    known = self._shared(name, location, self.options_of(name))
                    known = replace(known, found_after=time.time() if self._next_search else 0)
                tables[name.lower()] = known
        return tables

    def _shared(
        self, name: str, location: Location, options: TableOptions, id: str = "", comment: str = ""
    ) -> SharedTable:
        share = self._share
        id = id or _stable_id(share.name, self.name, name)
        config_error = share.config_error_for(str(location), options)
        if self._tables.is_derived(location):
            # Its log names the files that this server writes for it by their whole URLs.
            places = (*options.auxiliary_locations, str(self._tables.own_files(location)))
            options = options.model_copy(update={"auxiliary_locations": places})
        return SharedTable(
            share=share.name,
            share_id=share.id,
            schema=self.name,
            name=name,
            id=id,
            location=location,
            options=options,
            comment=comment,
            mask_key=share.mask_key,
            is_stored=share.stored is not None,
            config_error=config_error,
        )


class Share:
    """A named set of schemas, which is the unit that recipients are granted."""

    def __init__(
        self,
        settings: ShareSettings,
        tables: TableRegistry,
        reserved: Reserved,
        mask_key: str = "",
        config_error_for: Callable[[str, TableOptions], str | None] = lambda *_: None,
        stored: StoredShare | None = None,
    ) -> None:
        self.name = settings.name
        self.id = settings.id or _stable_id(settings.name)
        self.settings, self.mask_key, self.config_error_for = settings, mask_key, config_error_for
        self.stored, self.reserved = stored, reserved
        self.schemas = {
            schema.name.lower(): SharedSchema(self, schema, tables, reserved)
            for schema in settings.schemas
        }
        if stored:
            for name in sorted(stored.schemas):
                schema = stored.schemas[name]
                self.schemas[name] = SharedSchema(self, schema.settings, tables, reserved, schema)
        self.discovers = any(schema.settings.discover for schema in self.schemas.values())

    @cached_property
    def digest(self) -> str:
        return (self.stored.whole() if self.stored else self.settings).digest

    @property
    def properties_used(self) -> set[str]:
        """The names of the properties that any of its filters and defaults use."""
        used = self.settings.table_defaults.properties_used
        return used.union(*(schema.properties_used for schema in self.schemas.values()))

    async def tables(self) -> list[SharedTable]:
        return [table for schema in self.schemas.values() for table in await schema.tables()]


def location_of(table: TableSettings, full_name: str = "", *, is_stored: bool = False) -> Location:
    """Gives the location under which the registry has a listed table."""
    if table.view:
        return view_location(table.view, full_name, is_stored=is_stored)
    location = Location.parse(table.location)
    return replace(location, derivation=table.format) if table.is_derived else location


def _stable_id(*names: str) -> str:
    return str(uuid5(_ID_NAMESPACE, "/".join(names).lower()))


def discovered_name(location: Location, root: Location) -> str:
    """Gives the name of a table that is found in a `discover` place."""
    return re.sub(r"[^\w-]", "_", _path_below(location, root))[:255]


def is_excluded(schema: SchemaSettings, location: Location, root: Location) -> bool:
    return schema.excludes(discovered_name(location, root), _path_below(location, root))


def _path_below(location: Location, root: Location) -> str:
    if location.is_in_catalog:
        return location.path.split(".", root.path.count(".") + 1)[-1]
    return location.name if location == root else location.path.removeprefix(root.prefix)
