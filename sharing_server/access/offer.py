"""All shares, from the config and from the database."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property

from sharing_server.access.shares import Schema, Share
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.config.settings import Settings
from sharing_server.database.revision import Revision
from sharing_server.storage.location import Location


class _Reserved:
    """The places that discovery passes by. A table that is given by name has its own policy."""

    def __init__(self, settings: Settings, revision: Revision) -> None:
        self._settings, self._revision = settings, revision

    def __iter__(self) -> Iterator[Location]:
        return iter(self._locations)

    @cached_property
    def _locations(self) -> list[Location]:
        schemas = (schema for share in self._settings.shares for schema in share.schemas)
        texts = [table.location for schema in schemas for table in schema.tables]
        texts += [*self._revision.locations(), *filter(None, [self._settings.rewrite_location])]
        return [Location.parse(text) for text in texts]


class Shares(Mapping[str, Share]):
    """By lower-case name: the config's in their order, and then the database's by name.

    Where both have a name, the database's stays in force. A share is built when it is first asked
    for, and lasts through the revisions that leave it alone.
    """

    def __init__(self, settings: Settings, tables: TableRegistry, revision: Revision) -> None:
        self._settings, self._tables, self._revision = settings, tables, revision
        self._configured = {share.name.lower(): share for share in settings.shares}
        self._places = {name: place for place, name in enumerate(self._configured)}
        self._reserved = _Reserved(settings, revision)
        self._built: dict[str, Share] = {}

    def with_revision(self, revision: Revision) -> "Shares":
        shares = copy(self)
        shares._revision, shares._built = revision, dict(self._built)
        vars(shares).pop("discovering", None)
        if revision.locations_mark is not self._revision.locations_mark:
            shares._reserved = _Reserved(self._settings, revision)
        return shares

    @cached_property
    def discovering(self) -> list[tuple[Share, Schema]]:
        """The schemas that have `discover`."""
        stored = self._revision.shares.items()
        names = [
            n for n, share in stored if any(s.settings.discover for s in share.schemas.values())
        ]
        shares = (self[name] for name in {*self._configured, *names})
        return [(s, each) for s in shares for each in s.schemas.values() if each.settings.discover]

    def among(self, names: Iterable[str]) -> dict[str, Share]:
        found = {name for name in map(str.lower, names) if name in self}
        order = sorted(found, key=lambda name: (self._places.get(name, len(self._places)), name))
        return {name: self[name] for name in order}

    def __getitem__(self, name: str) -> Share:
        stored, built = self._revision.shares.get(name), self._built.get(name)
        settings = stored.settings if stored else self._configured[name]
        is_current = built and built.stored is stored
        if not (built and is_current) or (built.discovers and built.reserved is not self._reserved):
            key = self._settings.mask_key.get_secret_value() if self._settings.mask_key else ""
            built = self._built[name] = Share(
                settings, self._tables, self._reserved, key, self._settings.lack_for, stored
            )
        return built

    def __contains__(self, name: object) -> bool:
        return name in self._configured or name in self._revision.shares

    def __iter__(self) -> Iterator[str]:
        yield from self._configured
        yield from sorted(name for name in self._revision.shares if name not in self._configured)

    def __len__(self) -> int:
        stored = self._revision.shares
        return len(stored) + sum(name not in stored for name in self._configured)
