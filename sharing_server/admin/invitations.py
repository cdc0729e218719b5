"""Invitations: links that give a recipient a secret, once."""

import asyncio
import secrets
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Literal

from sharing_server.access.recipient import Recipient
from sharing_server.admin.administration import POLL_SECONDS, Administration
from sharing_server.admin.credentials import USUAL_LIFETIME, Credential, expiry, now
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.secrets import SecretType, add_secret
from sharing_server.admin.plain_values import plain
from sharing_server.admin.views.paging import Paging
from sharing_server.config.document import Section
from sharing_server.config.recipients import utc_text
from sharing_server.database.invitations import StoredInvitation, find_invitations, save_invitation
from sharing_server.errors import ConfigError, Conflict, Gone, NotFound
from sharing_server.paging import Page
from sharing_server.state import ServerState
from sharing_server.tokens.secrets import secret_from, secret_hash

INVITATION_ROUTE = "/invitation"

Status = Literal["open", "used", "withdrawn", "expired"]

_CODE_PREFIX = "dsi1"
_LONGEST_OPEN = timedelta(days=90)
_FATES = {
    "used": "This invitation was used at {redeemed}. If that was not you, tell the provider.",
    "withdrawn": "The provider has withdrawn this invitation.",
    "expired": "This invitation expired at {expires}.",
}


class InvitationTerms(Section):
    """What a link gives, and for how long."""

    expires: str = "7d"
    """When the link ends: a length or a date, 90 days away at most."""
    secret_expires: str = USUAL_LIFETIME
    """When its secret ends: a length from when it is redeemed, a date, or never."""
    type: SecretType = "bearer"


@dataclass(frozen=True)
class Invitation:
    """An invitation, without its link."""

    id: str
    recipient: str
    status: Status
    type: SecretType
    secret_expires: str
    created: str
    created_by: str
    expires: str
    redeemed: str | None
    withdrawn: str | None


@dataclass(frozen=True)
class NewInvitation(Invitation):
    """An invitation, at the one moment when the server knows its link."""

    url: str


def invite(
    change: AccessChange, name: str, terms: InvitationTerms, key: bytes | None = None
) -> NewInvitation:
    """Makes an invitation for a recipient of the database or a file. Its other secrets go on.

    Its code is made of `key`, or else at random.
    """
    if (recipient := change.state.recipients.get(name.lower())) is None:
        raise NotFound(f'There is no recipient "{name}".')
    if recipient.expires and recipient.expires <= now():
        ended = utc_text(recipient.expires)
        raise Conflict(f"The contract of {name} ended at {ended}. Extend it, and then invite it.")
    ends = expiry(terms.expires, "expires")
    secret_ends = expiry(terms.secret_expires, "secretExpires")
    if ends is None or ends > now() + _LONGEST_OPEN:
        message = f"expires: a link lasts {_LONGEST_OPEN.days} days at most"
        raise ConfigError(message, at=["expires"])
    if secret_ends and "-" in terms.secret_expires:  # A date, and not a length.
        ends = min(ends, secret_ends)
    code = secret_from(key or secrets.token_bytes(32), _CODE_PREFIX)
    stored = StoredInvitation(
        id=secrets.token_hex(8),
        code_hash=secret_hash(code),
        recipient=change.ledger.label_of(name.lower()),
        recipient_id=recipient.id,
        terms=terms.model_dump_json(by_alias=True),
        created=utc_text(now()),
        created_by=change.actor,
        expires=utc_text(ends),
    )
    _save(change, "create", None, stored)
    return _with_link(change.state, _shown(change.state, stored), code)


async def invitation_made_of(administration: Administration, key: bytes) -> NewInvitation:
    """Gives the open invitation that `invite` made of a key, with its link."""
    code = secret_from(key, _CODE_PREFIX)
    invitation, _ = await find_open_invitation(administration, code)
    return _with_link(administration.state, invitation, code)


def warnings_of_invitation(state: ServerState, name: str) -> list[str]:
    """Warns if a recipient's file has neither an id nor a secret to tell it from a namesake."""
    file = None if name.lower() in state.revision.recipients else state.recipients[name.lower()]
    if file is None or file.id or file.tokens:
        return []
    return [
        f"The file of {name} has no id, so it can be taken for a namesake's when its shares or "
        "properties change, which ends this secret. Give it an id, and invite it after that."
    ]


def withdraw(change: AccessChange, name: str, id: str) -> None:
    label = change.ledger.label_of(name.lower())
    if not (found := find_invitations(change.connection, id=id, recipient=label)):
        raise NotFound(f'{name} has no invitation "{id}".')
    if found[0].redeemed:
        raise Conflict(f"It was used at {found[0].redeemed}. Revoke the secret that it gave.")
    if not found[0].withdrawn:
        _save(change, "withdraw", found[0], replace(found[0], withdrawn=utc_text(now())))


async def list_invitations(
    administration: Administration, name: str, paging: Paging
) -> Page[Invitation]:
    """Gives a page of a recipient's invitations, the newest first."""
    after = paging.after(2)
    found = await administration.database.query(
        partial(
            find_invitations,
            count=paging.max_results + 1,
            before=(after[0], after[1]) if after else None,
            recipient=administration.state.revision.ledger.label_of(name.lower()),
        )
    )
    shown = [_shown(administration.state, each) for each in found]
    return paging.page(shown, lambda each: (each.created, each.id))


async def find_open_invitation(
    administration: Administration, code: str
) -> tuple[Invitation, Recipient]:
    """Gives the invitation of a link's code, and its recipient, without using it up.

    For a link that no longer works, it raises an error that says what became of it.
    """
    database, found = administration.database, []
    if database.is_in_use:
        find = partial(find_invitations, code_hash=secret_hash(code))
        found = await database.query(find, administration.invitation_queue)
    state = await administration.current_state() if found else administration.state
    return _require_open(state, found)


def redeem(change: AccessChange, invitation: Invitation, secret: str) -> Credential:
    """Uses an invitation up for a new secret. Of all who try, on any replica, one succeeds."""
    found = find_invitations(change.connection, id=invitation.id)
    _require_open(change.state, found)
    ends = expiry(invitation.secret_expires, "secretExpires")
    credential = Credential(invitation.recipient, secret, invitation.type, ends)
    _save(change, "redeem", found[0], replace(found[0], redeemed=utc_text(now())))
    add_secret(change, credential, "issue")
    return credential


async def until_known_everywhere() -> None:
    """Waits until every replica has polled, as a new secret may be tried on any of them at once."""
    await asyncio.sleep(2 * POLL_SECONDS)


def _require_open(
    state: ServerState, found: list[StoredInvitation]
) -> tuple[Invitation, Recipient]:
    if not found:
        raise NotFound("This is no invitation of this server. Check that the link is whole.")
    invitation = _shown(state, found[0])
    if invitation.status != "open":
        redeemed, expires = (
            f"{t[:10]} {t[11:16]} UTC" for t in (invitation.redeemed or "", invitation.expires)
        )
        fate = _FATES[invitation.status].format(redeemed=redeemed, expires=expires)
        raise Gone(f"{fate} Ask for a new link.")
    recipient = state.authenticator.defined(invitation.recipient)
    assert recipient
    recipient.require_contract()
    return invitation, recipient


def _with_link(state: ServerState, invitation: Invitation, code: str) -> NewInvitation:
    url = f"{state.settings.public_endpoint}{INVITATION_ROUTE}?code={code}"
    return NewInvitation(**vars(invitation), url=url)


def _shown(state: ServerState, stored: StoredInvitation) -> Invitation:
    name = state.revision.ledger.name_for(stored.recipient)
    recipient = state.recipients.get(name)
    status: Status = "open"
    if stored.redeemed:
        status = "used"
    elif stored.withdrawn or recipient is None or recipient.id != stored.recipient_id:
        status = "withdrawn"
    elif stored.expires <= utc_text(now()):
        status = "expired"
    terms = InvitationTerms.model_validate_json(stored.terms)
    return Invitation(
        id=stored.id,
        recipient=name,
        status=status,
        type=terms.type,
        secret_expires=terms.secret_expires,
        created=stored.created,
        created_by=stored.created_by,
        expires=stored.expires,
        redeemed=stored.redeemed,
        withdrawn=stored.withdrawn,
    )


def _save(
    change: AccessChange, verb: str, before: StoredInvitation | None, after: StoredInvitation
) -> None:
    save_invitation(change.connection, after)
    earlier = plain(_shown(change.state, before)) if before else None
    later = _shown(change.state, after)
    change.note(f"invitation.{verb}", later.recipient, earlier, plain(later))
