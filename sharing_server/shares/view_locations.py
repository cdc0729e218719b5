"""The location under which the registry has a view.

It follows from all that decides the view's rows. So other SQL has another log, with none of the old
rows in its history, and replicas whose configs differ for a while never write into each other's.
"""

from dataclasses import dataclass, field, replace
from hashlib import sha256

from sharing_server.config.views import SourceSettings, ViewSettings
from sharing_server.storage.location import Location

VIEW = "view"
"""The scheme of a view's location."""


@dataclass(frozen=True)
class ViewSource:
    """A table that a view reads."""

    name: str
    location: Location
    auxiliary_locations: tuple[Location, ...]


@dataclass(frozen=True)
class ViewDefinition:
    """A view's settings, as the `derivation` of its location."""

    sql: str
    sources: tuple[ViewSource, ...]
    key: tuple[str, ...]
    partition_by: tuple[str, ...]
    is_stored: bool
    """Whether it came through the API, which resolved the links in its sources' locations."""
    name: str = field(compare=False)
    """The full name of a table that shares it."""


def view_location(view: ViewSettings, name: str = "", *, is_stored: bool = False) -> Location:
    sources = tuple(_source(*entry) for entry in sorted(view.tables.items()))
    # This names stored logs, so it never changes.
    identity = [
        view.words,
        sorted((each.name.lower(), str(each.location)) for each in sources),
        [column.lower() for column in view.partition_by],
    ]
    definition = ViewDefinition(view.sql, sources, view.key, view.partition_by, is_stored, name)
    digest = sha256(ascii(identity).encode()).hexdigest()[:32]
    return Location(VIEW, digest, "", derivation=definition)


def definition_at(location: Location) -> ViewDefinition | None:
    """Gives the definition of the view at a location, or None for any other table."""
    return location.derivation if isinstance(location.derivation, ViewDefinition) else None


def _source(name: str, source: SourceSettings) -> ViewSource:
    location = Location.parse(source.location)
    if source.format != "delta":
        location = replace(location, derivation=source.format)
    return ViewSource(name, location, tuple(map(Location.parse, source.auxiliary_locations)))
