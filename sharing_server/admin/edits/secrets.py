"""Issues and ends recipients' secrets. Each is known once, and only its hash is stored."""

from datetime import datetime, timedelta
from secrets import token_hex
from typing import Annotated, Literal
from uuid import uuid4

from pydantic import BeforeValidator, Field

from sharing_server.access.known_recipients import replaced_at
from sharing_server.access.recipient import Recipient
from sharing_server.admin.credentials import (
    Credential,
    expiry,
    now,
    renewed_expiry,
    require_strong,
)
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.recipient_stores import recipients_of
from sharing_server.config.document import Section
from sharing_server.config.recipients import DEFAULT, IssuedSecrets, TokenSettings, token_id
from sharing_server.config.values import Duration, Secret
from sharing_server.database.ledger import REVOKED_LAST, LedgerEntry
from sharing_server.errors import ConfigError, Conflict, Forbidden, NotFound
from sharing_server.state import ServerState
from sharing_server.tokens.secrets import new_secret, secret_hash

SecretType = Literal["bearer", "oauth"]

_MOST_SECRETS = 20
_NO_HASH = "0" * 64


class OwnRotation(Section):
    """How a recipient replaces its own secret."""

    grace: Annotated[
        Duration, BeforeValidator(lambda value: "0s" if str(value) == "0" else value)
    ] = Field(default_factory=lambda: timedelta(hours=24))
    """How long the old secret goes on. 24h if left out."""


class Rotation(OwnRotation):
    """How a recipient's secrets are replaced."""

    expires: str | None = None
    """A length, a date, or never. Left out, it lasts as long as the last one did."""
    type: SecretType | None = None
    """The type of the new secret. Left out, that of the last one."""
    secret: Secret | None = None
    """The new secret. Left out, the server makes one."""


def rotate(change: AccessChange, name: str, rotation: Rotation) -> Credential:
    """Gives a recipient a new secret, or its first. Its old ones end after the grace."""
    last = last_secret(change, name)
    secret = rotation.secret.get_secret_value() if rotation.secret else new_secret()
    ends = expiry(rotation.expires, "expires") if rotation.expires else renewed_expiry(last)
    type = rotation.type or (last.type if last else "bearer")
    credential = Credential(name.lower(), secret, type, ends)
    replace_secrets(change, credential, rotation.grace)
    return credential


def last_secret(change: AccessChange, name: str) -> TokenSettings | None:
    """Gives the secret whose type and lifetime a new one takes, unless it is given others."""
    tokens = recipients_of(change).existing(name.lower()).tokens
    newest = tokens[-1] if tokens else None
    if not (values := change.ledger.get(REVOKED_LAST, change.ledger.label_of(name.lower()))):
        return newest
    revoked = TokenSettings.from_stored(values)
    is_older = newest and newest.created and revoked.created and newest.created < revoked.created
    return revoked if newest is None or newest.replaced or is_older else newest


def replace_secrets(change: AccessChange, credential: Credential, grace: timedelta) -> None:
    """Stores a recipient's new secret, and ends its old ones after the grace."""
    name, recipients = credential.recipient, recipients_of(change)
    earlier = recipients.existing(name)
    require_unused(change, credential)
    shortened = (replaced_at(token, now() + grace) for token in earlier.tokens)
    tokens = (*filter(TokenSettings.is_live, shortened), credential.token())
    _require_room(name, len(tokens))
    update: dict[str, object] = {"tokens": tokens}
    if not grace:  # Another id ends what the old secrets have been used to get.
        update["id"] = f"{earlier.stable_id or uuid4()}~{token_hex(4)}"
    recipients.save(name, earlier.model_copy(update=update), "rotate")


def require_unused(change: AccessChange, credential: Credential) -> None:
    """Refuses a secret that is weak, or that stands or once stood for somebody."""
    require_strong(credential.secret)
    digest, authenticator = secret_hash(credential.secret), change.state.authenticator
    if DEFAULT in (owners := authenticator.owners_of(digest)):
        fault = "that is authorization.bearerToken; remove it from the config first"
    elif change.state.recipients.is_ended(digest) and not owners:
        fault = "that secret has been ended, and stays so; use a new one"
    elif authenticator.is_taken(digest):
        fault = f"{min(owners, default='an admin')} has that token already; use a new one"
    else:
        return
    raise ConfigError(fault, at=["secret"])


def revoke_secret(change: AccessChange, name: str, id: str) -> None:
    """Ends one secret at once. Of a file's recipient, only one that the database has issued."""
    name = name.lower()
    known = change.state.recipients.get(name)
    if known and known.tokens and token_id(known.tokens[-1].sha256) == id:
        _remember_terms(change, name, known.tokens[-1])
    issued = change.revision.secrets.get(name)
    if issued and len(left := _without(issued.tokens, id)) < len(issued.tokens):
        after = issued.model_copy(update={"tokens": left}).as_values()
        change.store("secrets", (name,), issued.as_values(), after, "revoke")
        return
    earlier = recipients_of(change).existing(name)
    left = _without(earlier.tokens, id)
    if len(left) == len(earlier.tokens):
        raise NotFound(f'{name} has no secret "{id}".')
    recipients_of(change).save(name, earlier.model_copy(update={"tokens": left}), "revoke")


def obstacle_to_own_rotation(state: ServerState, recipient: Recipient) -> str | None:
    """Gives the reason why a recipient may not rotate its own secret, or None if it may.

    Only the newest secret may, or one that leaked could go on renewing itself beside it.
    """
    known = state.recipients.get(recipient.name)
    own_choice = known.self_rotation if known else False
    if not (known and (state.settings.self_rotation if own_choice is None else own_choice)):
        return "The provider has not allowed you to rotate your secret. Ask for a new invitation."
    live = [token.sha256 for token in known.tokens if token.is_live() and not token.replaced]
    if live[-1:] != [recipient.secret_hash]:
        return (
            "A newer secret has been issued, and only that one can be rotated. If you do not have "
            "its profile, ask the provider for a new invitation."
        )
    is_in_a_file = recipient.name not in state.revision.recipients and (
        recipient.name in state.recipients.file_owners.get(recipient.secret_hash, ())
    )
    if is_in_a_file and state.settings.keeps_database_in_state_dir:
        return (
            "This secret is in a file of the provider's, and would work again if the server lost "
            "its stateDir. Ask the provider to rotate it, to set database to a place outside "
            "stateDir, or to move you to the database with `sharing-server import`."
        )
    return None


def rotate_own(
    change: AccessChange, recipient: Recipient, rotation: OwnRotation, secret: str
) -> Credential:
    """Replaces the secret that a recipient has called with, which ends after the grace."""
    if obstacle := obstacle_to_own_rotation(change.state, recipient):
        raise Forbidden(obstacle)
    tokens = change.state.recipients[recipient.name].tokens
    old = next(token for token in tokens if token.sha256 == recipient.secret_hash)
    credential = Credential(recipient.name, secret, old.type, renewed_expiry(old))
    add_secret(change, credential, "rotate", {old.sha256: now() + rotation.grace})
    return credential


def add_secret(
    change: AccessChange, credential: Credential, verb: str, ends: dict[str, datetime] | None = None
) -> None:
    """Adds a secret to a recipient of the database or of a file.

    `ends` cuts other secrets short, by their hashes.
    """
    name, recipients, ends = credential.recipient, change.state.recipients, ends or {}
    shortened = (replaced_at(token, ends.get(token.sha256)) for token in recipients[name].tokens)
    tokens = [*filter(TokenSettings.is_live, shortened)]
    tokens.append(credential.token())
    _require_room(name, len(tokens))
    if name in change.revision.recipients:
        settings = recipients[name].model_copy(update={"tokens": tuple(tokens)})
        recipients_of(change).save(name, settings, verb)
        return
    file, earlier = recipients.files[name], change.revision.secrets.get(name)
    own = [token.sha256 for token in file.tokens]
    ended = {**(earlier.ended if earlier else {}), **ends}
    issued = IssuedSecrets.model_construct(
        recipient_id=file.id,
        file_tokens=tuple(own),
        tokens=tuple(token for token in tokens if token.sha256 not in own),
        ended={digest: moment for digest, moment in ended.items() if digest in own},
    )
    before = earlier.as_values() if earlier else None
    change.store("secrets", (name,), before, issued.as_values(), verb)


def _remember_terms(change: AccessChange, name: str, token: TokenSettings) -> None:
    if not token.replaced:
        terms = token.as_values() | {"sha256": _NO_HASH}
        change.record(LedgerEntry(REVOKED_LAST, change.ledger.label_of(name), terms))


def _without(tokens: tuple[TokenSettings, ...], id: str) -> tuple[TokenSettings, ...]:
    return tuple(token for token in tokens if token_id(token.sha256) != id)


def _require_room(name: str, count: int) -> None:
    if count > _MOST_SECRETS:
        raise Conflict(f"{name} has {_MOST_SECRETS} live secrets, the most. Some must end first.")
