"""Holds what is made through the API to `admin.allowedLocations`, and browses those."""

from dataclasses import dataclass, replace

from sharing_server.admin.views.paging import Search
from sharing_server.catalogs.discovery import entries_in
from sharing_server.config.document import Section
from sharing_server.config.settings import Settings
from sharing_server.config.table_options import TableOptions
from sharing_server.config.values import AllowedText
from sharing_server.errors import ConfigError
from sharing_server.paging import Page
from sharing_server.state import ServerState
from sharing_server.storage.location import Location

_LONGEST = 4096


class _Place(Section):
    location: AllowedText


class StorageQuery(Search):
    """Where to look."""

    location: str = ""
    """The location to list. Left out, the allowed locations themselves are listed."""


@dataclass(frozen=True)
class StorageEntry:
    """A table, or a place that may have some."""

    name: str
    location: str
    is_table: bool
    format: str | None = None
    """For a table, `delta` or `iceberg`. Any folder may hold Parquet files."""


def allowed_location(settings: Settings, text: str, key: str) -> Location:
    """Resolves a location's links and `..`, and refuses one outside `admin.allowedLocations`.

    `key` is the key that holds the location.
    """
    if len(text) > _LONGEST:
        raise ConfigError(f"{key}: must be {_LONGEST:,} characters or fewer", at=[key])
    place = Location.parse(text).resolved()
    if not any(_contains(root, place) for root in allowed_roots(settings)):
        roots = ", ".join(settings.admin.allowed_locations) or "it is empty"
        raise ConfigError(f"{key}: {text} is outside admin.allowedLocations ({roots})", at=[key])
    return place


def checked_location(text: str) -> str:
    """Validates a location that comes over HTTP, but not among a table's keys."""
    return _Place.from_values({"location": text}, None).location


def allowed_roots(settings: Settings) -> list[Location]:
    return [Location.parse(text).resolved() for text in settings.admin.allowed_locations]


async def browse(state: ServerState, query: StorageQuery) -> Page[StorageEntry]:
    """Lists what lies directly in a location, by name."""
    if not query.location:
        page = query.page_of_keys(filter(query.finds, map(str, allowed_roots(state.settings))))
        return Page([StorageEntry(root, root, False) for root in page.items], page.next_page_token)
    (after,) = query.after(1) or [""]

    def choose(names: list[str]) -> list[str]:
        wanted = (
            name for name in names if name > after and name.isprintable() and query.finds(name)
        )
        return sorted(wanted)[: query.max_results + 1]

    place = allowed_location(state.settings, checked_location(query.location), "location")
    if state.settings.naming_error(str(place), is_table=False):
        raise ConfigError("location: name a schema, as in catalog://NAME/catalog.schema")
    if config_error := state.settings.config_error_for(str(place), TableOptions()):
        raise ConfigError(f"location: {config_error}")
    found = await entries_in(state.tables, place, choose)
    format = "iceberg" if state.settings.is_in_iceberg_catalog(str(place)) else "delta"
    entries = [
        StorageEntry(each.name, str(each), is_table, format if is_table else None)
        for each, is_table in found.items()
    ]
    return query.page(entries, lambda entry: [entry.name])


def path_to(settings: Settings, text: str) -> list[Location]:
    """Gives the allowed places that lead to a location, outermost first."""
    place = Location.parse(text)
    above = list(place.ancestors())
    if place.is_in_catalog:
        names = place.path.split(".") if place.path else []
        above = [replace(place, path=".".join(names[:end])) for end in range(len(names) + 1)]
        above = [each for each in above if not settings.naming_error(str(each), is_table=False)]
    roots = allowed_roots(settings)
    return [each for each in above if any(_contains(root, each) for root in roots)]


def _contains(root: Location, place: Location) -> bool:
    if not (root.is_in_catalog and place.is_in_catalog):
        return root.contains(place)
    is_inside = not root.path or f"{place.path}.".lower().startswith(f"{root.path}.".lower())
    return root.bucket.lower() == place.bucket.lower() and is_inside
