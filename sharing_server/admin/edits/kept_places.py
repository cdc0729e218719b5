"""Lets what is served from a place be tightened after `allowedLocations` has lost that place."""

from collections.abc import Callable, Collection

from sharing_server.admin.consequences.options import lifts
from sharing_server.catalogs.discovery import is_searched_from
from sharing_server.config.shares import (
    ANY_TABLE,
    PARQUET,
    SchemaSettings,
    ShareSettings,
    TableSettings,
)
from sharing_server.config.table_options import TableOptions
from sharing_server.database.revision import StoredSchema
from sharing_server.errors import ConfigError
from sharing_server.shares.share import discovered_name, is_excluded
from sharing_server.storage.location import Location

Resolve = Callable[[str, str], Location]
"""A function that gives the place to store for a location under some key, or refuses it."""
_Widening = Callable[[], str | None]
"""A function that says in what way a change shares more than before, if it does."""


def for_table(
    resolve: Resolve, share: ShareSettings, schema: StoredSchema, table: TableSettings
) -> Resolve:
    """Also takes the places that a table is served from now, be it listed or discovered."""
    earlier = schema.tables.get(table.name.lower())

    def widening() -> str | None:
        if (table.view, table.format) != ((earlier or table).view, (earlier or table).format):
            return "its source changes"
        before = share.options_of(schema.settings, earlier or table.name)
        return _first_lift(before, share.options_of(schema.settings, table))

    if earlier:
        sources = earlier.view.tables.values() if earlier.view else ()
        places = [location for _, location in earlier.locations()]
        places += [place for each in (earlier, *sources) for place in each.auxiliary_locations]
        return _keeping(resolve, places, widening)
    is_plain = table.view is None and table.format != PARQUET
    if schema.settings.discover and is_plain and _is_discovered(schema.settings, table):
        return _keeping(resolve, [table.location], widening)
    return resolve


def for_defaults(resolve: Resolve, earlier: TableOptions, defaults: TableOptions) -> Resolve:
    return _keeping(resolve, earlier.auxiliary_locations, lambda: _first_lift(earlier, defaults))


def for_schema(
    resolve: Resolve, share: ShareSettings, earlier: SchemaSettings, schema: SchemaSettings
) -> Resolve:
    """Also takes the places that a schema discovers tables in now."""

    def widening() -> str | None:
        if not {*earlier.exclude} <= {*schema.exclude}:
            return "less is excluded"
        return _first_lift(*(share.options_of(each, ANY_TABLE) for each in (earlier, schema)))

    places = (*earlier.discover, *earlier.table_defaults.auxiliary_locations)
    return _keeping(resolve, places, widening)


def _keeping(resolve: Resolve, places: Collection[str], widening: _Widening) -> Resolve:
    def resolve_or_keep(text: str, key: str) -> Location:
        try:
            return resolve(text, key)
        except ConfigError as error:
            if text not in places:
                raise
            if how := widening():
                message = (
                    f"{error.message}, so what is shared of it can only be narrowed, and {how}"
                )
                raise ConfigError(message, at=error.place) from None
            return Location.parse(text)

    return resolve_or_keep


def _first_lift(old: TableOptions, new: TableOptions) -> str | None:
    return next((each.text for each in lifts(old, new)), None)


def _is_discovered(schema: SchemaSettings, table: TableSettings) -> bool:
    place = Location.parse(table.location)
    return place.resolved() == place and any(
        is_searched_from(root, place)
        and not is_excluded(schema, place, root)
        and discovered_name(place, root).lower() == table.name.lower()
        for root in map(Location.parse, schema.discover)
    )
