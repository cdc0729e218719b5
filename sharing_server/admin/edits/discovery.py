"""Keeps a change from sharing a table by no longer listing it.

Discovery passes by the tables that are listed anywhere, as those have their own policies. Once a
table is listed nowhere, a schema that searches its folder would share it under its defaults.
"""

from collections.abc import Iterator

from sharing_server.access.shares import Schema, Share
from sharing_server.admin.edits.change import Change
from sharing_server.catalogs.discovery import is_searched_from
from sharing_server.errors import Conflict
from sharing_server.state import ServerState
from sharing_server.storage.location import Location


def require_nothing_uncovered(before: ServerState, change: Change) -> None:
    after = change.state
    for location in listed_locations(change, before) - listed_locations(change, after):
        for share, schema in discoverers_of(after, location):
            if not any(place.resolved().contains(location) for place in share.reserved):
                raise Conflict(
                    f"{share.name}.{schema.name} would then discover the table at {location}, and "
                    "share it without its policy. First narrow that schema's discover, or move "
                    "the table. To end access at once, take the share from its recipients."
                )


def listed_locations(change: Change, state: ServerState) -> set[Location]:
    """Those that the tables of a change have in one state."""
    found = set()
    for share, schema, name in (key.split("/") for kind, key in change.rows if kind == "table"):
        schemas = stored.schemas if (stored := state.revision.shares.get(share)) else None
        if schemas and schema in schemas and (table := schemas[schema].tables.get(name)):
            found.add(Location.parse(table.location))
    return found


def discoverers_of(state: ServerState, location: Location) -> Iterator[tuple[Share, Schema]]:
    for share, schema in state.shares.discovering:
        roots = (Location.parse(text).resolved() for text in schema.settings.discover)
        if any(is_searched_from(root, location) for root in roots):
            yield share, schema
