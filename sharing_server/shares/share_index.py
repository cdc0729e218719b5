"""All shares, from the config and from the database."""

import time
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property

from sharing_server.catalogs.registry import TableRegistry
from sharing_server.config.settings import Settings
from sharing_server.database.ledger import void_grants
from sharing_server.database.revision import Revision
from sharing_server.shares.reserved import Reserved
from sharing_server.shares.share import Share, SharedSchema

_KEYS_THAT_GRANT = ("shares", "authorization", "allow_anonymous", "oidc")


class Shares(Mapping[str, Share]):
    """All shares by lower-case name: the config's in their order, then the database's by name.

    Where both have a name, the database's stays in force. A share is built when it is first asked
    for, and lasts through the revisions that leave it alone.
    """

    def __init__(
        self,
        settings: Settings,
        tables: TableRegistry,
        revision: Revision,
        earlier: "Shares | None" = None,
    ) -> None:
        self._settings, self._tables, self._revision = settings, tables, revision
        self._configured = {share.name.lower(): share for share in settings.shares}
        self._places = {name: place for place, name in enumerate(self._configured)}
        self.reserved = Reserved(settings, revision)
        is_same = earlier is not None and all(
            getattr(settings, key) == getattr(earlier._settings, key) for key in _KEYS_THAT_GRANT
        )
        self._read_at: float = earlier._read_at if earlier is not None and is_same else time.time()
        self._built: dict[str, Share] = {}

    def with_revision(self, revision: Revision) -> "Shares":
        shares = copy(self)
        shares._revision, shares._built = revision, dict(self._built)
        vars(shares).pop("discovering", None)
        if not self.reserved.holds_for(revision):
            shares.reserved = Reserved(self._settings, revision)
        return shares

    @cached_property
    def discovering(self) -> list[tuple[Share, SharedSchema]]:
        """The schemas that have `discover`."""
        stored = self._revision.shares.items()
        names = [
            n for n, share in stored if any(s.settings.discover for s in share.schemas.values())
        ]
        shares = (self[name] for name in {*self._configured, *names})
        return [(s, each) for s in shares for each in s.schemas.values() if each.settings.discover]

    def learnt_at(self, *names: str) -> float:
        """Gives when this process learnt of the last change to a table, or to what holds it."""
        keys = ("/".join(names[:depth]).lower() for depth in (0, 1, 2, 3))
        return max(self._read_at, *(self._revision.learnt_at.get(key) or 0 for key in keys))

    def granted_to(self, holder: str, names: Iterable[str]) -> dict[str, Share]:
        """Gives the shares that a holder names, less those that do not exist or are void for it."""
        return self.among(name for name in names if not self.is_void(holder, name))

    def is_void(self, holder: str, share: str) -> bool:
        """Whether a grant was for an earlier share of this name, which has been deleted."""
        name = share.lower()
        if (digest := self._revision.ledger.get(void_grants(name), holder)) is None:
            return False
        is_configured = name in self._configured and name not in self._revision.shares
        return not (is_configured and self[name].digest == digest)

    def void_holders(self, share: str) -> set[str]:
        """Gives those whose grant was for an earlier share of this name."""
        holders = self._revision.ledger.section(void_grants(share))
        return {holder for holder in holders if self.is_void(holder, share)}

    def among(self, names: Iterable[str]) -> dict[str, Share]:
        """Gives the shares of some names that exist, in the order of all shares."""
        found = {name for name in map(str.lower, names) if name in self}
        order = sorted(found, key=lambda name: (self._places.get(name, len(self._places)), name))
        return {name: self[name] for name in order}

    def __getitem__(self, name: str) -> Share:
        stored, built = self._revision.shares.get(name), self._built.get(name)
        settings = stored.settings if stored else self._configured[name]
        is_current = built and built.stored is stored
        if not (built and is_current) or (built.discovers and built.reserved is not self.reserved):
            key = self._settings.mask_key.get_secret_value() if self._settings.mask_key else ""
            built = self._built[name] = Share(
                settings, self._tables, self.reserved, key, self._settings.config_error_for, stored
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
