"""Changes the keys of a recipient, alike for its file and for its row in the database."""

from collections.abc import Mapping, MutableMapping, Sequence
from datetime import timedelta
from typing import Any
from uuid import uuid4

from sharing_server.admin.credentials import Credential, now
from sharing_server.config.recipients import RECIPIENT_VERSION, TokenSettings, utc_text
from sharing_server.config.settings import Settings
from sharing_server.database.revision import Revision
from sharing_server.errors import ConfigError

_MOST_NAMES_SHOWN = 20


def new_document(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": str(RECIPIENT_VERSION), "id": str(uuid4()), **keys}


def existing_shares(settings: Settings, revision: Revision, names: Sequence[str]) -> list[str]:
    """Each name once, as its share spells it."""
    configured = {share.name.lower(): share.name for share in settings.shares}
    found = []
    for name in names:
        stored = revision.shares.get(name.lower())
        if not (spelt := stored.settings.name if stored else configured.get(name.lower())):
            known = [*configured.values(), *sorted(revision.shares)]
            more = ", ..." * (len(known) > _MOST_NAMES_SHOWN)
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


def replace_secrets(
    document: MutableMapping[str, Any],
    old: Sequence[TokenSettings],
    credential: Credential,
    grace: timedelta,
) -> None:
    """Adds a secret, and has the old ones end after the grace."""
    grace_ends, kept = now() + grace, []
    for token, entry in zip(old, document.get("tokens") or (), strict=True):
        if (until := min(token.expires or grace_ends, grace_ends)) > now():
            entry["expires"] = utc_text(until)
            kept.append(entry)
    document["tokens"] = [*kept, credential.entry()]
    if not grace:
        document["id"] = str(uuid4())  # Ends what the old secrets have been used to get.
