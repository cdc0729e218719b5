"""Encrypts the database's secrets under a signing key as soon as that is added."""

import asyncio
import logging
from functools import partial

from sharing_server import threads
from sharing_server.admin.administration import Administration
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.push import reencrypted
from sharing_server.admin.edits.recipient_stores import recipients_of
from sharing_server.database.revision import StoredRecipient
from sharing_server.errors import SharingError
from sharing_server.state import ServerState

logger = logging.getLogger(__name__)

_ACTOR = "server"
_LOOK_SECONDS = 0.5
_RETRY_SECONDS = 5
_RECIPIENTS_AT_ONCE = 100


async def keep_encrypted(administration: Administration) -> None:
    """Sees to it that every signing key opens every stored secret, until it is cancelled."""
    checked: set[StoredRecipient] = set()
    looked_at: ServerState | None = None
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        if (state := administration.state) is looked_at:
            continue
        if looked_at and state.keyring is not looked_at.keyring:
            checked = set()
        names = await threads.compute(_behind, state, checked)
        try:
            for start in range(0, len(names), _RECIPIENTS_AT_ONCE):
                edit = partial(_reencrypt, names=names[start : start + _RECIPIENTS_AT_ONCE])
                await administration.apply(_ACTOR, edit)
        except SharingError as error:
            logger.warning("Cannot yet encrypt the secrets under each of signingKeys: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        if names:
            logger.info("Each of signingKeys now opens the secrets of webhooks and destinations.")
        checked = {state.revision.recipients[name] for name in state.revision.with_push}
        looked_at = state


def _behind(state: ServerState, checked: set[StoredRecipient]) -> list[str]:
    stored = {name: state.revision.recipients[name] for name in state.revision.with_push}
    return [
        name
        for name, each in stored.items()
        if each not in checked
        and reencrypted(state.keyring, name, each.settings) is not each.settings
    ]


def _reencrypt(change: AccessChange, names: list[str]) -> None:
    for name in names:
        if stored := change.revision.recipients.get(name):
            settings = reencrypted(change.state.keyring, name, stored.settings)
            recipients_of(change).save(name, settings, "encrypt")
