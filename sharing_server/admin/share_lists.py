"""Checks and changes the list of a recipient's shares."""

from collections.abc import Sequence

from sharing_server.config.settings import Settings
from sharing_server.database.revision import Revision
from sharing_server.errors import ConfigError

_MOST_NAMES_SHOWN = 20


def existing_shares(settings: Settings, revision: Revision, names: Sequence[str]) -> list[str]:
    """Gives each name once, as its share spells it. Refuses a name that no share has."""
    configured = {share.name.lower(): share.name for share in settings.shares}
    found = []
    for name in names:
        stored = revision.shares.get(name.lower())
        if not (spelt := stored.settings.name if stored else configured.get(name.lower())):
            known = [*configured.values(), *sorted(revision.shares)]
            more = ", ..." if len(known) > _MOST_NAMES_SHOWN else ""
            shown = ", ".join(known[:_MOST_NAMES_SHOWN]) + more
            raise ConfigError(f'there is no share "{name}"; there are: {shown}', at=["shares"])
        found.append(spelt)
    return list(dict.fromkeys(found))


def with_shares(held: Sequence[str], wanted: Sequence[str]) -> list[str]:
    known = {share.lower() for share in held}
    return [*held, *(share for share in wanted if share.lower() not in known)]


def without_shares(name: str, held: Sequence[str], shares: Sequence[str]) -> list[str]:
    unwanted = {share.lower() for share in shares}
    if unknown := unwanted.difference(map(str.lower, held)):
        raise ConfigError(f"{name} has no share {min(unknown)}; it has: {', '.join(held)}")
    return [share for share in held if share.lower() not in unwanted]
