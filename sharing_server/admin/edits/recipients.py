"""Makes, replaces and deletes recipients and their grants, alike in files and in the database."""

from collections.abc import Sequence
from uuid import uuid4

from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.merge_patch import patched
from sharing_server.admin.edits.recipient_stores import recipients_of
from sharing_server.admin.edits.sizes import require_modest
from sharing_server.admin.etags import ALWAYS, Precondition
from sharing_server.admin.share_lists import existing_shares, with_shares, without_shares
from sharing_server.admin.views.recipients import RecipientView, recipient_etag, shown_keys
from sharing_server.admin.views.view import editable_keys
from sharing_server.config.document import Document
from sharing_server.config.push import PUSH_KEYS
from sharing_server.config.recipients import (
    RECIPIENT_VERSION,
    RecipientSettings,
    TokenSettings,
    recipient_name,
)
from sharing_server.database.ledger import LedgerEntry, ended_grants, void_grants
from sharing_server.database.revision import Row
from sharing_server.errors import ConfigError


def put_recipient(
    change: AccessChange,
    name: str,
    values: Document,
    only: Precondition = ALWAYS,
    first_secret: TokenSettings | None = None,
) -> bool:
    """Makes or replaces a recipient, and says whether it is new. Its secrets stay as they are."""
    name, recipients = recipient_name(name), recipients_of(change)
    earlier = recipients.find(name)
    only.require(f"The recipient {name}", recipient_etag(earlier) if earlier else None)
    if "tokens" in values:
        raise ConfigError("tokens cannot be set; invite the recipient, or rotate", at=["tokens"])
    for key in PUSH_KEYS:
        if key in values:
            raise ConfigError(f"{key} cannot be set here; PUT each under /{key}/NAME", at=[key])
    keys = editable_keys(values, RecipientView, name)
    del keys["name"]
    require_modest(keys, earlier.as_values() if earlier else None)
    new_keys = {"version": RECIPIENT_VERSION, "id": str(uuid4())}
    sent = RecipientSettings.from_values(new_keys | keys, None)

    # A share that a file has lost must not keep the recipient's other keys from being changed.
    held = {share.lower(): share for share in (earlier.shares if earlier else ())}
    wanted = {share.lower(): share for share in sent.shares}
    new = [share for key, share in wanted.items() if key not in held]
    spelt = {s.lower(): s for s in existing_shares(change.files.settings, change.revision, new)}
    first = (first_secret,) if first_secret else ()
    kept = {"id": earlier.id, "tokens": earlier.tokens} if earlier else {"tokens": first}
    # Replies do not show a grant whose share is deleted, and that may yet come back unchanged.
    void = [key for key in held if key not in wanted and change.state.shares.is_void(name, key)]
    shares = tuple((held | spelt)[key] for key in (*wanted, *void))
    settings = sent.model_copy(update={**kept, "shares": shares})
    recipients.save(name, settings.with_push_of(earlier) if earlier else settings)
    _grant_anew(change, name, sent.shares)
    return earlier is None


def patch_recipient(
    change: AccessChange, name: str, patch: Document, only: Precondition = ALWAYS
) -> None:
    name = name.lower()
    values = shown_keys(change.state, name, recipients_of(change).existing(name))
    put_recipient(change, name, patched(change, name, RecipientView, values, patch), only)


def grant(change: AccessChange, name: str, shares: Sequence[str]) -> None:
    name, recipients = name.lower(), recipients_of(change)
    earlier = recipients.existing(name)
    wanted = existing_shares(change.files.settings, change.revision, shares)
    held = tuple(with_shares(earlier.shares, wanted))
    recipients.save(name, earlier.model_copy(update={"shares": held}), "grant")
    _grant_anew(change, name, wanted)


def ungrant(change: AccessChange, name: str, shares: Sequence[str]) -> None:
    name, recipients = name.lower(), recipients_of(change)
    earlier = recipients.existing(name)
    left = tuple(without_shares(name, earlier.shares, shares))
    recipients.save(name, earlier.model_copy(update={"shares": left}), "ungrant")


def delete_recipient(change: AccessChange, name: str, only: Precondition = ALWAYS) -> None:
    name, recipients = name.lower(), recipients_of(change)
    only.require(f"The recipient {name}", recipient_etag(recipients.existing(name)))
    recipients.save(name, None)


def ungrant_from_all(change: AccessChange, share: str, digest: str) -> None:
    """Takes a deleted share from the database's recipients, with one entry in the trail."""
    holders = sorted(change.revision.holders.get(share.lower()) or ())
    documents = ((name, change.revision.recipients[name].without_share(share)) for name in holders)
    change.store_rows([Row("recipient", *each) for each in documents])
    change.record(*(LedgerEntry(ended_grants(share), name, digest) for name in holders))
    if holders:
        change.note("share.ungrant", share, {"recipients": holders}, {"recipients": []})


def _grant_anew(change: AccessChange, name: str, shares: Sequence[str]) -> None:
    """Makes grants hold again that were void, as they were for deleted shares of these names."""
    for share in shares:
        if share.lower() in change.state.shares and change.state.shares.is_void(name, share):
            change.record(LedgerEntry(void_grants(share), name, None))
            change.scope.recipients.add(name)
            change.note("recipient.grant", name, None, {"shares": [share]})
