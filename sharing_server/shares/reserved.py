"""The tables that discovery passes by: those that are listed anywhere, and those that were.

A table that is given by name has its own policy, and deleting its entry must not share it whole.
"""

from functools import cached_property

from sharing_server.config.settings import Settings
from sharing_server.database.ledger import UNLISTED
from sharing_server.database.revision import Revision
from sharing_server.storage.location import Location


class Reserved:
    """The places that no schema discovers, under one config and one revision."""

    def __init__(self, settings: Settings, revision: Revision) -> None:
        self._settings, self._revision = settings, revision

    def holds_for(self, revision: Revision) -> bool:
        """Whether another revision reserves the same places. It is cheap, and may err on no."""
        return all(a is b or a == b for a, b in zip(_marks(revision), self._marks, strict=True))

    @cached_property
    def listed(self) -> frozenset[Location]:
        """The listed tables and the copies. All that lies inside them is passed by too."""
        schemas = (schema for share in self._settings.shares for schema in share.schemas)
        texts = [table.location for schema in schemas for table in schema.tables if not table.view]
        texts += [*self._revision.locations(), self._settings.copies_location]
        texts.append(self._settings.derived_location)
        return frozenset(map(Location.parse, texts))

    @cached_property
    def unlisted(self) -> dict[Location, str]:
        """The tables whose entries have been deleted, each with the name that it had."""
        catalogs = {catalog.name.lower() for catalog in self._settings.catalogs}
        names = self._revision.ledger.section(UNLISTED)
        places = {Location.parse(text): name for text, name in names.items()}
        return {
            place: name
            for place, name in places.items()
            if not place.is_in_catalog or place.bucket.lower() in catalogs
        }

    def has(self, location: Location) -> bool:
        """Whether a table is passed by, as far as that can be told without asking a catalog."""
        return location in self.unlisted or not self._resolved.isdisjoint(location.ancestors())

    @cached_property
    def _resolved(self) -> set[Location]:
        return {place.resolved() for place in self.listed}

    @cached_property
    def _marks(self) -> tuple[object, ...]:
        return _marks(self._revision)


def _marks(revision: Revision) -> tuple[object, ...]:
    ledger = revision.ledger
    return revision.locations_mark, ledger.stored.get(UNLISTED), ledger.local.get(UNLISTED)
