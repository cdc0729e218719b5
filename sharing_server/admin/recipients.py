"""Adds, changes and removes recipients' files. Each function gives the file as it then stands.

They leave the database alone. A server records what they end when it sees the file.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

from sharing_server.access.profiles import Profile
from sharing_server.access.recipient_store import RecipientStore
from sharing_server.admin.credentials import Credential, renewed_expiry
from sharing_server.admin.edits import recipients as edits
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.secrets import last_secret, replace_secrets, require_unused
from sharing_server.admin.file_editor import FileEditor
from sharing_server.config.document import Document
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import RecipientSettings, recipient_name
from sharing_server.config.settings import Settings
from sharing_server.database.revision import EMPTY, Revision

Deliver = Callable[[Profile], None]
"""A function that takes a new secret's only copy. It runs first; if it fails, nothing changes."""


def add_recipient(
    files: ConfigFiles,
    credential: Credential,
    deliver: Deliver,
    *,
    shares: Sequence[str] = (),
    properties: Mapping[str, str | list[str]] | None = None,
    allowed_ips: Sequence[str] = (),
    comment: str = "",
    contract: Document | None = None,
    revision: Revision = EMPTY,
    editor: FileEditor | None = None,
) -> RecipientSettings:
    """Writes the file of a new recipient, with its first secret.

    `revision` is the database's, whose shares may be granted and whose names are taken. `contract`
    has any of the keys `expires`, `contact` and `limits`.
    """
    name, editor = recipient_name(credential.recipient), editor or FileEditor.alone(files, revision)
    keys = {
        **({"comment": comment} if comment else {}),
        "shares": list(shares),
        "properties": dict(properties or {}),
        **({"allowedIps": list(allowed_ips)} if allowed_ips else {}),
        **(contract or {}),
    }

    def edit(change: AccessChange) -> None:
        editor.store.require_absent(name)
        require_unused(change, credential)
        change.last_steps.append(partial(deliver, credential.full_profile(files.settings)))
        edits.put_recipient(change, name, keys, first_secret=credential.token())

    return editor.edit(name, edit)


def rotate_secret(
    files: ConfigFiles,
    name: str,
    secret: str,
    deliver: Deliver,
    *,
    grace: timedelta,
    expires: datetime | Literal["as before"] | None = "as before",
    editor: FileEditor | None = None,
) -> RecipientSettings:
    """Gives a recipient a new secret of the same type. Its old ones end after the grace."""
    name = recipient_name(name)

    def edit(change: AccessChange) -> None:
        last = last_secret(change, name)
        ends = renewed_expiry(last) if expires == "as before" else expires
        credential = Credential(name, secret, last.type if last else "bearer", ends)
        change.last_steps.append(partial(deliver, credential.full_profile(files.settings)))
        replace_secrets(change, credential, grace)

    return (editor or FileEditor.alone(files)).edit(name, edit)


def grant_shares(
    settings: Settings, name: str, shares: Sequence[str], revision: Revision = EMPTY
) -> RecipientSettings:
    editor = FileEditor.alone(ConfigFiles(settings), revision)
    return editor.edit(name, lambda change: edits.grant(change, name, shares))


def ungrant_shares(store: RecipientStore, name: str, shares: Sequence[str]) -> RecipientSettings:
    """Takes shares out of a recipient's file.

    It needs no settings, so that a mistake in the config delays no end of access.
    """
    return FileEditor.of_store(store).edit(name, lambda change: edits.ungrant(change, name, shares))


def remove_recipient(store: RecipientStore, name: str) -> None:
    FileEditor.of_store(store).remove(name)
