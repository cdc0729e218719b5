"""Adds, changes and removes recipients' files. Each function gives the file as it then stands."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from sharing_server.access.profiles import Profile
from sharing_server.access.recipient_store import RecipientStore
from sharing_server.admin.credentials import Credential, renewed_expiry, require_strong
from sharing_server.admin.recipient_documents import (
    existing_shares,
    new_document,
    replace_secrets,
    with_shares,
    without_shares,
)
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import RecipientSettings, recipient_name
from sharing_server.config.settings import Settings
from sharing_server.database.revision import EMPTY, Revision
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
    comment: str = "",
    revision: Revision = EMPTY,
) -> RecipientSettings:
    """`revision` is the database's, whose shares may be granted and whose names are taken."""
    name, store = (
        recipient_name(credential.recipient),
        RecipientStore(files.settings.recipients_dir),
    )
    if name in revision.recipients:
        place = files.settings.recipients_dir
        raise ConfigError(f'the database has a recipient "{name}", so {place} cannot have one too')
    document = new_document(
        {
            **({"comment": comment} if comment else {}),
            "shares": existing_shares(files.settings, revision, shares),
            "properties": dict(properties or {}),
            **({"allowedIps": list(allowed_ips)} if allowed_ips else {}),
            "tokens": [credential.entry()],
        }
    )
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
    with store.locked():
        old = store.read(name).tokens
        last = old[-1] if old else None
        ends = renewed_expiry(last) if expires == "as before" else expires
        credential = Credential(name, secret, last.type if last else "bearer", ends)
        profile = _profile_for(credential, files)
        with store.editing(name) as document:
            replace_secrets(document, old, credential, grace)
            deliver(profile)
        return store.read(name)


def grant_shares(
    settings: Settings, name: str, shares: Sequence[str], revision: Revision = EMPTY
) -> RecipientSettings:
    store = RecipientStore(settings.recipients_dir)
    wanted = existing_shares(settings, revision, shares)
    with store.locked():
        held = store.read(name).shares
        with store.editing(name) as document:
            document["shares"] = with_shares(held, wanted)
        return store.read(name)


def ungrant_shares(store: RecipientStore, name: str, shares: Sequence[str]) -> RecipientSettings:
    """Needs no settings, so that a mistake in the config delays no end of access."""
    with store.locked():
        left = without_shares(name, store.read(name).shares, shares)
        with store.editing(name) as document:
            document["shares"] = left
        return store.read(name)


def remove_recipient(store: RecipientStore, name: str) -> None:
    with store.locked():
        store.remove(name)


def _profile_for(credential: Credential, files: ConfigFiles) -> Profile:
    require_strong(credential.secret)
    credential.require_unused(files)
    return credential.full_profile(files.settings)
