"""Adds, changes and removes recipients. Each function gives the recipient as it then stands."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal
from uuid import uuid4

from sharing_server.access.profiles import Profile, utc_text, with_doors
from sharing_server.access.recipient_store import RecipientStore
from sharing_server.admin.credentials import Credential, now, renewed_expiry, require_strong
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import RECIPIENT_VERSION, RecipientSettings, recipient_name
from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError

Deliver = Callable[[Profile], None]
"""Takes the only copy of a new secret. It is called first, and if it fails nothing changes."""


def add_recipient(
    files: ConfigFiles,
    credential: Credential,
    deliver: Deliver,
    *,
    shares: Sequence[str] = (),
    properties: Mapping[str, str | list[str]] | None = None,
    allowed_ips: Sequence[str] = (),
) -> RecipientSettings:
    name, store = (
        recipient_name(credential.recipient),
        RecipientStore(files.settings.recipients_dir),
    )
    document = {
        "version": str(RECIPIENT_VERSION),
        "id": str(uuid4()),
        "shares": _existing(files.settings, shares),
        "properties": dict(properties or {}),
        **({"allowedIps": list(allowed_ips)} if allowed_ips else {}),
        "tokens": [credential.entry()],
    }
    added = RecipientSettings.from_values(document, Path.cwd())
    profile = _profile_for(credential, files)
    with store.locked():
        store.require_absent(name)
        deliver(profile)
        store.create(name, document)
    return added


def rotate_secret(
    files: ConfigFiles,
    name: str,
    secret: str,
    deliver: Deliver,
    *,
    grace: timedelta,
    expires: datetime | Literal["as before"] | None = "as before",
) -> RecipientSettings:
    """Gives a recipient a new secret of the same type. Its old ones end after the grace."""
    name, store = recipient_name(name), RecipientStore(files.settings.recipients_dir)
    grace_ends = now() + grace
    with store.locked():
        old = store.read(name).tokens
        last = old[-1] if old else None
        ends = renewed_expiry(last) if expires == "as before" else expires
        credential = Credential(name, secret, last.type if last else "bearer", ends)
        profile = _profile_for(credential, files)
        with store.editing(name) as document:
            kept = []
            for token, entry in zip(old, document.get("tokens") or (), strict=True):
                if (until := min(token.expires or grace_ends, grace_ends)) > now():
                    entry["expires"] = utc_text(until)
                    kept.append(entry)
            document["tokens"] = [*kept, credential.entry()]
            if grace_ends <= now():
                document["id"] = str(uuid4())  # Ends what the old secrets have been used to get.
            deliver(profile)
        return store.read(name)


def grant_shares(settings: Settings, name: str, shares: Sequence[str]) -> RecipientSettings:
    store, wanted = RecipientStore(settings.recipients_dir), _existing(settings, shares)
    with store.locked():
        held = store.read(name).shares
        new = [share for share in wanted if share.lower() not in map(str.lower, held)]
        with store.editing(name) as document:
            document["shares"] = [*held, *new]
        return store.read(name)


def ungrant_shares(store: RecipientStore, name: str, shares: Sequence[str]) -> RecipientSettings:
    """Needs no settings, so that a mistake in the config delays no end of access."""
    unwanted = {share.lower() for share in shares}
    with store.locked():
        held = store.read(name).shares
        if unknown := unwanted.difference(map(str.lower, held)):
            raise ConfigError(f"{name} has no share {min(unknown)}; it has: {', '.join(held)}")
        with store.editing(name) as document:
            document["shares"] = [share for share in held if share.lower() not in unwanted]
        return store.read(name)


def remove_recipient(store: RecipientStore, name: str) -> None:
    with store.locked():
        store.remove(name)


def _profile_for(credential: Credential, files: ConfigFiles) -> Profile:
    require_strong(credential.secret)
    credential.require_unused(files)
    return with_doors(credential.profile(files.settings.public_endpoint), files.settings.doors)


def _existing(settings: Settings, names: Sequence[str]) -> list[str]:
    """The shares' names as the config spells them."""
    known = {share.name.lower(): share.name for share in settings.shares}
    for name in names:
        if name.lower() not in known:
            raise ConfigError(f'there is no share "{name}"; there are: {", ".join(known.values())}')
    return list(dict.fromkeys(known[name.lower()] for name in names))
