"""Which part of two states may differ, so that comparing them costs no more than the change."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Self

from sharing_server.admin.consequences.consequence import About
from sharing_server.config.document import Document
from sharing_server.config.settings import Settings
from sharing_server.config.shares import ShareSettings
from sharing_server.state import ServerState

Place = tuple[str, ...]
"""The names of a share, a schema or a table, in lower case."""

Way = Literal["request", "import", "restore", "files"]
"""The way in which a change is made. A request comes from the API, the console or a command."""


@dataclass
class Scope:
    """The objects that a change has touched, and the keys that it has named."""

    way: Way = "request"
    places: set[Place] = field(default_factory=set)
    recipients: set[str] = field(default_factory=set)
    has_config: bool = False
    """Whether the config's `access_keys` may differ."""
    removed_by_name: set[tuple[Place | str, str]] = field(default_factory=set)
    """The keys that a request set to null, each after its place or its recipient."""
    reversed: set[tuple[About, str]] = field(default_factory=set)
    """The objects to which an import gives a value that a request has replaced, by full name."""
    check_effort: Callable[[], None] = lambda: None
    """A function that is called at each step of the change, and raises if it takes too long."""

    def is_reversed(self, about: About, subject: str) -> bool:
        """Whether an object, or the schema or share that holds it, is `reversed`."""
        holders = (subject.lower().rsplit(".", depth)[0] for depth in range(3))
        return any((about, name) in self.reversed for name in holders)

    @classmethod
    def of_files(cls, before: ServerState, after: ServerState) -> Self:
        """Gives the scope of all that differs between two states' config and recipients' files."""
        scope = cls("files")
        old, new = (state.recipients.files for state in (before, after))
        scope.recipients = {
            name
            for name in old.keys() | new.keys()
            if old.get(name) is not new.get(name) and old.get(name) != new.get(name)
        }
        scope.has_config = access_keys(before.settings) != access_keys(after.settings)
        if before.settings is not after.settings:
            scope._add_shares(before.settings, after.settings)
        return scope

    def add_share(self, share: ShareSettings) -> None:
        name = share.name.lower()
        self.places.add((name,))
        for schema in share.schemas:
            place = (name, schema.name.lower())
            self.places.add(place)
            self.places.update((*place, table.name.lower()) for table in schema.tables)

    def by_share(self) -> dict[str, set[Place]]:
        """Gives each touched share, with the touched schemas and tables in it."""
        found: dict[str, set[Place]] = defaultdict(set)
        for share, *rest in self.places:
            found[share].update([tuple(rest)] if rest else [])
        return dict(sorted(found.items()))

    def _add_shares(self, before: Settings, after: Settings) -> None:
        old, new = ({s.name.lower(): s for s in each.shares} for each in (before, after))
        for name in old.keys() | new.keys():
            if old.get(name) == new.get(name) and before.mask_key == after.mask_key:
                continue
            for share in filter(None, (old.get(name), new.get(name))):
                self.add_share(share)


def access_keys(settings: Settings) -> Document:
    """Gives the keys of a config, beside its shares, that say who may read. None holds a secret."""
    default = settings.authorization
    return {
        "authorization": default.as_values("bearer_token") if default else None,
        "allowAnonymous": settings.allow_anonymous,
        "oidc": [issuer.as_values() for issuer in settings.oidc],
        "selfRotation": settings.self_rotation,
    }
