"""Makes, replaces and deletes webhooks and destinations, which their recipient's document holds."""

from typing import Any
from uuid import uuid4

from sharing_server.admin.consequences.push import place_digest
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.recipient_stores import recipients_of
from sharing_server.admin.edits.sizes import require_modest
from sharing_server.admin.etags import ALWAYS, Precondition
from sharing_server.admin.views.push import DestinationView, WebhookView, find_target, push_etag
from sharing_server.admin.views.view import editable_keys
from sharing_server.config.document import Document
from sharing_server.config.push import (
    ENCRYPTED_PREFIX,
    HIDDEN,
    IMPORTABLE_PREFIX,
    MOST_OF_A_KIND,
    PLAIN_OPTIONS,
    REFERENCE,
    DestinationSettings,
    PushKind,
    PushSettings,
    WebhookSettings,
    push_name,
)
from sharing_server.config.recipients import RecipientSettings
from sharing_server.database.ledger import ENDED_PUSH, LedgerEntry
from sharing_server.errors import ConfigError
from sharing_server.push.targets import targets_of
from sharing_server.push.webhooks import new_webhook_secret, require_reachable_url
from sharing_server.state import ServerState
from sharing_server.tokens.encryption import decrypted, encrypted, under_every_key
from sharing_server.tokens.keyring import Keyring

_LONGEST_SECRET = 16_384


def put_webhook(
    change: AccessChange, owner: str, name: str, values: Document, only: Precondition = ALWAYS
) -> str | None:
    """Makes or replaces a webhook. Only a new one gets a secret, which this gives."""
    owner, name = owner.lower(), _valid(name)
    earlier = recipients_of(change).existing(owner).webhooks.get(name)
    only.require(f"The webhook {name}", push_etag(earlier) if earlier else None)
    keys = _sent_keys(editable_keys(values, WebhookView, name), earlier)
    own = earlier and decrypted(change.state.keyring, owner, earlier.secret)
    if values.get("secret") not in (None, own):
        raise ConfigError("secret: the server makes it, with the webhook", at=["secret"])
    secret = None if earlier else new_webhook_secret()
    if earlier:
        keys["secret"] = earlier.secret
        if keys.get("url") == earlier.shown()["url"]:
            keys["url"] = earlier.url
    elif secret:
        keys["secret"] = encrypted(change.state.keyring, owner, secret)
    settings = WebhookSettings.from_values(keys, None)
    if HIDDEN in settings.url:
        raise ConfigError("url: send it whole, as its query is not shown", at=["url"])
    require_reachable_url(settings.url, change.state.settings.outbound.allowed_networks)
    _save(change, owner, "webhook", name, settings)
    return secret


def put_destination(
    change: AccessChange, owner: str, name: str, values: Document, only: Precondition = ALWAYS
) -> bool:
    """Makes or replaces a destination, and says whether it is new.

    It keeps the secrets that are left out or sent as they are shown, but never for another place.
    """
    owner, name = owner.lower(), _valid(name)
    earlier = recipients_of(change).existing(owner).destinations.get(name)
    only.require(f"The destination {name}", push_etag(earlier) if earlier else None)
    keys = _sent_keys(editable_keys(values, DestinationView, name), earlier)
    stored = earlier.options if earlier else {}
    options = keys.get("options", earlier.shown()["options"] if earlier else {})
    if not isinstance(options, dict):
        raise ConfigError('options: expected "key: value" pairs', at=["options"])
    kept = {key: stored[key] for key in stored if options.get(key) == HIDDEN}
    keys["options"] = kept | {
        key: _stored_option(change.state.keyring, owner, key, value)
        for key, value in options.items()
        if key not in kept
    }
    settings = DestinationSettings.from_values(keys, None)
    if earlier and kept and settings.place != earlier.place:
        raise ConfigError("options: send the credentials again, for another place", at=["options"])
    _save(change, owner, "destination", name, settings)
    return earlier is None


def delete_target(
    change: AccessChange, owner: str, kind: PushKind, name: str, only: Precondition = ALWAYS
) -> None:
    recipients_of(change).existing(owner.lower())
    target = find_target(change.state, owner, kind, name)
    only.require(f"The {kind} {target.name}", push_etag(target.settings))
    _save(change, target.owner, kind, target.name, None)


def require_importable(before: ServerState, owner: str, settings: RecipientSettings) -> None:
    """Refuses a reference by which an imported file could have one of the server's secrets sent.

    One that is in force for the same place may stay, as in the server's own files.
    """
    in_force = {
        (each.settings.place, *secret)
        for each in targets_of(before, owner)
        for secret in each.settings.secrets.items()
    }
    for name, target in (*settings.webhooks.items(), *settings.destinations.items()):
        for key, text in target.secrets.items():
            is_for_push = text.startswith(f"${{env:{IMPORTABLE_PREFIX}")
            if REFERENCE.fullmatch(text) and not (
                is_for_push or (target.place, key, text) in in_force
            ):
                raise ConfigError(
                    f"{owner}: {key} of {name} is {text}, which could be a secret of the server's. "
                    f"An import may refer only to ${{env:{IMPORTABLE_PREFIX}…}}. Use such a "
                    "variable, or give the secret through the admin API"
                )


def reencrypted(keyring: Keyring, owner: str, known: RecipientSettings) -> RecipientSettings:
    """Gives a recipient whose secrets each of the signing keys opens. It may be the same."""

    def renewed(text: str) -> str:
        return under_every_key(keyring, owner, text) if text.startswith(ENCRYPTED_PREFIX) else text

    values = known.as_values()
    for webhook in values.get("webhooks", {}).values():
        webhook["secret"] = renewed(webhook["secret"])
    for destination in values.get("destinations", {}).values():
        destination["options"] = {k: renewed(v) for k, v in destination["options"].items()}
    return known if values == known.as_values() else RecipientSettings.from_stored(values)


def _valid(name: str) -> str:
    try:
        return push_name(name)
    except ValueError as error:
        raise ConfigError(str(error), at=["name"]) from None


def _sent_keys(keys: Document, earlier: PushSettings | None) -> Document:
    del keys["name"]
    require_modest(keys)
    return keys | {"id": earlier.id if earlier else str(uuid4())}


def _stored_option(keyring: Keyring, owner: str, key: str, value: Any) -> str:
    """Encrypts a secret as it was sent, so that no request can refer to one of the server's."""
    text = value.strip() if isinstance(value, str) else ""
    is_text = text == text.encode(errors="replace").decode()
    if not (0 < len(text) <= _LONGEST_SECRET and is_text) or text == HIDDEN:
        raise ConfigError(f"{key[:100]}: give its value, as text", at=["options", key])
    return text if key in PLAIN_OPTIONS else encrypted(keyring, owner, text)


def _save(
    change: AccessChange, owner: str, kind: PushKind, name: str, settings: PushSettings | None
) -> None:
    recipients, key = recipients_of(change), f"{kind}s"
    had = {*map(place_digest, targets_of(change.state, owner))}
    values = recipients.existing(owner).as_values()
    entries = values.pop(key, {})
    entries.pop(name, None)
    entries |= {name: settings.as_values()} if settings else {}
    if len(entries) > MOST_OF_A_KIND:
        raise ConfigError(f"a recipient may have {MOST_OF_A_KIND} {key} at most")
    values |= {key: entries} if entries else {}
    recipients.save(owner, RecipientSettings.from_stored(values), kind)
    has = {*map(place_digest, targets_of(change.state, owner))}
    change.record(*(LedgerEntry(ENDED_PUSH, each, each in had or None) for each in had ^ has))
